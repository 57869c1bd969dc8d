"""What can be read about jobs: lists, curves, logs and artifacts."""

import math
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from sqlalchemy import func, select

from onnxfit.core.errors import NotFound, listing
from onnxfit.core.progress import RESUME_PREFIX
from onnxfit.store import curves
from onnxfit.store.records import Artifact, Event, Job, Json
from onnxfit.store.search import matching
from onnxfit.store.store import Store, require


def list_jobs(
    store: Store, limit: int, cursor: int | None, status: str | None, query: str = "", sweep_id: str | None = None
) -> tuple[Sequence[Job], str | None]:
    conditions = matching(query)
    if status:
        conditions.append(Job.status == status)
    if sweep_id:
        conditions.append(Job.sweep_id == sweep_id)
    return store.page(Job, limit, cursor, *conditions)


def count_jobs(store: Store, query: str = "") -> dict[str, int]:
    """Return the number of jobs by status."""
    counts = select(Job.status, func.count()).where(*matching(query)).group_by(Job.status)
    with store.database.read() as session:
        return {row[0]: row[1] for row in session.execute(counts)}


def longest_queued_since(store: Store) -> datetime | None:
    """Return when the job that has waited longest was submitted."""
    oldest = select(Job.created_at).where(Job.status == "queued").order_by(Job.position).limit(1)
    with store.database.read() as session:
        return session.scalar(oldest)


def points(store: Store, job_id: str, after: int, limit: int, sample: int | None = None) -> Sequence[Json]:
    """Return the job's curve. With `sample`, it is thinned to about that many steps."""
    with store.database.read(snapshot=True) as session:
        progress = require(session, Job, job_id).progress
        if sample and progress["epochs"] and progress["step"] - after > sample:
            return curves.read_steps(session, job_id, _sampled_steps(progress, after, sample))[:limit]
        return curves.read(session, job_id, after, limit)


def _sampled_steps(progress: Json, after: int, sample: int) -> set[int]:
    """Return about `sample` evenly spaced steps, at most as many ends of epochs, and the last step."""
    last = progress["step"]
    per_epoch = progress["steps"] // progress["epochs"]
    stride = math.ceil((last - after) / sample)
    epoch_stride = per_epoch * math.ceil(stride / per_epoch)
    first_end = (after // per_epoch + 1) * per_epoch
    return {*range(after + 1, last, stride), *range(first_end, last + 1, epoch_stride), last}


def events(store: Store, job_id: str, after: int, limit: int) -> Sequence[Json]:
    lines = select(Event.id, Event.at, Event.level, Event.message).where(Event.job_id == job_id, Event.id > after)
    with store.database.read() as session:
        require(session, Job, job_id)
        return [dict(line) for line in session.execute(lines.order_by(Event.id).limit(limit)).mappings()]


def event_before_last(store: Store, job_id: str, count: int) -> int:
    """Return the id after which the job's log has `count` more lines, or 0 if it has no more than that."""
    newest_first = select(Event.id).where(Event.job_id == job_id).order_by(Event.id.desc())
    with store.database.read() as session:
        return session.scalar(newest_first.offset(count).limit(1)) or 0


def artifacts(store: Store, job_id: str, for_resuming: bool = False) -> list[Artifact]:
    with store.database.read() as session:
        require(session, Job, job_id)
        found = session.scalars(select(Artifact).where(Artifact.job_id == job_id))
        wanted = [artifact for artifact in found if artifact.name.startswith(RESUME_PREFIX) == for_resuming]
    return sorted(wanted, key=lambda artifact: artifact.name)


def artifact_file(store: Store, job_id: str, name: str) -> tuple[Artifact, Path]:
    found = {artifact.name: artifact for artifact in artifacts(store, job_id)}
    if name not in found:
        has = f"only {listing(found)}" if found else "no artifacts"
        detail = f"There is no {name!r}: the job is {store.get(Job, job_id).status} and has {has}."
        raise NotFound("artifact_not_found", detail)
    return found[name], store.files.local(found[name].sha256)
