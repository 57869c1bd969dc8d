"""Clients that stall, leave or come in crowds."""

import json
import socket
import time
from contextlib import ExitStack

import numpy as np
import psutil
import pytest

from scripts.local_service import COMMAND, submit, train
from scripts.servers import until
from tests.app.conftest import files_under, problem
from tests.processes import client_of, descendants, running
from tests.support import make_model, normal, save

pytestmark = pytest.mark.slow
UPLOAD = "POST /v1/datasets HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99999\r\n\r\nabc"


def connected(client, sent):
    connection = socket.create_connection((client.base_url.host, client.base_url.port), 60)
    connection.sendall(sent.encode() if isinstance(sent, str) else sent)
    return connection


def answer_of(connection):
    with connection, connection.makefile("rb") as stream:
        return stream.read()


def test_stalled_uploads_are_turned_away_and_then_dropped(files, tmp_path):
    limited = ["-c", 'ulimit -n 1024 && exec "$@"', "sh", COMMAND, "serve"]
    with (
        (log := tmp_path / "log").open("w") as stderr,
        running(*limited, program="sh", stderr=stderr, port=0, data_dir=tmp_path / "data", idle_seconds=10) as process,
        client_of(process) as client,
    ):
        client.get("/v1/jobs")
        open_files = psutil.Process(process.pid).num_fds
        before = open_files()
        stalled = [connected(client, UPLOAD) for _ in range(350)]
        assert stalled[-1].recv(12) == b"HTTP/1.1 503"
        refused = submit(client, {}, **files)
        assert "open files" in problem(refused, 503, "too_many_uploads")
        assert int(refused.headers["retry-after"]) > 0
        assert client.get("/v1/jobs").status_code == 200

        silent = [connected(client, start) for start in ("", "GET /v1/jo")]
        half_a_job = connected(client, UPLOAD.replace("datasets", "jobs"))
        until(lambda: open_files() < before + 20)
        assert b"upload_stalled" in answer_of(stalled[0]) and b" 408 " in answer_of(half_a_job)
        for connection in silent:
            assert answer_of(connection) == b""
        for connection in stalled:
            connection.close()
        train(client, {}, **files)

        psutil.Process(process.pid).rlimit(psutil.RLIMIT_NOFILE, (3, 1024))
        with connected(client, "GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n") as waiting:
            until(lambda: "out of system resource" in log.read_text())
            psutil.Process(process.pid).rlimit(psutil.RLIMIT_NOFILE, (1024, 1024))
            assert waiting.recv(12) == b"HTTP/1.1 200"
        assert log.read_text().count("out of system resource") == 1


def test_a_refused_upload_that_then_stalls_is_dropped_long_before_the_idle_limit(client):
    connection = connected(client, UPLOAD.replace("99999", "999999999"))
    assert connection.recv(12) == b"HTTP/1.1 413"
    connection.sendall(b"more of the body")
    connection.settimeout(20)
    assert b"upload_too_large" in answer_of(connection)


def test_a_stalled_download_is_dropped_and_a_slow_upload_is_not(tmp_path):
    model = make_model("m (float[n, 2048] x) => (float[n, 2048] y) { y = MatMul(x, w) }", {"w": (2048, 2048)})
    files = save(tmp_path, model, {"x": normal(2, 2048)})
    data_dir = tmp_path / "data"
    with running("serve", "--port", 0, "--data-dir", data_dir, idle_seconds=2) as process, client_of(process) as client:

        def slowly():
            content = files["model"].read_bytes()
            for start in range(0, len(content), 1 << 21):
                time.sleep(0.5)
                yield content[start : start + (1 << 21)]

        model_id = client.post("/v1/models", content=slowly()).json()["id"]
        with connected(client, f"GET /v1/models/{model_id}/repaired HTTP/1.1\r\nHost: localhost\r\n\r\n") as reader:
            assert reader.recv(12) == b"HTTP/1.1 200"
            until(lambda: not any("scratch" in path.parts for path in files_under(data_dir)))


def nested_loops(trips, go_on="Identity(go)"):
    inner = f"inner (int64 j, bool go, float[n, 4] b) => (bool on, float[n, 4] c) {{ on = {go_on} c = Tanh(b) }}"
    outer = f"""outer (int64 i, bool going, float[n, 4] a) => (bool still, float[n, 4] d) {{
        still = {go_on.replace("go)", "going)")} d = Loop<body = {inner}>(trips, yes, a) }}"""
    text = f"m (float[n, 4] x) => (float[n, 4] y) {{ h = MatMul(x, w) y = Loop<body = {outer}>(trips, yes, h) }}"
    return make_model(text, {"w": (4, 4), "trips": np.int64(trips), "yes": np.bool_(True)})


DATA = {"x": normal(8, 4), "y": normal(8, 4, seed=1)}


def test_nested_loops_are_refused_by_their_whole_size(client, tmp_path):
    refused = submit(client, {}, **save(tmp_path, nested_loops(9999), DATA))
    assert "unroll to more than 500,000 nodes" in problem(refused, 422, "unsupported_operator")
    train(client, {}, **save(tmp_path, nested_loops(3), DATA))


def test_a_check_ends_with_its_client_and_a_full_queue_says_so(tmp_path):
    flags = ["serve", "--port", 0, "--data-dir", tmp_path / "data", "--max-waiting-checks", 1]
    with running(*flags) as process, client_of(process) as client, ExitStack() as stack:
        files = save(tmp_path, nested_loops(999_999), DATA)
        ids = {
            f"{kind}_id": client.post(f"/v1/{kind}s", content=path.read_bytes()).json()["id"]
            for kind, path in files.items()
        }
        body = json.dumps(ids | {"config": {"task": "evaluate"}})  # the runtime itself then runs the loops
        head = "POST /v1/jobs HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length:"
        idle_processes = len(descendants(process))
        for _ in range(10):
            stack.enter_context(connected(client, f"{head} {len(body)}\r\n\r\n{body}"))

        def upload():
            return client.post("/v1/datasets", content=files["dataset"].read_bytes())

        until(lambda: len(descendants(process)) >= idle_processes + 2)
        until(lambda: upload().status_code == 503)
        assert "can take no more" in problem(upload(), 503, "too_many_checks")
        assert "retry-after" in upload().headers
        stack.close()
        until(lambda: len(descendants(process)) <= idle_processes)
        until(lambda: upload().status_code == 201)
        assert client.get("/v1/jobs").json()["data"] == []
