"""Sweeps: ordinary jobs that are stored, cancelled and deleted together."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import select
from sqlalchemy.orm import Session, load_only

from onnxfit.core.errors import Conflict, NotFound, Refusal
from onnxfit.store.jobs import Submission, delete_job, enqueue, request_cancel
from onnxfit.store.records import UNFINISHED, Job, Json, Sweep, new_id
from onnxfit.store.staging import Staged
from onnxfit.store.store import Store, require
from onnxfit.store.uploads import NewUpload, UploadIds


@dataclass(frozen=True)
class SweepSubmission:
    name: str | None
    grid: Json
    idempotency_key: str | None
    fingerprint: str


@dataclass(frozen=True)
class CheckedJob:
    submission: Submission
    preview: Json
    artifacts: Sequence[Path]


def repeated_sweep(store: Store, submission: SweepSubmission) -> Sweep | None:
    with store.database.read() as session:
        return _repeated(session, submission)


def _repeated(session: Session, submission: SweepSubmission) -> Sweep | None:
    if submission.idempotency_key is None:
        return None
    sweep = session.scalar(select(Sweep).where(Sweep.idempotency_key == submission.idempotency_key))
    if sweep and sweep.fingerprint != submission.fingerprint:
        detail = f"This Idempotency-Key started sweep {sweep.id!r} with other files or settings. Use a new key."
        raise Refusal("idempotency_key_reused", detail)
    return sweep


def add_sweep(
    store: Store,
    submission: SweepSubmission,
    ids: UploadIds,
    checked: Sequence[CheckedJob],
    ranking: Json,
    new: Sequence[NewUpload] = (),
) -> Sweep:
    """The sweep, its jobs and the `new` uploads that came with it are stored together, or not at all."""
    made = [{path.name: Staged.of(path) for path in job.artifacts} for job in checked]
    files = [file for upload in new for file in upload.files]
    files += [file for artifacts in made for file in artifacts.values()]
    with store.keeping(files), store.database.write() as session:
        if earlier := _repeated(session, submission):
            return earlier
        session.add_all(upload.record for upload in new)
        sweep = Sweep(id=new_id("sweep"), ranking=ranking, **vars(submission))
        sweep.model_id, sweep.dataset_id, sweep.validation_dataset_id = ids
        session.add(sweep)
        for job, artifacts in zip(checked, made, strict=True):
            enqueue(session, job.submission, ids, job.preview | {"sweep_id": sweep.id}, artifacts)
    return sweep


def jobs_by_sweep(store: Store, sweep_ids: Sequence[str]) -> dict[str | None, list[Job]]:
    """Return the jobs in the grid's order, with only the columns that a sweep shows or needs."""
    columns = load_only(Job.id, Job.sweep_id, Job.status, Job.queue, Job.result, Job.metrics)
    found = defaultdict(list)
    with store.database.read() as session:
        for job in session.scalars(
            select(Job).where(Job.sweep_id.in_(sweep_ids)).order_by(Job.position).options(columns)
        ):
            found[job.sweep_id].append(job)
    return found


def status_of(sweep: Sweep, jobs: Sequence[Job]) -> str:
    """A sweep is there to find one good job, so it succeeds even if others diverge."""
    statuses = {job.status for job in jobs}
    if statuses == {"queued"}:
        return "queued"
    if statuses.intersection(UNFINISHED):
        return "running"
    if sweep.cancel_requested and "cancelled" in statuses:
        return "cancelled"
    return next((status for status in ("succeeded", "failed") if status in statuses), "cancelled")


def _jobs_of(session: Session, sweep: Sweep) -> Sequence[Job]:
    return session.scalars(select(Job).where(Job.sweep_id == sweep.id).order_by(Job.position)).all()


def cancel_sweep(store: Store, sweep_id: str) -> None:
    """It is one transaction, so no worker starts the next job in between."""
    with store.database.write(from_reserve=True) as session:
        sweep = require(session, Sweep, sweep_id)
        jobs = _jobs_of(session, sweep)
        if (status := status_of(sweep, jobs)) in ("succeeded", "failed"):
            raise Conflict("sweep_finished", f"Sweep {sweep_id!r} has {status} already, so there is nothing to cancel.")
        sweep.cancel_requested = True
        for job in jobs:
            if job.status in UNFINISHED:
                request_cancel(session, job)


def delete_sweep(store: Store, sweep_id: str) -> None:
    """The sweep goes with its last job. If this is cut short, it is still there with the rest, to be deleted again."""
    with store.database.read(snapshot=True) as session:
        sweep = require(session, Sweep, sweep_id)
        jobs = _jobs_of(session, sweep)
    if (status := status_of(sweep, jobs)) in UNFINISHED:
        raise Conflict("in_use", f"Sweep {sweep_id!r} is {status}. Cancel it first.")
    for job in jobs:
        with suppress(NotFound):
            delete_job(store, job.id)
