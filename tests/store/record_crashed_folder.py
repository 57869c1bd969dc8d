"""Writes a data folder as a crash leaves it: `python -m tests.store.record_crashed_folder COMMAND ARCHIVE`.

COMMAND is the `onnxfit` program of a release. Beside the folder, the archive holds `expected.json`, with what the API
said, and `uninterrupted/`, with the model and the curve that each job gives when nothing stops it.
"""

import json
import sqlite3
import sys
import tarfile
import tempfile
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import psutil

from scripts.local_service import artifact, local_service, submit, train, wait
from scripts.servers import until
from tests.exports.files import export_files
from tests.golden import datasets
from tests.processes import all_gone, client_of, descendants, get_job, running

LASTING_FIELDS = ("id", "name", "model_id", "dataset_id", "requested_config", "config", "data", "created_at")
TABLE = {
    "epochs": 4,
    "batch_size": 16,
    "schedule": "constant",
    "loss": {"class_weights": "balanced"},
    "optimizer": {"lr": 0.03},
}
# A checkpoint at every step slows a job down enough to stop it half way.
NEW_HEAD = {
    "epochs": 15,
    "batch_size": 16,
    "replace_head": True,
    "freeze": ["*"],
    "optimizer": {"lr": 0.01},
    "checkpoint_seconds": 0,
}
EARLY_STOPPING = {
    "epochs": 30,
    "batch_size": 10,
    "validation_split": 0.3,
    "freeze": ["conv.*", "bn.*"],
    "optimizer": {"name": "sgd", "lr": 0.03, "momentum": 0.9},
    "early_stopping": {"patience": 10},
    "checkpoint_seconds": 0,
}


def images_with_random_labels(folder):
    """There is nothing to learn, so the best epoch comes early, before the crash."""
    random = np.random.RandomState(0)
    np.savez(folder / "noise.npz", x=random.randint(0, 256, (40, 12, 12, 3), np.uint8), y=random.randint(0, 4, 40))
    return folder / "noise.npz"


def make_jobs(folder):
    """Return each job's config and files, by the state that it is left in."""
    table = export_files("sklearn_mlp") | {"dataset": datasets.table_with_text_labels(folder)}
    pictures = export_files("torch_cnn_sidecar") | {"dataset": datasets.three_folders(folder)}
    noise = export_files("legacy_cnn_training") | {"dataset": images_with_random_labels(folder)}
    return {
        "succeeded": (TABLE, table),
        "cancelled": (NEW_HEAD, pictures),
        "running": (EARLY_STOPPING, noise),
        "queued": (TABLE | {"seed": 1}, table),
    }


def record_uninterrupted(command, jobs, folder):
    folder.mkdir(parents=True)
    with local_service(command=command) as client:
        for status, (config, files) in jobs.items():
            job = train(client, config, **files)
            (folder / f"{status}.onnx").write_bytes(artifact(client, job, "model.onnx"))
            (folder / f"{status}.json").write_text(client.get(f"/v1/jobs/{job['id']}/metrics").text)


def record_crash(command, jobs, folder):
    with running("serve", program=command, port=0, data_dir=folder) as process, client_of(process) as client:

        def start(status, **changes):
            config, files = jobs[status]
            return submit(client, config | changes, **files).raise_for_status().json()

        def reach(job, step):
            until(lambda: get_job(client, job)["progress"]["step"] >= step)

        succeeded = wait(client, start("succeeded", epochs=2))

        cancelled = start("cancelled")
        reach(cancelled, 7)
        client.post(f"/v1/jobs/{cancelled['id']}/cancel")
        assert wait(client, cancelled)["status"] == "cancelled", "It ended too soon. Try again."

        paths = []
        for job in (succeeded, cancelled):
            paths += [f"/v1/jobs/{job['id']}{part}" for part in ("", "/metrics", "/events", "/artifacts")]
        expected = {path: client.get(path).json() for path in paths}

        interrupted = start("running")
        queued = start("queued")
        for job in (interrupted, queued):
            expected[f"/v1/jobs/{job['id']}"] = {field: job[field] for field in LASTING_FIELDS}
        expected |= {path: client.get(path).json() for path in ("/v1/models", "/v1/datasets")}
        reach(interrupted, 21)
        kill_everything(process)
    (folder / "expected.json").write_text(json.dumps(expected, indent=1))


def kill_everything(process):
    processes = [psutil.Process(process.pid), *descendants(process)]
    for stop in (psutil.Process.suspend, psutil.Process.kill):  # so that none of them sees another one die
        for each in processes:
            with suppress(psutil.NoSuchProcess):
                stop(each)
    until(lambda: all_gone(processes))


def prepare_database(path):
    """Let the leases run out, whatever the clock of a test's machine says, and fold the log into the database."""
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        statuses = [status for (status,) in database.execute("SELECT status FROM jobs ORDER BY position")]
        assert statuses == ["succeeded", "cancelled", "running", "queued"], "The crash came too late. Try again."
        for table in ("jobs", "workers"):
            database.execute(f"UPDATE {table} SET lease_until = '2000-01-01 00:00:00.000000' WHERE lease_until > ''")
        database.execute("VACUUM")


def main(command, archive):
    with tempfile.TemporaryDirectory() as temporary:
        jobs = make_jobs(Path(temporary))
        folder = Path(temporary, "data")
        record_uninterrupted(command, jobs, folder / "uninterrupted")
        record_crash(command, jobs, folder)
        prepare_database(folder / "onnxfit.db")
        with tarfile.open(archive, "x:gz") as tar:
            for name in ("onnxfit.db", "files", "cache", "expected.json", "uninterrupted"):
                tar.add(folder / name, name)


if __name__ == "__main__":
    main(str(Path(sys.argv[1]).absolute()), sys.argv[2])
