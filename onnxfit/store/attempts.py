"""Jobs as a worker sees them. It claims one atomically, and each of its writes checks that the claim still holds."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeVar

from sqlalchemy import delete, select
from sqlalchemy.orm import Session, load_only

from onnxfit.core.errors import Fault, Problem
from onnxfit.core.sheets import GALLERY_FILES
from onnxfit.store import curves
from onnxfit.store.jobs import finish, log, queue_name, requeue
from onnxfit.store.leases import renew
from onnxfit.store.origins import REPORT, Origin
from onnxfit.store.records import Artifact, Job, Json, Worker, now
from onnxfit.store.run_time import run_seconds
from onnxfit.store.staging import Staged
from onnxfit.store.store import Store, release, require

T = TypeVar("T")
MAX_LOST_ATTEMPTS = 3


class Superseded(Exception):
    """The job has gone to a later attempt, so this one may write nothing more."""


@dataclass(frozen=True)
class Attempt:
    job_id: str
    number: int


def queues_of(worker: Worker) -> list[str]:
    devices = ("auto", worker.device.partition(":")[0])
    return [queue_name(engine, device) for engine in ("auto", *worker.engines) for device in devices]


def next_in_line(session: Session, queues: Collection[str]) -> Job | None:
    waiting = select(Job).where(Job.status == "queued", Job.queue.in_(queues))
    return session.scalar(waiting.order_by(Job.position).limit(1))


def claim(store: Store, worker: Worker, lease: timedelta) -> Job | None:
    """Take the oldest job that waits for such a worker, so that a lost, late or repeated message changes no order."""
    with store.database.write() as session:
        while job := next_in_line(session, queues_of(worker)):
            try:
                _start(session, job, worker)
            except (KeyError, TypeError):  # left in line, it would hold up every job behind it
                finish(session, job, "failed", Fault("internal_error", "The job's record is damaged.").describe())
            else:
                renew(job, store.database.clock(session), lease)
                return job
    return None


def _start(session: Session, job: Job, worker: Worker) -> None:
    job.engine = worker.engines[0] if job.config["engine"] == "auto" else job.config["engine"]
    engine = f" with the {job.engine} engine" if job.progress["epochs"] else ""  # only training uses one
    job.status = "running"
    job.worker_id = worker.id
    job.device = worker.device
    job.started_at = job.started_at or now()
    runtime = f"{worker.runtime} {worker.runtime_version}"
    log(session, job, f"Started on {job.device}{engine} ({runtime}).")


def recover_lost_jobs(store: Store, is_fair: Callable[[Job], bool] = lambda job: True) -> Sequence[Job]:
    """Take back the jobs whose lease has run out. `is_fair` is asked again under the lock, which may take long."""
    with store.database.read() as session:
        if not any(map(is_fair, _lost_jobs(store, session))):
            return []
    with store.database.write(from_reserve=True) as session:
        lost = [require(session, Job, job.id) for job in _lost_jobs(store, session) if is_fair(job)]
        for job in lost:
            _lose(session, job, Problem("worker_lost", "The job's worker stopped answering."))
    return lost


def _lost_jobs(store: Store, session: Session) -> list[Job]:
    leases = load_only(Job.id, Job.renewed_at, Job.lease_until, Job.cancel_requested)
    running = session.scalars(select(Job).where(Job.status == "running").options(leases)).all()
    return store.leases.lost(running, store.database.clock(session))


def _lose(session: Session, job: Job, cause: Problem) -> None:
    job.lost_attempts += 1
    if job.cancel_requested:
        finish(session, job, "cancelled")
    elif job.lost_attempts < MAX_LOST_ATTEMPTS:
        requeue(session, job, cause.detail)
    else:
        finish(session, job, "failed", cause.reworded(f"{MAX_LOST_ATTEMPTS} attempts have failed. {cause}").describe())


def held_job(session: Session, attempt: Attempt) -> Job | None:
    mine = (Job.id == attempt.job_id, Job.attempt == attempt.number, Job.status == "running")
    return session.scalar(select(Job).where(*mine))


class AttemptWriter:
    """Each write may be repeated, as it is when the database went away before it answered."""

    def __init__(self, store: Store, attempt: Attempt) -> None:
        self._store = store
        self._attempt = attempt

    def _write(self, change: Callable[[Session, Job], T], is_last: bool = False) -> T:
        """The last write of an attempt draws on the reserve, or waits for room: else the job would stay `running`."""

        def transaction() -> T:
            with self._store.database.write(from_reserve=is_last) as session:
                if (job := held_job(session, self._attempt)) is None:
                    raise Superseded
                if is_last:
                    job.run_seconds = run_seconds(job, self._store.database.clock(session))
                return change(session, job)

        return self._store.patiently(transaction, wait_for_room=is_last)

    def update(self, points: list[Json], messages: list[str], fields: Json) -> bool:
        """Store the job's news, and return whether it has been asked to stop."""

        def change(session: Session, job: Job) -> bool:
            if points:
                curves.extend(session, job.id, points)
            for message in messages:
                log(session, job, message)
            for name, value in fields.items():
                setattr(job, name, value)
            return job.cancel_requested

        if points:
            self._store.database.check_room()
        return self._write(change)

    def warn(self, code: str, detail: str) -> None:
        def change(session: Session, job: Job) -> None:
            if (warning := {"code": code, "detail": detail}) not in job.warnings:
                job.warnings = [*job.warnings, warning]
                log(session, job, detail, "warning")

        self._write(change)

    def judge(self, warnings: list[Json]) -> None:
        """Store these in place of the warnings about an earlier result."""

        def change(session: Session, job: Job) -> None:
            known = [warning["detail"] for warning in job.warnings]
            for warning in warnings:
                if warning["detail"] not in known:
                    log(session, job, warning["detail"], "warning")
            job.warnings = [*(old for old in job.warnings if old.get("about") != "result"), *warnings]

        self._write(change)

    def save(self, files: Mapping[str, Staged], step: int, origin: Origin | None = None) -> None:
        """Store the files together, in place of earlier ones with their names. The job can go on from `step`."""
        origin = origin or Origin()

        # A gallery shows one result. It goes with that, even if the next one could not be drawn.
        names = [*files, *(GALLERY_FILES if REPORT in files else ())]

        def change(session: Session, job: Job) -> None:
            replaced = delete(Artifact).where(Artifact.job_id == job.id, Artifact.name.in_(names))
            release(session, set(session.scalars(replaced.returning(Artifact.sha256))))
            shared = {"job_id": job.id, "step": origin.step, "metrics": origin.metrics}
            session.add_all(Artifact(name=n, size=f.size, sha256=f.sha256, **shared) for n, f in files.items())
            job.result = origin.result or job.result
            if step > job.checkpoint_step:  # a job that gets further is not what kills its workers
                job.lost_attempts = 0
            job.checkpoint_step = step

        with self._store.keeping(files.values(), needed_here=False):
            self._write(change)

    def finish(self, status: str, error: Json | None = None) -> None:
        self._write(lambda session, job: finish(session, job, status, error), is_last=True)

    def crashed(self, cause: Problem) -> None:
        self._write(lambda session, job: _lose(session, job, cause), is_last=True)

    def hand_back(self) -> None:
        def change(session: Session, job: Job) -> None:
            if job.cancel_requested:
                finish(session, job, "cancelled")
            else:
                requeue(session, job, "Its worker was shut down.")

        self._write(change, is_last=True)
