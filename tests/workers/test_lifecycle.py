"""Starting and stopping the real processes."""

import os
import signal
import socket
import subprocess
from contextlib import ExitStack

import pytest
import redis

from scripts.local_service import COMMAND, submit, train, wait
from tests.conftest import require_program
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
        until_stepping(client, job)
        assert get_job(client, job)["attempt"] == 2


def test_a_native_crash_costs_one_job_and_a_killed_worker_is_replaced(files, tmp_path):
    with running("serve", port=0, data_dir=tmp_path / "data") as process, client_of(process) as client:
        job = submit(client, ENDLESS, **files).json()
        until_stepping(client, job)
        training_process(process).send_signal(signal.SIGSEGV)
        assert "SIGSEGV" in wait(client, job, 30)["error"]["detail"]
        next(child for child in descendants(process) if "app.cli.embedded" in child.cmdline()).kill()
        assert train(client, {}, **files)["status"] == "succeeded"


def answers(url):
    try:
        return redis.Redis.from_url(url).ping()
    except redis.ConnectionError:
        return False


def test_api_and_worker_apart_on_redis(files, tmp_path):
    program, port = require_program("redis-server"), free_port()
    shared = {"data_dir": tmp_path / "data", "broker_url": f"redis://127.0.0.1:{port}/0"}
    with ExitStack() as stack:
        broker = stack.enter_context(running("--bind", "127.0.0.1", "--port", port, "--save", "", program=program))
        until(lambda: answers(shared["broker_url"]))
        client = stack.enter_context(client_of(stack.enter_context(running("api", port=0, **shared))))
        early = submit(client, {}, **files).json()
        assert early["warnings"][0]["code"] == "no_worker"

        with running("worker", **shared) as worker:
            assert wait(client, early, 60)["status"] == "succeeded"
            blocking, long = (submit(client, ENDLESS, **files).json() for _ in range(2))
            until_stepping(client, blocking)
            redis.Redis.from_url(shared["broker_url"]).flushall()  # loses the message of the job that waits
            client.post(f"/v1/jobs/{blocking['id']}/cancel")
            until_stepping(client, long)
            family = descendants(worker)
        until(lambda: all_gone(family))
        assert (get_job(client, long)["status"], client.get("/v1/workers").json()["data"]) == ("queued", [])
        messages = [event["message"] for event in client.get(f"/v1/jobs/{early['id']}/events").json()["data"]]
        assert sum(message.startswith("Started") for message in messages) == 1  # though its id was sent twice

        broker.terminate()
        broker.wait()
        response = submit(client, {}, **files)
        assert (response.status_code, response.json()["code"]) == (503, "broker_unavailable")
        assert [len(client.get(f"/v1/{kind}").json()["data"]) for kind in ("jobs", "models", "datasets")] == [3] * 3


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
    assert "Start Redis" in refusal(tmp_path, "worker", "--broker-url", f"redis://127.0.0.1:{free_port()}")
    assert "cannot use cuda:99" in refusal(tmp_path, "serve", "--port", 0, "--device", "cuda:99")


def test_two_runtimes_are_named_with_the_fix(tmp_path):
    second = tmp_path / "onnxruntime_gpu-1.0.dist-info"
    second.mkdir()
    (second / "METADATA").write_text("Name: onnxruntime-gpu\nVersion: 1.0\n")
    assert "pip uninstall" in refusal(tmp_path, "serve", PYTHONPATH=str(tmp_path))
