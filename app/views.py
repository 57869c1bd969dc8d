"""Records as the API shows them."""

from collections.abc import Sequence
from typing import Any

from app import schemas
from onnxfit.store import records
from onnxfit.store.attempts import queues_of
from onnxfit.store.store import Store
from onnxfit.store.workers import live_workers

_REMEDIES = {
    "ondevice": "That engine needs the extra `ondevice` or `ondevice-gpu`.",
    "cuda": "Start `onnxfit serve` or `onnxfit worker` with `--device cuda`.",
}


def upload_view(upload: records.Upload) -> dict[str, Any]:
    return upload.report | dict(schemas.Upload.model_validate(upload))


def job_views(store: Store, jobs: Sequence[records.Job]) -> list[schemas.Job]:
    """A queued job that no live worker can take says what it waits for."""
    views = [schemas.Job.model_validate(job) for job in jobs]
    workers = live_workers(store) if any(job.status == "queued" for job in jobs) else []
    served = {queue for worker in workers for queue in queues_of(worker)}
    for job, view in zip(jobs, views, strict=True):
        if job.status == "queued" and job.queue not in served:
            needs = [f"the {key} {job.config[key]!r}" for key in ("engine", "device") if job.config[key] != "auto"]
            wanted = f"a worker with {' and '.join(needs)}" if needs else "a worker"
            remedies = [
                _REMEDIES[choice] for choice in (job.config["engine"], job.config["device"]) if choice in _REMEDIES
            ]
            detail = " ".join([f"The job waits for {wanted}, and none is running.", *remedies])
            view.warnings.append(schemas.Notice(code="no_worker", detail=detail))
    return views


def job_view(store: Store, job: records.Job) -> schemas.Job:
    return job_views(store, [job])[0]
