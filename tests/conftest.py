import gc
import os
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import settings

import onnxfit  # noqa: F401  (turns the runtime's telemetry off before anything imports it)
from onnxfit.core.errors import Problem
from onnxfit.runtime.cuda import list_gpus
from onnxfit.runtime.installed import installed_runtime
from onnxfit.runtime.native import compiler_fault
from scripts import servers
from scripts.servers import find_program
from tests.support import mlp, mlp_data, save

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

os.environ.setdefault("ONNXFIT_THREADS", "1")  # tests run side by side, and idle threads spin

ENGINES = installed_runtime().engines
GPUS = []
with suppress(Problem):
    GPUS += list_gpus()
FROM_CONDA = "micromamba create -p ./.tools -c conda-forge seaweedfs docker-compose"
INSTALL = {"initdb": "apt-get install postgresql", "weed": FROM_CONDA, "docker-compose": FROM_CONDA}

# Whole folders and files that only `make test-all` runs. A single test takes `pytest.mark.slow`.
SLOW = [
    Path(__file__).parent / name
    for name in (
        "app",
        "cli",
        "client",
        "compiler/conformance",
        "compiler/test_blame.py",
        "data/test_damage.py",
        "deployed",
        "exports",
        "kernels/test_cuda_kernels.py",
        "model/batchnorm/test_forms.py",
        "model/test_validity.py",
        "objectives/detection/test_heads.py",
        "objectives/detection/test_jobs.py",
        "project/test_installation.py",
        "store/test_earlier_releases.py",
        "training/test_resume.py",
        "web",
        "workers/test_lifecycle.py",
    )
]
SERVER_FIXTURES = {"redis_process", "postgres", "s3"}

# Each of these runs in one process, so its tests share their servers. They start in this order, and all other files
# after them, so that no process ends the run alone with a long test.
LONG = [
    "web",
    "app",
    "deployed/test_recovery.py",
    "client",
    "deployed",
    "cli",
    "project/test_installation.py",
    "workers/test_lifecycle.py",
    "data/test_damage.py",
    "compiler/conformance",
    "store",
    "project",
    "golden",
    "training/test_resume.py",
]


def group_of(item):
    path = item.path.relative_to(Path(__file__).parent)
    return next((name for name in LONG if path.is_relative_to(name)), path.as_posix())


def starting_order(item):
    group = group_of(item)
    return LONG.index(group) if group in LONG else len(LONG)


def pytest_ignore_collect(collection_path, config):
    """Spare the quick run the slow suites' imports, which take seconds. None leaves the choice to pytest."""
    if config.getoption("markexpr") == "not slow" and collection_path in SLOW:
        return True
    return None


def pytest_itemcollected(item):
    item.add_marker(pytest.mark.xdist_group(group_of(item)))
    if any(item.path.is_relative_to(path) for path in SLOW) or SERVER_FIXTURES.intersection(item.fixturenames):
        item.add_marker(pytest.mark.slow)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keep the garbage collector away from the imported modules and the collected tests, which all stay."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_collection_modifyitems(config, items):
    items.sort(key=starting_order)
    if not GPUS:  # not skipped, which would fail under CI
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("gpu")])
        items[:] = [item for item in items if not item.get_closest_marker("gpu")]
    for item in items:
        if item.get_closest_marker("ondevice") and "ondevice" not in ENGINES:
            item.add_marker(pytest.mark.skip(reason="needs onnxruntime-training: make test PYTHON=python3.11"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and not hasattr(report, "wasxfail") and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"A skip is a failure under CI. {report.longrepr}"
    return report


@pytest.fixture(params=ENGINES)
def engine(request):
    return request.param


def require_program(name):
    install = INSTALL.get(name, f"apt-get install {name}")
    return find_program(name) or pytest.skip(f"needs {name}: {install}")


@pytest.fixture(scope="session")
def compiler():
    if fault := compiler_fault():
        pytest.skip(f"needs gcc or clang, and {fault}")


@pytest.fixture(scope="session")
def redis_process():
    require_program("redis-server")
    with servers.redis_server() as server:
        yield server


@pytest.fixture(scope="session")
def postgres():
    require_program("initdb")
    with servers.postgres_server() as server:
        yield server


@pytest.fixture(scope="session")
def s3():
    require_program("weed")
    with servers.s3_server() as server:
        yield server


@pytest.fixture
def remote(postgres, s3, monkeypatch):
    """An empty database, and an empty place in the bucket."""
    for name, value in (servers.S3_KEYS | {"AWS_ENDPOINT_URL": s3.url}).items():
        monkeypatch.setenv(name, value)
    url = servers.new_database(postgres)
    return {"database_url": url, "files_url": f"s3://onnxfit/{url.rpartition('/')[2]}"}


@pytest.fixture
def files(tmp_path):
    """A model and a dataset, by their field in the form."""
    return save(tmp_path, mlp(), mlp_data(40))
