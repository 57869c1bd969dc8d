import os
import shutil

import pytest
from hypothesis import settings

import onnxfit  # noqa: F401  (turns the runtime's telemetry off before anything imports it)
from onnxfit.engines.installed import installed_runtime
from tests.support import mlp, mlp_data, save

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

ENGINES = installed_runtime().engines


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("ondevice") and "ondevice" not in ENGINES:
            item.add_marker(pytest.mark.skip(reason="needs onnxruntime-training: make test PYTHON=python3.11"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"A skip is a failure under CI. {report.longrepr}"
    return report


@pytest.fixture(params=ENGINES)
def engine(request):
    return request.param


def require_program(name):
    return shutil.which(name) or pytest.skip(f"needs {name}: apt-get install {name}")


@pytest.fixture
def files(tmp_path):
    """A model and a dataset, by their field in the form."""
    return save(tmp_path, mlp(), mlp_data(40))
