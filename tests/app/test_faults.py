"""What goes wrong inside the service is a 500 or a failed job that says so, and never the upload's fault."""

import hashlib
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest
from fastapi import Request

from app.errors import render_error, status_of
from onnxfit.core import errors
from onnxfit.store.results import artifacts
from onnxfit.store.store import Store, StoreSettings
from scripts.local_service import wait
from tests.app.conftest import problem
from workers.isolation import run_isolated


@contextmanager
def spoiled(data_dir, sha256, spoil):
    path = data_dir / "files" / sha256[:2] / sha256
    content = path.read_bytes()
    spoil(path)
    try:
        yield
    finally:
        path.write_bytes(content)


def overwrite(path):
    path.write_bytes(b"\xff" * path.stat().st_size)


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def remove(path):
    path.unlink()


@pytest.fixture
def ids(client, files):
    """The uploads of `files`, as the body of a new job."""
    uploads = {kind: client.post(f"/v1/{kind}s", content=path.read_bytes()).json() for kind, path in files.items()}
    return {f"{kind}_id": upload["id"] for kind, upload in uploads.items()}


def sha256_of(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


@pytest.mark.parametrize("kind", ["model", "dataset"])
@pytest.mark.parametrize(("spoil", "code"), [(overwrite, "file_damaged"), (remove, "file_missing")])
def test_a_spoiled_stored_file_is_not_blamed_on_its_upload(client, data_dir, files, ids, kind, spoil, code):
    with spoiled(data_dir, sha256_of(files[kind]), spoil):
        assert "/" not in problem(client.post("/v1/jobs", json=ids), 500, code)
        if kind == "model":
            problem(client.get(f"/v1/models/{ids['model_id']}/repaired"), 500, code)
    assert client.post("/v1/jobs", json=ids | {"config": {"freeze": ["nothing"]}}).status_code == 422


def test_a_worker_neither_trains_on_nor_resumes_from_a_damaged_file(client, data_dir, files, ids):
    job = wait(client, client.post("/v1/jobs", json=ids | {"config": {"epochs": 1}}).json(), 60)

    def resumed():
        return wait(client, client.post(f"/v1/jobs/{job['id']}/resume", json={"epochs": 2}).json(), 60)

    state = artifacts(Store(StoreSettings(data_dir)), job["id"], for_resuming=True)[0]
    for sha256, upload in ((sha256_of(files["model"]), "model"), (state.sha256, None)):
        with spoiled(data_dir, sha256, flip_a_bit):
            error = resumed()["error"]
        assert (error["code"], error["upload"]) == ("file_damaged", upload)
        assert "/" not in error["detail"]
    assert resumed()["status"] == "succeeded"


@pytest.mark.parametrize(
    ("call", "code", "logged"),
    [
        ((signal.raise_signal, signal.SIGSEGV), "crashed", "in _serve"),
        ((signal.raise_signal, signal.SIGKILL), "out_of_memory", "SIGKILL"),
        ((int, "one"), "internal_error", "ValueError"),
    ],
)
def test_a_child_that_fails_is_a_500_with_a_traceback(caplog, call, code, logged):
    with pytest.raises(errors.Fault) as caught:
        run_isolated(*call)
    response = render_error(Request({"type": "http"}), caught.value)
    assert (response.status_code, caught.value.code) == (500, code)
    assert "Traceback" in caplog.text and logged in caplog.text


@pytest.mark.parametrize(
    ("base", "status"), [(errors.Refusal, 422), (errors.TooLarge, 413), (errors.Fault, 500), (errors.Problem, 500)]
)
def test_a_subclass_has_the_status_of_its_base(base, status):
    assert status_of(type("Special", (base,), {})("special", "")) == status


def test_the_parent_processes_import_no_runtime():
    script = """
import sys
import app.cli.commands, app.cli.embedded, app.cli.server, workers.doctor, workers.worker
from workers.in_child import checks
from workers.isolation import run_isolated

run_isolated(checks.check_device, "cpu")
print(sorted({"onnx", "onnx_ir", "onnxruntime"} & set(sys.modules)))
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout == "[]\n"
