"""Jobs as a worker sees them. It claims one atomically, and each of its writes checks that the claim still holds."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from sqlalchemy import delete, insert, select
from sqlalchemy.orm import Session

from onnxfit.store.files import Staged
from onnxfit.store.jobs import finish, log
from onnxfit.store.store import Store
from onnxfit.store.tables import Artifact, Job, Json, Point, Worker, now


class Superseded(Exception):
    """The job has gone to a later attempt, so this one may write nothing more."""


@dataclass(frozen=True)
class Attempt:
    job_id: str
    number: int


def claim(store: Store, job_id: str, worker: Worker) -> Job | None:
    """None if the job is not waiting, as when its message is delivered twice."""
    with store.database.write() as session:
        job = session.scalar(select(Job).where(Job.id == job_id, Job.status == "queued"))
        if job is None:
            return None
        job.status, job.started_at, job.worker_id, job.device = "running", now(), worker.id, worker.device
        job.engine = worker.engines[0] if job.config["engine"] == "auto" else job.config["engine"]
        log(
            session,
            job,
            f"Started on {job.device} with the {job.engine} engine ({worker.runtime} {worker.runtime_version}).",
        )
    return job


def requeue(session: Session, job: Job, reason: str) -> None:
    """The next attempt starts from the beginning."""
    if job.cancel_requested:
        finish(session, job, "cancelled")
        return
    job.status, job.attempt, job.worker_id, job.metrics = "queued", job.attempt + 1, None, {}
    job.progress = job.progress | {"epoch": 0, "step": 0, "samples_per_second": None, "eta_seconds": None}
    session.execute(delete(Point).where(Point.job_id == job.id))
    log(session, job, f"{reason} The job is queued again.", "warning")


class AttemptWriter:
    def __init__(self, store: Store, attempt: Attempt) -> None:
        self._store, self._attempt = store, attempt

    @contextmanager
    def _job(self) -> Iterator[tuple[Session, Job]]:
        mine = (Job.id == self._attempt.job_id, Job.attempt == self._attempt.number, Job.status == "running")
        with self._store.database.write() as session:
            job = session.scalar(select(Job).where(*mine))
            if job is None:
                raise Superseded
            yield session, job

    def update(self, points: list[Json], messages: list[str], fields: Json) -> bool:
        """Returns whether the job has been asked to stop."""
        with self._job() as (session, job):
            if points:
                session.execute(insert(Point), [{"job_id": job.id, "step": p["step"], "figures": p} for p in points])
            for message in messages:
                log(session, job, message)
            for name, value in fields.items():
                setattr(job, name, value)
            return job.cancel_requested

    def warn(self, code: str, detail: str) -> None:
        with self._job() as (session, job):
            job.warnings = [*job.warnings, {"code": code, "detail": detail}]
            log(session, job, detail, "warning")

    def save_artifact(self, name: str, file: Staged) -> None:
        with self._job() as (session, job):
            earlier = session.get(Artifact, (job.id, name))
            replaced = earlier.sha256 if earlier else None
            self._store.files.keep(file)
            session.merge(Artifact(job_id=job.id, name=name, size=file.size, sha256=file.sha256))
        self._store.release([replaced])

    def finish(self, status: str, error: Json | None = None) -> None:
        with self._job() as (session, job):
            finish(session, job, status, error)

    def hand_back(self) -> None:
        with self._job() as (session, job):
            requeue(session, job, "Its worker was shut down.")
