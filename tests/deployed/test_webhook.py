"""The webhook, against a receiver on loopback that fails at first."""

import base64
import os
import signal
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise

import pytest
from standardwebhooks import Webhook

from app.webhook import WebhookSettings
from onnxfit.core.errors import Problem
from scripts.local_service import submit, wait
from tests.processes import client_of, running, until

SECRET = "whsec_" + base64.b64encode(bytes(range(32))).decode()
HANG_UP = None


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        message = Webhook(SECRET).verify(body, dict(self.headers))
        status = self.server.statuses.pop(0) if self.server.statuses else self.server.then
        entry = {"id": self.headers["webhook-id"], "path": self.path, "at": time.monotonic(), "status": status}
        self.server.received.append(entry | message)
        if status is not HANG_UP:
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def receiving(*statuses, then):
    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.statuses, server.then, server.received = list(statuses), then, []
        server.url = f"http://127.0.0.1:{server.server_port}/hook?token=hidden"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def test_messages_and_a_sweep_outlast_a_failing_receiver_and_a_killed_service(files, tmp_path):
    log = tmp_path / "log"
    with receiving(HANG_UP, 307, then=500) as receiver, log.open("w") as stderr:
        flags = {"port": 0, "data_dir": tmp_path / "data", "lease_seconds": 4, "stderr": stderr}
        flags |= {"webhook_url": receiver.url, "webhook_secret": SECRET}
        with running("serve", **flags) as process, client_of(process) as client:
            job = submit(client, {"device": "cuda", "optimizer": {"lr": 0.1}}, **files).json()
            client.post(f"/v1/jobs/{job['id']}/cancel")
            until(lambda: "again in 4 s: it answered 500" in log.read_text())
            tries = list(receiver.received)
            assert "onnxfit_webhooks_pending 1.0" in client.get("/metrics").text
            body = {key: job[key] for key in ("model_id", "dataset_id")} | {"grid": {"optimizer.lr": [0.1, 0.01]}}
            sweep = client.post("/v1/sweeps", json=body).json()
            os.killpg(process.pid, signal.SIGKILL)

        assert [(entry["type"], entry["data"]["id"]) for entry in tries] == [("job.cancelled", job["id"])] * 3
        assert all(later["at"] - earlier["at"] >= 2**n for n, (earlier, later) in enumerate(pairwise(tries)))
        receiver.then = 204

        def accepted():
            return {entry["data"]["id"]: entry for entry in receiver.received if entry["status"] == 204}

        with running("serve", **flags, workers=2) as process, client_of(process) as client:
            ended = [wait(client, client.get(f"/v1/jobs/{job_id}").json(), 60) for job_id in sweep["job_ids"]]
            until(lambda: len(accepted()) == 3 and "onnxfit_webhooks_pending 0.0" in client.get("/metrics").text)
            assert client.get(f"/v1/sweeps/{sweep['id']}").json()["best_job_id"] in sweep["job_ids"]

    assert {entry["id"] for entry in tries} == {accepted()[job["id"]]["id"]}
    assert len({entry["id"] for entry in receiver.received}) == 3
    for finished in ended:
        message = accepted()[finished["id"]]
        assert message["type"] == "job.succeeded"
        assert (message["data"]["sweep_id"], message["data"]["result"]) == (sweep["id"], finished["result"])
    assert {entry["path"] for entry in receiver.received} == {"/hook?token=hidden"}
    assert "hidden" not in log.read_text()


@pytest.mark.parametrize(
    ("url", "secret", "flag"),
    [
        ("127.0.0.1/hook", SECRET, "--webhook-url"),
        ("http://127.0.0.1:99999", SECRET, "--webhook-url"),
        ("http://127.0.0.1", "", "--webhook-secret"),
        ("http://127.0.0.1", "whsec_c2hvcnQ=", "--webhook-secret"),
        ("http://127.0.0.1", "a long phrase that is no base64 at all, é", "--webhook-secret"),
    ],
)
def test_a_webhook_that_cannot_work_stops_the_start(url, secret, flag):
    with pytest.raises(Problem, match=flag):
        WebhookSettings(url, secret)
