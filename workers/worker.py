"""A Celery worker that takes one job at a time, and runs each in a child process."""

import logging
import math
import os
import threading
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from celery import signals
from celery.exceptions import SecurityWarning

from onnxfit.engines.installed import installed_runtime
from onnxfit.errors import Problem, Unavailable
from onnxfit.store import workers
from onnxfit.store.attempts import Attempt, AttemptWriter, Superseded, claim
from onnxfit.store.jobs import queued_jobs
from onnxfit.store.store import Store
from onnxfit.store.tables import Job, Worker, new_id
from workers.isolation import Interrupted, run_isolated
from workers.queue import TASK, check_broker, dispatch, make_celery, queue_of, queues_of

logger = logging.getLogger(__name__)
_IDLE_SECONDS = 5


@dataclass(frozen=True)
class WorkerSettings:
    data_dir: Path
    broker_url: str
    device: str = "cpu"
    threads: int = 0


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class JobWorker:
    def __init__(self, settings: WorkerSettings) -> None:
        runtime = installed_runtime()
        self._settings = settings
        self._store = Store(settings.data_dir)
        self._celery = make_celery(settings.broker_url)
        self._stopping, self._stopped = threading.Event(), threading.Event()
        self._idle_since = time.monotonic()
        self._record = Worker(
            id=new_id("worker"),
            engines=runtime.engines,
            runtime=runtime.package,
            runtime_version=runtime.version,
            device="cuda:0" if settings.device == "cuda" else settings.device,
        )

    def run(self, on_ready: Callable[[], None] = lambda: None) -> None:
        """Until SIGTERM or Ctrl-C, which hands a running job back to the queue."""
        self._store.database.migrate()
        check_broker(self._celery)
        run_isolated("workers.checks:check_device", self._record.device)

        def run_job(job_id: str) -> None:
            self._run_job(job_id)

        self._celery.task(name=TASK, shared=False)(run_job)
        signals.worker_ready.connect(lambda **_: on_ready(), weak=False)
        signals.setup_logging.connect(lambda **_: None, weak=False)  # keeps Celery from replacing ours
        signals.worker_shutting_down.connect(lambda **_: self._stopping.set(), weak=False)

        warnings.simplefilter("ignore", SecurityWarning)  # about root; it advises a flag that this command lacks
        workers.beat(self._store, self._record)
        self._resend_queued()
        heartbeat = threading.Thread(target=self._keep_alive, daemon=True)
        heartbeat.start()
        logger.info("Worker ready: %s on %s", " and ".join(self._record.engines), self._record.device)
        try:
            self._celery.Worker(
                hostname=self._record.id,
                queues=queues_of(self._record),
                pool="solo",
                concurrency=1,
                quiet=True,
                without_gossip=True,
                without_mingle=True,
                without_heartbeat=True,
            ).start()
        finally:
            self._stopped.set()
            heartbeat.join()
            workers.retire(self._store, self._record.id)

    def _keep_alive(self) -> None:
        while not self._stopped.wait(workers.HEARTBEAT_SECONDS):
            try:
                workers.beat(self._store, self._record)
                workers.recover_lost_jobs(self._store)
                self._store.files.clear_abandoned()
                if time.monotonic() - self._idle_since > _IDLE_SECONDS:
                    self._resend_queued()
            except Exception:  # the next beat may work, and without one the job is taken away
                logger.exception("The heartbeat failed")

    def _resend_queued(self) -> None:
        """A job that waits while this worker is idle has lost its message."""
        for job in queued_jobs(self._store):
            if queue_of(job) in queues_of(self._record):
                dispatch(self._celery, job)

    def _run_job(self, job_id: str) -> None:
        if self._stopping.is_set() or (job := claim(self._store, job_id, self._record)) is None:
            return
        logger.info("Running %s", job.id)
        self._idle_since = math.inf
        try:
            with suppress(Superseded):
                self._attempt(job)
        finally:
            self._idle_since = time.monotonic()

    def _attempt(self, job: Job) -> None:
        attempt, settings = Attempt(job.id, job.attempt), self._settings
        writer = AttemptWriter(self._store, attempt)
        try:
            with self._store.files.scratch() as scratch:
                arguments = (settings.data_dir, attempt, settings.threads or available_cores(), scratch)
                status = run_isolated("workers.training:run_attempt", *arguments, interrupted=self._stopping.is_set)
        except Interrupted:
            writer.hand_back()
            with suppress(Unavailable):  # an idle worker will send it again
                dispatch(self._celery, job)
        except Problem as problem:
            writer.finish("failed", {"code": problem.code, "detail": problem.detail})
        except OSError as error:
            writer.finish("failed", {"code": "worker_error", "detail": f"The worker could not start the job: {error}"})
        else:
            if status:
                writer.finish(status)
