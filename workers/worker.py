"""A Celery worker that takes one job at a time, and runs each in a child process."""

import logging
import math
import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from typing import Any

from celery import signals
from celery.exceptions import SecurityWarning

from onnxfit.config.job import Config, parse_config
from onnxfit.core.errors import DiskFull, Fault, Problem, Remedy, Unavailable
from onnxfit.runtime.installed import installed_runtime
from onnxfit.store import workers
from onnxfit.store.attempts import Attempt, AttemptWriter, Superseded, claim, queues_of
from onnxfit.store.housekeeping import tidy
from onnxfit.store.records import Job, Worker, new_id
from onnxfit.store.store import Store, StoreSettings
from workers.in_child import checks, training
from workers.isolation import Bounds, Death, Interrupted, run_isolated
from workers.logs import logged_as
from workers.machine import reserve_device
from workers.queue import TASK, check_broker, dispatch, make_celery
from workers.sweeper import TIDY_SECONDS, every, requeue_lost_jobs

logger = logging.getLogger(__name__)
CHECKPOINT_GRACE_SECONDS = 60
_BEATS_A_LEASE = 10


@dataclass(frozen=True)
class WorkerSettings:
    store: StoreSettings
    broker_url: str = field(repr=False)
    device: str
    threads: int
    lease_seconds: float
    job_seconds: float
    job_memory_bytes: float
    heartbeat_file: Path | None = None


class JobWorker:
    def __init__(self, settings: WorkerSettings) -> None:
        runtime = installed_runtime()
        self._settings = settings
        self._lease = timedelta(seconds=settings.lease_seconds)
        self._stopping = threading.Event()
        self._store = Store(settings.store, keep_trying=lambda: not self._stopping.is_set())
        self._celery = make_celery(settings.broker_url)
        self._attempt: Attempt | None = None
        self._unwanted: Attempt | None = None
        self._last_beat_at = -math.inf
        self._steady_since = -math.inf
        device, self._device_lock = reserve_device(settings.device, settings.store.data_dir)
        self._record = Worker(
            id=new_id("worker"),
            engines=runtime.engines,
            runtime=runtime.package,
            runtime_version=runtime.version,
            device=device,
        )

    def run(self, on_ready: Callable[[], None] = lambda: None) -> None:
        """Take jobs until SIGTERM or Ctrl-C, which saves a running job's checkpoint and hands the job back."""
        self._store.database.migrate()
        self._store.files.check()
        check_broker(self._celery)
        run_isolated(checks.check_device, self._record.device)

        def run_job(job_id: str) -> None:
            self._work()

        def ready(**_: object) -> None:
            signal.signal(signal.SIGHUP, on_hangup)  # Celery's own handler would restart the process as it ends
            on_ready()

        ignored = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN  # as it is under nohup
        on_hangup: Any = signal.SIG_IGN if ignored else lambda *_: signal.raise_signal(signal.SIGTERM)
        self._celery.task(name=TASK, shared=False)(run_job)
        signals.worker_ready.connect(ready, weak=False)
        signals.setup_logging.connect(lambda **_: None, weak=False)  # keeps Celery from replacing ours
        signals.worker_shutting_down.connect(lambda **_: self._stopping.set(), weak=False)
        warnings.simplefilter("ignore", SecurityWarning)  # about root; it advises a flag that this command lacks

        with suppress(DiskFull):  # `serve` must start all the same, so that something can be deleted
            self._beat()
            self._sweep()
        logger.info("Worker ready: %s on %s", " and ".join(self._record.engines), self._record.device)
        period = self._settings.lease_seconds / _BEATS_A_LEASE
        try:
            # Three threads, so that a slow broker or bucket never delays the heartbeat.
            with every(period, self._beat), every(period, self._sweep), every(TIDY_SECONDS, lambda: tidy(self._store)):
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
            with suppress(Unavailable, DiskFull):
                workers.retire(self._store, self._record.id)

    def _beat(self) -> None:
        attempt = self._attempt
        if not workers.beat(self._store, self._record, self._lease, attempt):
            self._unwanted = attempt
        if time.monotonic() - self._last_beat_at > self._settings.lease_seconds / 2:
            self._steady_since = time.monotonic()
        self._last_beat_at = time.monotonic()
        if self._settings.heartbeat_file:
            self._settings.heartbeat_file.touch()

    def _is_steady(self) -> bool:
        """Return whether this worker's heartbeats have been arriving for half a lease.

        If it could not reach the database, the other workers could not renew their leases either.
        """
        now = time.monotonic()
        half_a_lease = self._settings.lease_seconds / 2
        is_beating = now - self._last_beat_at < half_a_lease
        return is_beating and now - self._steady_since > half_a_lease

    def _sweep(self) -> None:
        requeue_lost_jobs(self._store, self._celery, lambda job: self._is_steady())
        if self._attempt is None and (job := workers.waiting_for(self._store, self._record)):
            self._store.check_room()  # says in the log why this worker takes no job
            dispatch(self._celery, job)  # it waits while this worker is idle, so its message may be lost

    def _work(self) -> None:
        """Run jobs until none waits. A worker whose disk is full takes none, rather than fail them all."""
        # An outage gets here only while stopping; the lease then returns the job.
        with suppress(Unavailable, DiskFull, OSError):
            while not self._stopping.is_set():
                self._store.check_room()
                job = self._store.patiently(lambda: claim(self._store, self._record, self._lease))
                if job is None:
                    return
                self._attempt = Attempt(job.id, job.attempt)
                try:
                    with logged_as(job_id=job.id), suppress(Superseded):
                        logger.info("Running attempt %d", job.attempt)
                        self._run(job, self._attempt)
                finally:
                    self._attempt = None

    def _run(self, job: Job, attempt: Attempt) -> None:
        settings = self._settings
        writer = AttemptWriter(self._store, attempt)
        bounds = Bounds(
            seconds=settings.job_seconds,
            memory_bytes=settings.job_memory_bytes,
            time_flag="--job-hours",
            memory_flag="--job-memory-gib",
            grace_seconds=CHECKPOINT_GRACE_SECONDS,
        )
        try:
            with self._store.files.scratch() as scratch, _full_disk_named(self._store):
                status = run_isolated(
                    training.run_attempt,
                    settings.store,
                    attempt,
                    settings.threads,
                    scratch,
                    bounds=bounds,
                    interrupted=lambda: self._stopping.is_set() or self._unwanted == attempt,
                )
        except Interrupted:
            writer.hand_back()
            dispatch(self._celery, job)
            status = "handed back"
        except Death as death:
            writer.crashed(_with_remedies(death, job))
            status = f"lost: {death.detail}"
        except Problem as problem:
            writer.finish("failed", _with_remedies(problem, job).describe())
            status = f"failed: {problem.code}"
        except OSError as error:
            logger.exception("The job could not be started")
            writer.crashed(Problem("worker_error", f"The worker could not start the job: {error.strerror}."))
            status = f"lost: {error}"
        else:
            writer.finish(status)
        logger.info("Attempt %d %s", attempt.number, status)


