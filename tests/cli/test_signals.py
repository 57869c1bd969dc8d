"""The command as a process of its own, as a terminal runs it."""

import json
import os
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from app.cli.failures import ExitCode
from onnxfit.engines.checkpoint import read_checkpoint
from scripts.local_service import COMMAND
from tests.cli.conftest import environment
from tests.processes import all_gone, descendants, until
from tests.shared_service import API_KEY


@pytest.fixture
def temporary_folder():
    with tempfile.TemporaryDirectory() as name:  # shorter than pytest's, as it will hold a socket
        yield Path(name)


@contextmanager
def training(folder, **variables):
    """Gives the process once its job is stepping."""
    command = [COMMAND, "train", "model.onnx", "data.npz", "-o", "out", "--epochs", "1000000", "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=folder, env=environment(**variables), process_group=0, **pipes) as process:
        try:
            assert any(line.startswith("Epoch") for line in process.stderr)
            yield process
        finally:
            process.kill()


def press_ctrl_c(process):
    os.killpg(process.pid, signal.SIGINT)
    return process.communicate(timeout=60)


def test_ctrl_c_saves_the_checkpoint_of_a_service_that_is_all_its_own(files, tmp_path, temporary_folder):
    theirs = tmp_path / "theirs"
    variables = {
        "ONNXFIT_DATA_DIR": str(theirs),
        "ONNXFIT_DATABASE_URL": f"sqlite:///{theirs}.db",
        "ONNXFIT_FILES_URL": f"file://{theirs}",
        "ONNXFIT_HOST": "not a host",
        "ONNXFIT_API_KEYS": "short",
    }
    with training(tmp_path, TMPDIR=str(temporary_folder), **variables) as process:
        service = descendants(process)
        (tmp_path / "out").mkdir()
        (tmp_path / "out/checkpoint").write_text("of another run")
        stdout, stderr = press_ctrl_c(process)
    job = json.loads(stdout)
    assert (process.returncode, job["status"]) == (ExitCode.INTERRUPTED, "cancelled")
    assert read_checkpoint(tmp_path / job["files"]["checkpoint"]).step == job["progress"]["step"] > 0
    assert (tmp_path / "out/checkpoint").read_text() == "of another run"
    assert "INFO" not in stderr and "Traceback" not in stderr
    until(lambda: all_gone(service))
    assert [*temporary_folder.iterdir(), *tmp_path.glob("theirs*")] == []


def test_the_temporary_service_does_not_outlive_kill_9(files, tmp_path, temporary_folder):
    with training(tmp_path, TMPDIR=str(temporary_folder)) as process:
        service = descendants(process)
        assert any(temporary_folder.iterdir())
        os.killpg(process.pid, signal.SIGKILL)
    until(lambda: all_gone(service))
    assert list(temporary_folder.iterdir()) == []


def test_a_service_that_cannot_start_shows_its_log(files):
    variables = environment(ONNXFIT_DEVICE="abacus")
    result = subprocess.run([COMMAND, "inspect", files["model"]], env=variables, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (ExitCode.OTHER, "")
    assert "cuda:N" in result.stderr and "did not start" in result.stderr


def test_ctrl_c_leaves_a_job_on_a_running_service(url, client, files, tmp_path):
    with training(tmp_path, ONNXFIT_URL=url, ONNXFIT_API_KEY=API_KEY) as process:
        stdout, stderr = press_ctrl_c(process)
    (job,) = client.jobs(status="running")
    client.cancel(job)
    assert (process.returncode, json.loads(stdout)["error"]["code"]) == (ExitCode.INTERRUPTED, "interrupted")
    assert f"onnxfit jobs watch {job.id} -o out --url {url}" in stderr and f"jobs cancel {job.id}" in stderr
