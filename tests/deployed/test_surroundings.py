"""The disk fills, the clock jumps, and the other servers stop answering."""

import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

from scripts.local_service import artifact, submit, wait
from tests.app.conftest import problem
from tests.conftest import require_program
from tests.processes import ENDLESS, client_of, descendants, get_job, running, until, until_stepping
from tests.small_disk import fill, small_disk
from workers.queue import TASK, embedded_broker_url, make_celery


def worker_ids(client):
    return [worker["id"] for worker in client.get("/v1/workers").json()["data"]]


def is_ready(client):
    return client.get("/readyz").status_code == 200


@contextmanager
def no_room_for_a_folder(disk):
    """A folder takes a block on ext4, but only an inode on a tmpfs."""
    subprocess.run(["mount", "-o", "remount,nr_inodes=500", disk], check=True)
    (crowd := disk / "crowd").mkdir()
    with suppress(OSError):
        for number in range(500):
            (crowd / str(number)).touch()
    yield
    shutil.rmtree(crowd)


def test_a_full_disk_fails_the_job_and_nothing_else(files, tmp_path):
    with small_disk(tmp_path / "disk", 96) as disk, (tmp_path / "log").open("w") as log:
        flags = {"port": 0, "data_dir": disk / "data", "lease_seconds": 5}
        with running("serve", stderr=log, **flags) as process, client_of(process) as client:
            job = submit(client, ENDLESS | {"checkpoint_seconds": 0.2}, **files).json()
            url = f"/v1/jobs/{job['id']}"
            until(lambda: client.get(f"{url}/artifacts").json()["data"])
            behind = submit(client, {"epochs": 1}, **files).json()
            workers = worker_ids(client)
            of_no_stated_length = (bytes(1 << 20) for _ in range(40))  # it would fit, but leave the job too little
            problem(client.post("/v1/datasets", content=of_no_stated_length), 507, "disk_full")
            # A message that the worker cannot mark as delivered once the disk is full.
            make_celery(embedded_broker_url(disk / "data")).send_task(TASK, [job["id"]], queue="onnxfit.auto.auto")

            freed_at = time.monotonic() + 8  # longer than a lease
            while time.monotonic() < freed_at:
                filler = fill(disk)  # again and again, as a log that keeps growing would
                time.sleep(0.5)
            failed = get_job(client, job)
            assert (failed["status"], failed["error"]["code"], failed["attempt"]) == ("failed", "disk_full", 1)
            problem(client.get("/readyz"), 503, "disk_full")
            problem(client.post(f"{url}/resume"), 507, "disk_full")
            assert get_job(client, behind)["warnings"][-1]["code"] == "disk_full"
            with no_room_for_a_folder(disk):
                assert artifact(client, job, "checkpoint")
            filler.unlink()

            until(lambda: is_ready(client))
            epochs = failed["progress"]["epoch"] + 2
            assert wait(client, client.post(f"{url}/resume", json={"epochs": epochs}).json(), 90)["error"] is None
            assert "Going on from the checkpoint" in client.get(f"{url}/events").text
            assert wait(client, get_job(client, behind), 90)["status"] == "succeeded"
            assert worker_ids(client) == workers
        assert "QueuePool" not in (tmp_path / "log").read_text()

        fill(disk)
        with running("serve", **flags) as process, client_of(process) as client:
            assert client.delete(url).status_code == 204


def test_a_jump_of_the_clock_does_nothing_to_a_healthy_job(files, tmp_path, monkeypatch):
    preload = [require_program("faketime"), "-m", "-f", "+0", "printenv", "LD_PRELOAD"]
    monkeypatch.setenv("LD_PRELOAD", subprocess.run(preload, capture_output=True, text=True, check=True).stdout.strip())
    monkeypatch.setenv("FAKETIME_TIMESTAMP_FILE", str(tmp_path / "clock"))
    monkeypatch.setenv("FAKETIME_NO_CACHE", "1")
    monkeypatch.setenv("FAKETIME_DONT_FAKE_MONOTONIC", "1")
    # Debian's libfaketime fails the call behind Python's sleep with EINVAL, which would end every idle worker.
    sleep_by_select = "import select, time\ntime.sleep = lambda seconds: select.select([], [], [], seconds)\n"
    (tmp_path / "sitecustomize.py").write_text(sleep_by_select)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")

    def set_clock(hours):
        (tmp_path / "next").write_text(f"{hours:+}h")
        (tmp_path / "next").replace(tmp_path / "clock")

    set_clock(0)
    flags = {"port": 0, "data_dir": tmp_path / "data", "lease_seconds": 6, "workers": 2}
    with running("serve", **flags) as process, client_of(process) as client:
        job = submit(client, ENDLESS, **files).json()
        until_stepping(client, job)
        time.sleep(3)  # a worker judges the others once it has been up for half a lease
        for hours in (1, 2, 3, 4, 0, -1):
            set_clock(hours)
            time.sleep(0.7)
        job = get_job(client, job)
        assert (job["status"], job["attempt"]) == ("running", 1)

        for child in descendants(process):
            if "app.cli.embedded" in child.cmdline():
                child.send_signal(signal.SIGKILL)
        set_clock(-2)
        until(lambda: get_job(client, job)["attempt"] == 2)
        client.post(f"/v1/jobs/{job['id']}/cancel")


def test_a_paused_server_is_named_within_seconds(remote, postgres, s3, redis_process, tmp_path):
    flags = remote | {"port": 0, "data_dir": tmp_path, "broker_url": redis_process.url}
    with running("api", **flags) as process, client_of(process) as client:
        assert is_ready(client)
        with postgres.paused(), ThreadPoolExecutor(50) as pool:
            polls = [pool.submit(client.get, "/v1/jobs") for _ in range(50)]  # more than the API has threads
            readiness = client.get("/readyz", timeout=15)
            problem(readiness, 503, "database_unavailable")
            assert client.get("/healthz").status_code == 200
            for poll in polls:
                problem(poll.result(), 503, "database_unavailable")
        until(lambda: is_ready(client))
        assert client.get("/v1/jobs").status_code == 200

        for server, code in ((s3, "storage_unavailable"), (redis_process, "broker_unavailable")):
            with server.paused():
                problem(client.get("/readyz", timeout=15), 503, code)
            until(lambda: is_ready(client))
