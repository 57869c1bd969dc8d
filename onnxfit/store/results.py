"""What can be read about jobs: lists, curves, logs and artifacts."""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from sqlalchemy import func, select

from onnxfit.core.errors import NotFound, listing
from onnxfit.core.progress import RESUME_PREFIX
from onnxfit.store.records import Artifact, Event, Job, Json, Point
from onnxfit.store.store import Store, require


def list_jobs(store: Store, limit: int, cursor: int | None, status: str | None) -> tuple[Sequence[Job], str | None]:
    return store.page(Job, limit, cursor, *([Job.status == status] if status else []))


def count_jobs(store: Store) -> tuple[dict[str, int], datetime | None]:
    """By status; and when the job that has waited longest was submitted."""
    oldest = select(Job.created_at).where(Job.status == "queued").order_by(Job.position).limit(1)
    with store.database.read() as session:
        counts = session.execute(select(Job.status, func.count()).group_by(Job.status))
        return {row[0]: row[1] for row in counts}, session.scalar(oldest)


def points(store: Store, job_id: str, after: int, limit: int, sample: int | None = None) -> Sequence[Json]:
    """With `sample`, about that many evenly spaced steps, as many epoch ends, and the last step."""
    query = select(Point.figures).where(Point.job_id == job_id, Point.step > after).order_by(Point.step).limit(limit)
    with store.database.read() as session:
        progress = require(session, Job, job_id).progress
        if sample and (last := progress["step"]) - after > sample:
            per_epoch = progress["steps"] // progress["epochs"]
            stride = -(-(last - after) // sample)
            epoch_stride = per_epoch * -(-stride // per_epoch)
            ends = range((after // per_epoch + 1) * per_epoch, last + 1, epoch_stride)
            query = query.where(Point.step.in_({*range(after + 1, last, stride), *ends, last}))
        return session.scalars(query).all()


def events(store: Store, job_id: str, after: int, limit: int, last: int | None = None) -> Sequence[Event]:
    query = select(Event).where(Event.job_id == job_id, Event.id > after)
    with store.database.read() as session:
        require(session, Job, job_id)
        if last:
            return session.scalars(query.order_by(Event.id.desc()).limit(last)).all()[::-1]
        return session.scalars(query.order_by(Event.id).limit(limit)).all()


def artifacts(store: Store, job_id: str, for_resuming: bool = False) -> list[Artifact]:
    with store.database.read() as session:
        require(session, Job, job_id)
        found = session.scalars(select(Artifact).where(Artifact.job_id == job_id))
        return sorted((a for a in found if a.name.startswith(RESUME_PREFIX) == for_resuming), key=lambda a: a.name)


def artifact_file(store: Store, job_id: str, name: str) -> tuple[Artifact, Path]:
    found = {artifact.name: artifact for artifact in artifacts(store, job_id)}
    if name not in found:
        has = f"only {listing(found)}" if found else "no artifacts"
        detail = f"There is no {name!r}: the job is {store.get(Job, job_id).status} and has {has}."
        raise NotFound("artifact_not_found", detail)
    return found[name], store.files.local(found[name].sha256)
