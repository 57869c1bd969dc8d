"""Data folders as releases left them. Never change or remove one; add another when a format changes.

Both were written by `onnxfit serve`. In each, `expected.json` lists what the API said.

`format_1.tar.gz` has `tests.support.mlp` with a CSV, and three jobs named for their state: `succeeded`; `cancelled` in
its second epoch of four; and `queued`, for a GPU.

`format_1_crashed.tar.gz` comes from `record_crashed_folder.py`. Its service was killed with these jobs:

| Status    | Job                                                                                  |
| succeeded | Two epochs of AdamW on a CSV with text labels                                        |
| cancelled | AdamW on a new head, behind a frozen front whose features are cached                 |
| running   | SGD with momentum, dropout and frozen weights, past its best epoch of early stopping |
| queued    | Like the first, for any worker                                                       |
"""

import hashlib
import json
import tarfile
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

import numpy as np
import onnx
import pytest

from scripts.local_service import artifact, wait
from tests.comparison import differences
from tests.golden.observe import float_tensors
from tests.processes import client_of, get_job, running, until
from tests.support import mlp, tensors_of


@contextmanager
def serving(archive, folder):
    """Start a service on the archive's folder, and check that it still says what the release said."""
    with tarfile.open(Path(__file__).with_name(archive)) as tar:
        tar.extractall(folder, filter="data")
    # A worker takes over a lost job once it has been up for half a lease.
    with running("serve", port=0, data_dir=folder, lease_seconds=8) as process, client_of(process) as client:
        for path, expected in json.loads((folder / "expected.json").read_text()).items():
            assert differences(client.get(path).json(), expected) == [], path
            if path.endswith("artifacts"):
                for entry in expected["data"]:
                    assert hashlib.sha256(client.get(entry["url"]).content).hexdigest() == entry["sha256"]
        yield client


def trained_tensors(client, job):
    return float_tensors(onnx.load_model_from_string(artifact(client, job, "model.onnx")))


def training_losses(client, job):
    return [point["loss"] for point in client.get(f"/v1/jobs/{job['id']}/metrics").json()["data"]]


def resume(client, job, **changes):
    return client.post(f"/v1/jobs/{job['id']}/resume", json=changes).raise_for_status().json()


def went_on_from_a_checkpoint(client, job):
    return "Going on from" in client.get(f"/v1/jobs/{job['id']}/events").text


def check_what_was_filled_in(client, jobs):
    """Migration 0005 added a job's result, its running time and its search text, and a model's files."""
    until(lambda: get_job(client, jobs["succeeded"])["result"])
    job = get_job(client, jobs["succeeded"])
    report = json.loads(artifact(client, job, "report.json"))
    assert (job["result"]["step"], job["result"]["metrics"]["val_loss"]) == (
        report["steps"],
        job["metrics"]["val_loss"],
    )
    took = datetime.fromisoformat(job["finished_at"]) - datetime.fromisoformat(job["started_at"])
    assert job["run_seconds"] == pytest.approx(took.total_seconds(), abs=0.005)
    assert (jobs["queued"]["run_seconds"], jobs["cancelled"]["result"]) == (0, None)
    assert [found["id"] for found in client.get("/v1/jobs?q=SUCCEEDED").json()["data"]] == [job["id"]]
    model = client.get(f"/v1/models/{job['model_id']}").json()
    assert [file["sha256"] for file in model["files"]] == [model["sha256"]]


def test_a_folder_opens_whole_and_its_jobs_go_on(tmp_path):
    with serving("format_1.tar.gz", tmp_path) as client:
        jobs = {job["name"]: job for job in client.get("/v1/jobs").json()["data"]}
        check_what_was_filled_in(client, jobs)
        client.post(f"/v1/jobs/{jobs['queued']['id']}/cancel")
        whole = training_losses(client, jobs["succeeded"])
        for name in ("cancelled", "queued"):
            job = wait(client, resume(client, jobs[name], device="cpu"))
            np.testing.assert_allclose(training_losses(client, job), whole, rtol=1e-4, err_msg=name)
            # No epoch of these jobs beats the starting model, which that release did not count as a candidate.
            assert "not_improved" in [warning["code"] for warning in job["warnings"]]
            np.testing.assert_array_equal(trained_tensors(client, job)["head_w"], tensors_of(mlp())["head_w"])
        assert went_on_from_a_checkpoint(client, jobs["cancelled"])


def test_after_a_crash_every_job_ends_as_if_nothing_had_stopped_it(tmp_path):
    with serving("format_1_crashed.tar.gz", tmp_path) as client:
        oldest_first = reversed(client.get("/v1/jobs").json()["data"])
        jobs = dict(zip(("succeeded", "cancelled", "running", "queued"), oldest_first, strict=True))
        resume(client, jobs["succeeded"], epochs=4)
        resume(client, jobs["cancelled"])

        for status, before in jobs.items():
            job = wait(client, client.get(f"/v1/jobs/{before['id']}").json(), seconds=120)
            assert job["status"] == "succeeded", (status, job["error"])
            assert went_on_from_a_checkpoint(client, job) == (status != "queued")
            assert differences(job["data"], before["data"]) == [], status

            uninterrupted = tmp_path / "uninterrupted" / status
            curve = client.get(f"/v1/jobs/{job['id']}/metrics").json()
            assert differences(curve, json.loads(uninterrupted.with_suffix(".json").read_text()), 1e-4) == [], status
            tensors = trained_tensors(client, job)
            for name, expected in float_tensors(onnx.load(uninterrupted.with_suffix(".onnx"))).items():
                np.testing.assert_allclose(tensors[name], expected, rtol=1e-4, atol=1e-5, err_msg=f"{status}: {name}")
