"""The page against services of its own: one with a key, and one that goes away."""

import onnx
import pytest
from playwright.sync_api import expect

from tests.processes import client_of, free_port, running
from tests.web.conftest import open_page
from tests.web.steps import assert_usable, card, download, expect_status, field, open_new_job, press, start_with

KEY = "a-key-for-the-tests"


@pytest.fixture(scope="module")
def guarded_url(tmp_path_factory):
    flags = {"port": 0, "data_dir": tmp_path_factory.mktemp("guarded"), "api_keys": KEY}
    with running("serve", **flags) as process, client_of(process) as client:
        yield client.base_url


def sign_in(page, key):
    field(page, "API key").fill(key)
    press(page, "Sign in")


def test_a_key_is_asked_for_once_and_then_everything_works(browser, files, guarded_url):
    with open_page(browser, guarded_url, ["401"]) as page:
        page.goto("/#/jobs")
        sign_in(page, "not the key")
        expect(page.get_by_role("alert")).to_contain_text("does not know this key")
        assert_usable(page)
        sign_in(page, KEY)
        page.get_by_role("link", name="Start a job").click()
        field(page, "Epochs").fill("1000000")
        start_with(page, **files)
        expect(card(page, "Loss")).to_be_visible()
        page.reload()
        press(page, "Cancel")
        expect_status(page, "Cancelled")

        other_tab = page.context.new_page()
        other_tab.goto(page.url)
        expect_status(other_tab, "Cancelled")
        other_tab.get_by_role("link", name="New job").click()
        other_tab.get_by_label("Choose the model").set_input_files(files["model"])
        sign_in(other_tab, KEY)
        other_tab.get_by_label("Choose the dataset").set_input_files(files["dataset"])
        press(other_tab, "Start the job")
        assert onnx.load_from_string(download(other_tab, "Download the model")).graph.node

        sleeping_tab = page.context.new_page()
        sleeping_tab.goto("/")
        sleeping_tab.get_by_label("Choose the model").set_input_files(files["model"])
        sign_in(sleeping_tab, KEY)
        expect(card(sleeping_tab, "Model")).to_contain_text("It can be trained")
        sleeping_tab.goto("/docs")

        press(page, "Sign out")
        expect(field(page, "API key")).to_be_visible()
        sleeping_tab.go_back()
        for tab in (other_tab, sleeping_tab):
            expect(field(tab, "API key")).to_be_visible()
            assert KEY not in tab.evaluate("JSON.stringify(sessionStorage)")
        assert page.context.cookies() == []


def test_the_page_says_that_the_service_is_away_and_catches_up(browser, files, tmp_path):
    port = free_port()
    serve = ("serve", "--port", port, "--data-dir", tmp_path / "data")
    with open_page(browser, f"http://127.0.0.1:{port}", ["ERR_CONNECTION", "ERR_EMPTY_RESPONSE"]) as page:
        with running(*serve) as process, client_of(process) as client:
            job = open_new_job(page, client, {"device": "cuda"}, files)
            expect_status(page, "Queued")
        expect(page.get_by_text("The service does not answer")).to_be_visible()
        with running(*serve) as process, client_of(process) as client:
            client.post(f"/v1/jobs/{job['id']}/cancel")
            expect(page.get_by_text("Connected again")).to_be_visible()
            expect_status(page, "Cancelled")


def try_out(page, path):
    form = page.locator(".opblock-post", has=page.locator(f'[data-path="{path}"]'))
    form.locator("[data-path]").click()
    press(form, "Try it out")
    return form


def executed(page, form):
    with page.expect_response("**/v1/*") as answer:
        press(form, "Execute")
    assert answer.value.status == 202, answer.value.text()
    return answer.value.json()


def test_the_api_can_be_tried_out_with_a_key(browser, files, guarded_url):
    with open_page(browser, guarded_url) as page:
        page.goto("/docs")
        page.get_by_role("button", name="Authorize").first.click()
        page.locator("#auth-bearer-value").fill(KEY)
        page.get_by_role("button", name="Apply credentials").click()
        page.get_by_role("button", name="Close").last.click()

        form = try_out(page, "/v1/train")
        for index, path in enumerate((files["model"], files["dataset"])):
            form.locator("input[type=file]").nth(index).set_input_files(path)
        job = executed(page, form)
        assert job["name"] is None

        form = try_out(page, "/v1/jobs")
        body = form.locator("textarea")
        body.fill(body.input_value().replace("MODEL", job["model_id"]).replace("DATASET", job["dataset_id"]))
        assert executed(page, form)["model_id"] == job["model_id"]