@contextmanager
def _full_disk_named(store: Store) -> Iterator[None]:
    """On a full disk, a mapped file ends its process with SIGBUS, and ONNX Runtime fails in words of its own."""
    try:
        yield
    except Fault:
        with suppress(OSError):
            store.files.check_room()
        raise


def _with_remedies(problem: Problem, job: Job) -> Problem:
    """Tell a job that ran out of memory how to run fewer rows at once."""
    if problem.code != "out_of_memory":
        return problem
    config = parse_config(job.config)
    if text := (job.data or {}).get("text"):
        return _with_text_remedies(problem, config, text["buckets"][-1])
    half = config.rows_a_pass // 2
    if not half:
        return problem.reworded(f"{problem.detail} Use smaller inputs, or freeze more of the model.")
    remedies = []
    if config.micro_batch_size is None:
        remedies.append(Remedy.setting(f"Use batches of {half}", "batch_size", half))
    if config.task == "train" or config.micro_batch_size:
        remedies.append(Remedy.setting(f"Use passes of {half} rows", "micro_batch_size", half))
    detail = f"{problem.detail} A `batch_size` or a `micro_batch_size` of {half} needs less."
    return Problem(problem.code, detail, remedies=remedies, setting="batch_size")


def _with_text_remedies(problem: Problem, config: Config, longest: int) -> Problem:
    """Such a job has split its batches already, where its loss allows that."""
    length, half = max(4, longest // 2), config.rows_a_pass // 2
    remedies = [Remedy.setting(f"Cut texts at {length} tokens", "data.max_length", length)]
    if config.micro_batch_size and half:
        remedies.append(Remedy.setting(f"Use passes of {half} rows", "micro_batch_size", half))
    elif half > 1:  # `contrastive` needs two rows
        remedies.append(Remedy.setting(f"Use batches of {half}", "batch_size", half))
    if config.task == "train" and not config.lora:
        remedies.insert(0, Remedy.setting("Use LoRA", "lora", True))
    detail = f"{problem.detail} Shorter texts, smaller batches and `lora` each need less."
    return Problem(problem.code, detail, remedies=remedies, setting="data.max_length")
