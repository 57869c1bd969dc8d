"""Records as the API shows them."""

import logging
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from app import schemas
from onnxfit.core.server_paths import without_paths
from onnxfit.store import records
from onnxfit.store.attempts import queues_of
from onnxfit.store.line import queue_positions
from onnxfit.store.run_time import run_seconds
from onnxfit.store.store import Store
from onnxfit.store.workers import live_workers

Record = TypeVar("Record", bound=records.Listed)
View = TypeVar("View", bound=BaseModel)
_NO_ROOM = "The job waits for room on the service's disk. Delete jobs or uploads."
_REMEDIES = {
    "ondevice": "That engine needs a worker with ONNX Runtime's training package.",
    "cuda": "The service's operator can start one on a GPU.",
}


def upload_view(upload: records.Upload) -> dict[str, Any]:
    view = upload.report | dict(schemas.Upload.model_validate(upload))
    if isinstance(upload, records.Model) and "files" not in view:
        view["files"] = _files_of_earlier_model(upload)
    return view


def _files_of_earlier_model(model: records.Model) -> list[schemas.ModelFile]:
    """Earlier releases kept only the checksums of the files beside a model."""
    files = [schemas.ModelFile(role="model", filename=model.filename, size=model.size, sha256=model.sha256)]
    if model.sidecar_sha256:
        files.append(schemas.ModelFile(role="model_data", filename=None, size=None, sha256=model.sidecar_sha256))
    if model.tokenizer_sha256:
        files.append(schemas.ModelFile(role="tokenizer", filename=None, size=None, sha256=model.tokenizer_sha256))
    return files


def artifact_view(artifact: records.Artifact) -> schemas.Artifact:
    return schemas.Artifact(
        name=artifact.name,
        size=artifact.size,
        sha256=artifact.sha256,
        url=f"/v1/jobs/{artifact.job_id}/artifacts/{artifact.name}",
        step=artifact.step,
        metrics=artifact.metrics,
    )


def upload_views(uploads: Sequence[records.Upload], report: type[View]) -> list[View]:
    return readable(uploads, lambda upload: report.model_validate(upload_view(upload)))


def job_view(store: Store, job: records.Job) -> schemas.Job:
    view = _plain_job_view(job)
    _explain_waits(store, [job], [view])
    return view


def job_views(store: Store, jobs: Sequence[records.Job]) -> list[schemas.Job]:
    views = readable(jobs, _plain_job_view)
    _explain_waits(store, jobs, views)
    return views


def event_view(event: records.Json) -> records.Json:
    return event | {"message": without_paths(event["message"])}


def readable(listed: Sequence[Record], view: Callable[[Record], View]) -> list[View]:
    """Leave out a record that cannot be shown, so that it does not hide all the others."""
    views = []
    for record in listed:
        try:
            views.append(view(record))
        except (ValidationError, TypeError) as error:
            logging.getLogger(__name__).error("The damaged %s %s is not listed: %s", record.noun, record.id, error)
    return views


def _plain_job_view(job: records.Job) -> schemas.Job:
    view = schemas.Job.model_validate(job)
    seconds = run_seconds(job, records.now())
    view.run_seconds = seconds and round(seconds, 3)
    for message in [*view.warnings, view.error]:
        if message:
            message.detail = without_paths(message.detail)
    return view


def _explain_waits(store: Store, jobs: Sequence[records.Job], views: Sequence[schemas.Job]) -> None:
    """Give each queued job its place in line. One that cannot start also says what it waits for."""
    queued = {job.id: job for job in jobs if job.status == "queued"}
    if not queued:
        return
    served = [queues_of(worker) for worker in live_workers(store)]
    places = queue_positions(store, list(queued.values()), served)
    is_full = store.database.is_full()
    for view in views:
        if job := queued.get(view.id):
            view.queue_position = places[job.id]
            if is_full:  # first, since it can also silence the workers' heartbeats
                view.warnings.append(schemas.Notice(code="disk_full", detail=_NO_ROOM))
            elif not any(job.queue in queues for queues in served):
                view.warnings.append(_no_worker(view.config))


def _no_worker(config: records.Json) -> schemas.Notice:
    choices = {key: config.get(key, "auto") for key in ("engine", "device")}
    needs = [f"the {key} {choice!r}" for key, choice in choices.items() if choice != "auto"]
    wanted = f"a worker with {' and '.join(needs)}" if needs else "a worker"
    remedies = [_REMEDIES[choice] for choice in choices.values() if choice in _REMEDIES]
    detail = " ".join([f"The job waits for {wanted}, and none is running.", *remedies])
    return schemas.Notice(code="no_worker", detail=detail)
