"""Starting and stopping the real processes."""

import os
import re
import signal
import socket
import subprocess
import time

import pytest

from onnxfit.core.errors import Problem
from scripts.local_service import COMMAND, submit, wait
from tests.processes import (
    ENDLESS,
    all_gone,
    client_of,
    descendants,
    free_port,
    get_job,
    running,
    training_process,
    until,
    until_stepping,
)  # fmt: skip
from tests.support import make_model, normal, save
from workers.machine import reserve_device


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_serve_stops_everything_and_a_restart_picks_the_job_up(number, files, tmp_path):
    with running("serve", port=0, data_dir=tmp_path / "data", workers=2) as process, client_of(process) as client:
        job = submit(client, ENDLESS, **files).json()
        until_stepping(client, job)
        assert len(client.get("/v1/workers").json()["data"]) == 2
        family = descendants(process)
        (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)  # Ctrl-C goes to the group
        assert process.wait(30) == (-number if number == signal.SIGKILL else 0)
        until(lambda: all_gone(family), 30)
    with running("serve", port=0, data_dir=tmp_path / "data") as process, client_of(process) as client:
        until(lambda: "Going on from the checkpoint" in client.get(f"/v1/jobs/{job['id']}/events").text)
        assert get_job(client, job)["attempt"] == 2


def test_a_job_that_keeps_crashing_fails_with_the_signal(files, tmp_path):
    with running("serve", port=0, data_dir=tmp_path / "data") as process, client_of(process) as client:
        job = submit(client, ENDLESS, **files).json()
        for attempt in (1, 2, 3):
            until(lambda n=attempt: get_job(client, job)["attempt"] == n)
            until_stepping(client, job)
            training_process(process).send_signal(signal.SIGSEGV)
        failed = wait(client, job, 30)
        assert (failed["error"]["code"], failed["attempt"]) == ("crashed", 3)
        assert "SIGSEGV" in failed["error"]["detail"]


def test_limits_on_time_and_memory(files, tmp_path):
    limits = {"job_hours": 2 / 3600, "job_memory_gib": 0.5, "check_memory_gib": 0.5}
    with running("serve", port=0, data_dir=tmp_path / "data", **limits) as process, client_of(process) as client:
        job = wait(client, submit(client, ENDLESS, **files).json(), 60)
        assert (job["error"]["code"], "the 2 s" in job["error"]["detail"]) == ("timed_out", True)
        assert client.post(f"/v1/jobs/{job['id']}/resume").json()["progress"]["step"] == job["progress"]["step"] > 0
        client.post(f"/v1/jobs/{job['id']}/cancel")

        def swelling(width):
            text = (
                "m (float[n, 1] x) => (float[n, 1] y) { z = Gemm(x, w) e = Expand(z, s) y = ReduceMax<axes = [1]>(e) }"
            )
            return save(tmp_path, make_model(text, {"w": (1, 1), "s": [1, width]}), dict.fromkeys("xy", normal(999, 1)))

        refused = submit(client, {}, **swelling(200_000_000))
        assert (refused.status_code, "0.5 GiB" in refused.json()["detail"]) == (422, True)
        failed = wait(client, submit(client, {"batch_size": 800}, **swelling(500_000)).json(), 60)
        assert (failed["error"]["code"], "0.5 GiB" in failed["error"]["detail"]) == ("out_of_memory", True)
        remedies = [remedy["config"] for remedy in failed["error"]["remedies"]]
        assert remedies == [{"batch_size": 400}, {"micro_batch_size": 400}]


def test_a_worker_that_cannot_write_leaves_the_jobs_waiting(files, tmp_path, redis_process):
    shared = {"data_dir": tmp_path / "data", "broker_url": redis_process.url, "lease_seconds": 3}
    with running("api", port=0, **shared) as api, client_of(api) as client:
        job, scratch = submit(client, {}, **files).json(), tmp_path / "data/scratch"
        with running("worker", **shared) as worker:
            wait(client, job, 60)
            scratch.rename(tmp_path / "elsewhere")
            scratch.touch()
            client.post(f"/v1/jobs/{job['id']}/resume", json={"epochs": 4})
            time.sleep(1)
            assert get_job(client, job)["status"] == "queued"
            scratch.unlink()
            assert wait(client, job, 60)["status"] == "succeeded"
            worker.send_signal(signal.SIGHUP)
            assert worker.wait(30) == 0


def test_each_gpu_goes_to_one_worker(tmp_path):
    (first, lock), (second, _) = reserve_device("cuda", tmp_path), reserve_device("cuda", tmp_path)
    assert (first, second) == ("cuda:0", "cuda:1")
    with pytest.raises(Problem, match="Another worker has cuda:0"):
        reserve_device("cuda:0", tmp_path)
    lock.close()
    assert reserve_device("cuda", tmp_path)[0] == "cuda:0"


def refusal(tmp_path, *arguments, **variables):
    command = [COMMAND, *map(str, arguments), "--data-dir", tmp_path / "data"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60, env=os.environ | variables)
    assert result.returncode == 1
    assert "Traceback" not in result.stderr
    return result.stderr


def test_what_stops_a_start_is_said_plainly(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "--port" in refusal(tmp_path, "serve", "--port", taken.getsockname()[1])
    assert "--no-auth" in refusal(tmp_path, "serve", "--host", "0.0.0.0")
    assert "16" in refusal(tmp_path, "serve", "--api-keys", "short")
    database = f"postgresql://me:secret@127.0.0.1:{free_port()}/none"
    assert re.search(
        "database cannot be reached(?!.*secret)", refusal(tmp_path, "serve", "--port", 0, "--database-url", database)
    )
    assert "Start Redis" in refusal(tmp_path, "worker", "--broker-url", f"redis://127.0.0.1:{free_port()}")
    assert "cannot use cuda:99" in refusal(tmp_path, "serve", "--port", 0, "--device", "cuda:99")


def test_two_runtimes_are_named_with_the_fix(tmp_path):
    second = tmp_path / "onnxruntime_gpu-1.0.dist-info"
    second.mkdir()
    (second / "METADATA").write_text("Name: onnxruntime-gpu\nVersion: 1.0\n")
    assert "pip uninstall" in refusal(tmp_path, "serve", PYTHONPATH=str(tmp_path))
