"""Whatever is killed while a job runs, it ends with the very bytes of a job that was left alone."""

import signal
import sqlite3
import time
from contextlib import ExitStack, closing, suppress

import psutil
import pytest
import redis

from onnxfit.store.records import Job
from scripts.local_service import artifact, submit, train, wait
from tests.processes import all_gone, client_of, descendants, get_job, running, training_process, until
from tests.support import mlp, mlp_data, save
from workers.queue import dispatch, embedded_broker_url, make_celery

CONFIG = {"epochs": 12, "batch_size": 8, "checkpoint_seconds": 0.1}
LEASE = 3


class Embedded:
    def __init__(self, stack, folder):
        self.stack, self.folder, self.broker_url = stack, folder, embedded_broker_url(folder)
        self.start()

    def start(self):
        flags = {"port": 0, "data_dir": self.folder, "lease_seconds": LEASE, "threads": 1}
        self.processes = [self.stack.enter_context(running("serve", **flags))]
        self.client = self.stack.enter_context(client_of(self.processes[0]))

    @property
    def worker(self):
        return next(child for child in descendants(self.processes[0]) if "app.cli.embedded" in child.cmdline())

    def replace_worker(self):
        """`serve` does that."""

    def add_worker(self):
        self.stack.enter_context(client_of(self.stack.enter_context(running("serve", port=0, data_dir=self.folder))))

    def lose_messages(self):
        with closing(sqlite3.connect(self.folder / "broker.db")) as database, database:
            database.execute("DELETE FROM kombu_message")

    def cut_database(self):
        with closing(sqlite3.connect(self.folder / "onnxfit.db")) as database:
            database.execute("BEGIN EXCLUSIVE")
            time.sleep(LEASE + 1)

    def is_writable(self):
        with closing(sqlite3.connect(self.folder / "onnxfit.db", 0.5)) as database, suppress(sqlite3.OperationalError):
            return database.execute("BEGIN IMMEDIATE")


class Deployed:
    """Each process has a folder of its own, as on another machine."""

    def __init__(self, stack, folder, remote, servers):
        self.stack, self.folder, self.servers, self.broker_url = stack, folder, servers, servers["redis"].url
        self.flags, self.count = remote | {"broker_url": self.broker_url, "lease_seconds": LEASE, "threads": 1}, 0
        self.start()

    def _run(self, command):
        self.count += 1
        return self.stack.enter_context(running(command, port=0, data_dir=self.folder / str(self.count), **self.flags))

    def start(self):
        self.processes = [self._run("api"), self._run("worker")]
        self.client = self.stack.enter_context(client_of(self.processes[0]))

    @property
    def worker(self):
        return psutil.Process(self.processes[1].pid)

    def replace_worker(self):
        self.processes[1] = self._run("worker")

    def add_worker(self):
        self._run("worker")

    def lose_messages(self):
        self.servers["redis"].stop()
        assert self.client.get("/readyz").json()["code"] == "broker_unavailable"
        self.servers["redis"].start()
        assert not redis.Redis.from_url(self.broker_url).llen("onnxfit.auto.auto")

    def cut_database(self):
        self.servers["postgres"].stop()
        assert [self.client.get(path).status_code for path in ("/v1/jobs", "/readyz", "/healthz")] == [503, 503, 200]
        assert "onnxfit_database_up 0" in self.client.get("/metrics").text
        time.sleep(LEASE + 1)
        self.servers["postgres"].start()

    def is_writable(self):
        return True


@pytest.fixture(params=["embedded", "deployed"])
def service(request, tmp_path):
    with ExitStack() as stack:
        if request.param == "embedded":
            yield Embedded(stack, tmp_path / "data")
        else:
            remote, *servers = map(request.getfixturevalue, ("remote", "redis_process", "postgres"))
            yield Deployed(stack, tmp_path, remote, dict(zip(("redis", "postgres"), servers, strict=True)))


def signal_all(processes, number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def kill_training(service, job):
    training_process(service.worker).kill()


def kill_worker(service, job, number=signal.SIGKILL):
    family = descendants(service.worker)
    service.worker.send_signal(number)
    until(lambda: all_gone(family))
    service.replace_worker()


def stop_worker(service, job):
    kill_worker(service, job, signal.SIGTERM)


def kill_everything(service, job):
    signal_all([p for top in service.processes for p in (top, *descendants(top))], signal.SIGKILL)
    service.start()


def lose_messages(service, job):
    service.lose_messages()


def cut_database(service, job):
    service.cut_database()


def pause_worker(service, job):
    family = [service.worker, *descendants(service.worker)]

    def pause():
        signal_all(family, signal.SIGSTOP)
        return service.is_writable() or signal_all(family, signal.SIGCONT)  # SQLite has no way to take a lock back

    def records():
        return [service.client.get(f"/v1/jobs/{job['id']}{part}").json() for part in ("", "/events", "/artifacts")]

    until(pause)
    try:
        stale = training_process(family[0])
        service.add_worker()
        until(lambda: get_job(service.client, job)["status"] == "succeeded", 180)
        before = records()
    finally:
        signal_all(family, signal.SIGCONT)
    until(lambda: all_gone([stale]) and len(service.client.get("/v1/workers").json()["data"]) == 2)
    assert records() == before


def test_every_disturbance_ends_in_the_same_weights(service, tmp_path):
    files = save(tmp_path, mlp(), mlp_data(2000))
    reference = train(service.client, CONFIG, **files)
    expected = [artifact(service.client, reference, name) for name in ("model.onnx", "checkpoint")]
    curve = service.client.get(f"/v1/jobs/{reference['id']}/metrics").json()

    restarts = (kill_training, kill_worker, stop_worker, kill_everything, pause_worker)
    for disturb in (*restarts[:-1], lose_messages, cut_database, pause_worker):
        job = submit(service.client, CONFIG, **files).json()
        url = f"/v1/jobs/{job['id']}"
        until(lambda url=url: service.client.get(f"{url}/artifacts").json()["data"])
        waiting = submit(service.client, {"epochs": 1}, **files).json() if disturb is lose_messages else job
        disturb(service, job)
        job = wait(service.client, job, 180)
        assert (job["status"], wait(service.client, waiting, 60)["status"]) == ("succeeded",) * 2, disturb
        assert [artifact(service.client, job, name) for name in ("model.onnx", "checkpoint")] == expected, disturb
        assert service.client.get(f"{url}/metrics").json() == curve, disturb
        log = service.client.get(f"{url}/events").text
        assert (log.count("Succeeded."), log.count("Going on from the checkpoint")) == (1, job["attempt"] - 1), disturb
        assert (job["attempt"] > 1) == (disturb in restarts), disturb

    job = submit(service.client, CONFIG, **files).json()  # there are two workers now
    for _ in range(3):
        dispatch(make_celery(service.broker_url), Job(id=job["id"], queue="onnxfit.auto.auto"))
    assert wait(service.client, job, 180)["attempt"] == 1
    assert service.client.get(f"/v1/jobs/{job['id']}/events").text.count("Started on") == 1
