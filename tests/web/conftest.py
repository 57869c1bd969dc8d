from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from scripts.local_service import train
from tests.conftest import require_program
from tests.processes import client_of, running
from tests.support import mlp, mlp_data, save

expect.set_options(timeout=30_000)


@pytest.fixture(scope="package")
def browser():
    chromium = require_program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture(scope="package")
def data_dir(tmp_path_factory):
    return tmp_path_factory.mktemp("service")


@pytest.fixture(scope="package")
def service(data_dir):
    with running("serve", "--port", 0, "--data-dir", data_dir) as process, client_of(process) as api:
        yield api


@pytest.fixture
def client(service):
    """Cancels what a test leaves running, so that one failure does not hold up the only worker."""
    yield service
    for job in service.get("/v1/jobs", params={"status": "running"}).json()["data"]:
        service.post(f"/v1/jobs/{job['id']}/cancel")


@contextmanager
def open_page(browser, url, expected_failures=(), **device):
    """Fails on any error in the console, but for failed requests that the test provokes."""
    errors, strangers = [], []
    with browser.new_context(base_url=str(url), reduced_motion="reduce", **device) as context:
        context.on("console", lambda message: message.type == "error" and errors.append(message.text))
        context.on("weberror", lambda error: errors.append(str(error.error)))
        context.on("request", lambda sent: sent.url.startswith((str(url), "data:")) or strangers.append(sent.url))
        yield context.new_page()
    failed_requests = [error for error in errors if error.startswith("Failed to load resource")]
    provoked = {error for error in failed_requests if any(word in error for word in expected_failures)}
    assert set(errors) - provoked == set()
    assert strangers == []


@pytest.fixture
def page(browser, client):
    with open_page(browser, client.base_url) as opened:
        yield opened


@pytest.fixture
def refused_page(browser, client):
    """For tests in which the service refuses something."""
    with open_page(browser, client.base_url, ["404", "409", "422", "ERR_INTERNET_DISCONNECTED"]) as opened:
        yield opened


@pytest.fixture
def phone(browser, client):
    device = {"viewport": {"width": 390, "height": 800}, "has_touch": True, "is_mobile": True}
    with open_page(browser, client.base_url, **device) as opened:
        yield opened


@pytest.fixture(scope="package")
def trained(service, tmp_path_factory):
    """A job of 4 epochs with 10 steps each. No test may change it."""
    files = save(tmp_path_factory.mktemp("trained"), mlp(), mlp_data(200))
    return train(service, {"epochs": 4, "batch_size": 18, "optimizer": {"lr": 0.02}}, **files)
