"""Jobs as their owner sees them. The database is the truth about a job; the broker only delivers its id."""

from collections.abc import Sequence
from pathlib import Path

from sqlalchemy import select
from sqlalchemy.orm import Session

from onnxfit.errors import Conflict, NotFound, listing
from onnxfit.store.store import Store, require
from onnxfit.store.tables import UNFINISHED, Artifact, Dataset, Event, Job, Json, Model, Point, new_id, now


def add_job(
    store: Store, name: str | None, uploads: tuple[str, str, str | None], requested_config: Json, preview: Json
) -> Job:
    """`uploads` are the ids of the model, the dataset and the validation data."""
    model_id, dataset_id, validation_id = uploads
    job = Job(id=new_id("job"), name=name, requested_config=requested_config, **preview)
    job.model_id, job.dataset_id, job.validation_dataset_id = uploads
    with store.database.write() as session:
        require(session, Model, model_id)
        for upload_id in filter(None, (dataset_id, validation_id)):
            require(session, Dataset, upload_id)
        session.add(job)
        session.flush()
        log(session, job, "Queued.")
        for warning in job.warnings:
            log(session, job, warning["detail"], "warning")
    return job


def log(session: Session, job: Job, message: str, level: str = "info") -> None:
    session.add(Event(job_id=job.id, level=level, message=message))


def finish(session: Session, job: Job, status: str, error: Json | None = None) -> None:
    job.status, job.error, job.finished_at = status, error, now()
    job.progress = job.progress | {"eta_seconds": None}
    log(session, job, error["detail"] if error else f"{status.title()}.", "error" if error else "info")


def cancel_job(store: Store, job_id: str) -> None:
    """A running job stays so until its worker has saved a checkpoint."""
    with store.database.write() as session:
        job = require(session, Job, job_id)
        if job.status == "queued":
            finish(session, job, "cancelled")
        elif job.status not in ("running", "cancelled"):
            raise Conflict("job_finished", f"Job {job_id!r} has {job.status} already, so there is nothing to cancel.")
        job.cancel_requested = True


def delete_job(store: Store, job_id: str) -> None:
    with store.database.write() as session:
        job = require(session, Job, job_id)
        if job.status in UNFINISHED:
            raise Conflict("in_use", f"Job {job_id!r} is {job.status}. Cancel it first.")
        hashes = session.scalars(select(Artifact.sha256).where(Artifact.job_id == job_id)).all()
        session.delete(job)
    store.release(hashes)


def list_jobs(store: Store, limit: int, cursor: int | None, status: str | None) -> tuple[Sequence[Job], str | None]:
    return store.page(Job, limit, cursor, *([Job.status == status] if status else []))


def queued_jobs(store: Store) -> Sequence[Job]:
    with store.database.read() as session:
        return session.scalars(select(Job).where(Job.status == "queued").order_by(Job.position)).all()


def points(store: Store, job_id: str, after: int, limit: int) -> Sequence[Json]:
    query = select(Point.figures).where(Point.job_id == job_id, Point.step > after).order_by(Point.step).limit(limit)
    with store.database.read() as session:
        require(session, Job, job_id)
        return session.scalars(query).all()


def events(store: Store, job_id: str, after: int) -> Sequence[Event]:
    with store.database.read() as session:
        require(session, Job, job_id)
        return session.scalars(select(Event).where(Event.job_id == job_id, Event.id > after).order_by(Event.id)).all()


def artifacts(store: Store, job_id: str) -> Sequence[Artifact]:
    with store.database.read() as session:
        require(session, Job, job_id)
        return session.scalars(select(Artifact).where(Artifact.job_id == job_id).order_by(Artifact.name)).all()


def artifact_file(store: Store, job_id: str, name: str) -> tuple[Artifact, Path]:
    found = {artifact.name: artifact for artifact in artifacts(store, job_id)}
    if name not in found:
        has = f"only {listing(found)}" if found else "no artifacts"
        raise NotFound(
            "artifact_not_found", f"There is no {name!r}: the job is {store.get(Job, job_id).status} and has {has}."
        )
    return found[name], store.files.path(found[name].sha256)
