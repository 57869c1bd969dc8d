"""Jobs as their owner changes them. The database is the truth about a job; the broker only delivers its id."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import delete, exists, select
from sqlalchemy.orm import InstrumentedAttribute, Session

from onnxfit.core.errors import Conflict, NotFound, Refusal
from onnxfit.store import curves
from onnxfit.store.outbox import announce
from onnxfit.store.records import (
    UNFINISHED,
    Artifact,
    CurveBlock,
    Dataset,
    Event,
    Job,
    Json,
    Model,
    Point,
    Sweep,
    new_id,
    now,
)
from onnxfit.store.search import search_text
from onnxfit.store.sqlite import Turns
from onnxfit.store.staging import Staged
from onnxfit.store.store import Store, release, require
from onnxfit.store.uploads import NewUpload, UploadIds

_HISTORY = ((Point.step, 200), (Event.id, 400), (CurveBlock.last_step, 8000))
"""The rows of which a job may have millions: the column that orders them, and the bytes that one takes."""
_MOST_BYTES_AT_ONCE = 8 << 20


@dataclass(frozen=True)
class Submission:
    name: str | None
    requested_config: Json
    idempotency_key: str | None = None
    fingerprint: str | None = None
    """Of the request's content, to tell a repeat from another request with the same key."""
    model_filename: str | None = None
    dataset_filename: str | None = None
    """What its owner calls the files, who may have uploaded them under other names before."""


def repeated_job(store: Store, submission: Submission) -> Job | None:
    with store.database.read() as session:
        return _repeated(session, submission)


def _repeated(session: Session, submission: Submission) -> Job | None:
    if submission.idempotency_key is None:
        return None
    job = session.scalar(select(Job).where(Job.idempotency_key == submission.idempotency_key))
    if job and job.fingerprint != submission.fingerprint:
        detail = f"This Idempotency-Key started job {job.id!r} with other files or settings. Use a new key."
        raise Refusal("idempotency_key_reused", detail)
    return job


def add_job(
    store: Store,
    submission: Submission,
    ids: UploadIds,
    preview: Json,
    new: Sequence[NewUpload] = (),
    artifacts: Sequence[Path] = (),
) -> Job:
    """The job, its first `artifacts` and the `new` uploads that came with it are stored together, or not at all."""
    made = {path.name: Staged.of(path) for path in artifacts}
    uploaded = [file for upload in new for file in upload.files]
    with store.keeping([*uploaded, *made.values()]), store.database.write() as session:
        if earlier := _repeated(session, submission):
            return earlier
        session.add_all(upload.record for upload in new)
        return enqueue(session, submission, ids, preview, made)


def enqueue(
    session: Session, submission: Submission, ids: UploadIds, preview: Json, artifacts: Mapping[str, Staged]
) -> Job:
    job = Job(id=new_id("job"), **vars(submission), **preview)
    model_filename, dataset_filename = _filenames(session, ids)
    job.model_filename = submission.model_filename or model_filename
    job.dataset_filename = submission.dataset_filename or dataset_filename
    job.model_id, job.dataset_id, job.validation_dataset_id = ids
    job.queue = queue_name(job.config["engine"], job.config["device"])
    job.search_text = search_text(job)
    session.add(job)
    session.flush()
    session.add_all(Artifact(job_id=job.id, name=name, size=x.size, sha256=x.sha256) for name, x in artifacts.items())
    log(session, job, "Queued.")
    for warning in job.warnings:
        log(session, job, warning["detail"], "warning")
    return job


def _filenames(session: Session, ids: UploadIds) -> tuple[str, str]:
    if ids[2] is not None:
        require(session, Dataset, ids[2])
    return require(session, Model, ids[0]).filename, require(session, Dataset, ids[1]).filename


def queue_name(engine: str, device: str) -> str:
    return f"onnxfit.{engine}.{device}"


def log(session: Session, job: Job, message: str, level: str = "info") -> None:
    session.add(Event(job_id=job.id, level=level, message=message))


def finish(session: Session, job: Job, status: str, error: Json | None = None) -> None:
    job.status = status
    job.error = error
    job.finished_at = now()
    job.lease_until = None
    with suppress(TypeError):  # a job with a damaged record must end too, so that it can be deleted
        job.progress = job.progress | {"eta_seconds": None}
    if error:
        log(session, job, error["detail"], "error")
    else:
        log(session, job, f"{status.title()}.")
    announce(session, job)


def requeue(session: Session, job: Job, reason: str, level: str = "warning") -> None:
    """The next attempt starts from the last checkpoint, so the curve is cut back to it."""
    step = job.checkpoint_step
    job.status = "queued"
    job.attempt += 1
    job.worker_id = None
    job.lease_until = None
    position = {"epoch": _epoch_of(job, step), "step": step, "samples_per_second": None, "eta_seconds": None}
    job.progress = job.progress | position
    if step == 0:
        job.metrics = {}
    curves.cut(session, job.id, step - 1 if _awaits_validation(session, job, step) else step)
    log(session, job, f"{reason} The job is queued again, to go on from step {step:,}.", level)


def _awaits_validation(session: Session, job: Job, step: int) -> bool:
    """Tell whether the job was stopped in the validation after this step.

    The step then comes again with its figures. Whoever asks only for later steps would never see them.
    """
    if not step or step % _steps_per_epoch(job) or not job.data.get("validation_rows"):
        return False
    return not any("val_loss" in point for point in curves.read_steps(session, job.id, {step}))


def _steps_per_epoch(job: Job) -> int:
    """Return 0 for a job that does not train."""
    epochs: int = job.progress["epochs"]
    return job.progress["steps"] // epochs if epochs else 0


def _epoch_of(job: Job, step: int) -> int:
    return math.ceil(step / _steps_per_epoch(job)) if step else 0


def stored_plan(store: Store, job_id: str) -> Json | None:
    with store.database.read() as session:
        return session.scalar(select(Job.plan).where(Job.id == job_id))


def cancel_job(store: Store, job_id: str) -> None:
    """A running job stays so until its worker has saved a checkpoint."""
    with store.database.write(from_reserve=True) as session:
        job = require(session, Job, job_id)
        if job.status in ("succeeded", "failed"):
            raise Conflict("job_finished", f"Job {job_id!r} has {job.status} already, so there is nothing to cancel.")
        request_cancel(session, job)


def request_cancel(session: Session, job: Job) -> None:
    if job.status == "queued":
        finish(session, job, "cancelled")
    job.cancel_requested = True


def resume_job(store: Store, job_id: str, changes: Json) -> Job:
    """`changes` may hold `epochs`, `engine` and `device`."""
    store.database.check_room()
    with store.database.write() as session:
        job = require(session, Job, job_id)
        _check_resumable(session, job, changes.get("epochs"))
        job.requested_config = job.requested_config | changes
        job.config = job.config | changes
        if per_epoch := _steps_per_epoch(job):
            epochs = job.config["epochs"]
            job.progress = job.progress | {"epochs": epochs, "steps": epochs * per_epoch}
        job.queue = queue_name(job.config["engine"], job.config["device"])
        job.error = None
        job.finished_at = None
        job.cancel_requested = False
        job.lost_attempts = 0
        requeue(session, job, "Resumed.", "info")
    return job


def _check_resumable(session: Session, job: Job, epochs: int | None) -> None:
    if job.status in UNFINISHED:
        raise Conflict("job_unfinished", f"Job {job.id!r} is {job.status}, so there is nothing to resume.")
    planned = job.progress["epochs"]
    if job.status == "succeeded" and not (planned and epochs and epochs > planned):
        remedy = f"To train on, send `epochs` above {planned}." if planned else "Only training can go on."
        raise Conflict("job_finished", f"Job {job.id!r} has succeeded. {remedy}")
    reached = _epoch_of(job, job.checkpoint_step)
    if epochs and epochs < reached:
        detail = f"The checkpoint is in epoch {reached}, so `epochs` must be at least that."
        raise Refusal("invalid_config", detail, setting="epochs")
    try:
        _filenames(session, (job.model_id, job.dataset_id, job.validation_dataset_id))
    except NotFound as missing:
        raise Conflict("upload_deleted", f"Job {job.id!r} cannot go on. {missing.detail}") from missing


def delete_job(store: Store, job_id: str) -> None:
    """A long curve or log goes piece by piece, so that other writers get their turn, and a full disk is enough."""
    turns = Turns()
    while True:
        with store.database.write(from_reserve=True) as session:
            job = require(session, Job, job_id)
            if job.status in UNFINISHED:
                raise Conflict("in_use", f"Job {job_id!r} is {job.status}. Cancel it first.")
            budget = min(_MOST_BYTES_AT_ONCE, store.database.free_bytes() / 2)  # what is deleted is logged first
            pieces = ((order, 1 + int(budget / len(_HISTORY) / row_bytes)) for order, row_bytes in _HISTORY)
            if not any(_delete_piece(session, job_id, order, rows) for order, rows in pieces):
                release(session, session.scalars(select(Artifact.sha256).where(Artifact.job_id == job_id)).all())
                session.delete(job)
                _delete_sweep_if_empty(session, job.sweep_id)
                break
        turns.let_others_write()
    store.collect()
    store.database.shrink()


def _delete_sweep_if_empty(session: Session, sweep_id: str | None) -> None:
    if sweep_id and not session.scalar(select(exists().where(Job.sweep_id == sweep_id))):
        session.execute(delete(Sweep).where(Sweep.id == sweep_id))


def _delete_piece(session: Session, job_id: str, order: InstrumentedAttribute[int], rows: int) -> bool:
    """Delete the job's first rows of that column's table, if it has more than so many. Return whether it has."""
    table = order.class_
    mine = table.job_id == job_id
    end = session.scalar(select(order).where(mine).order_by(order).offset(rows).limit(1))
    if end is not None:
        session.execute(delete(table).where(mine, order < end))
    return end is not None
