from typing import Annotated, Any

from fastapi import APIRouter, Query, Response
from fastapi.concurrency import run_in_threadpool

from app import schemas
from app.service import CurrentService
from app.views import job_view, job_views
from onnxfit.store import jobs, uploads
from onnxfit.store.tables import Job
from onnxfit.store.workers import recover_lost_jobs
from onnxfit.training.config import Config

router = APIRouter(prefix="/v1/jobs", tags=["jobs"])
After = Annotated[int, Query(ge=-1, lt=2**63, description="Only what comes after this step or id.")]


@router.post("", status_code=202)
async def create_job(body: schemas.NewJob, response: Response, service: CurrentService) -> schemas.Job:
    """Start a job on files that were uploaded before."""
    ids, config = (body.model_id, body.dataset_id, body.validation_dataset_id), body.config or Config()
    with service.store.files.scratch() as folder:
        spec = await run_in_threadpool(uploads.job_spec, service.store, *ids, config, folder, service.settings.limits)
        preview = await service.check("preview", spec)
    job = await run_in_threadpool(service.submit, body.name, ids, config, preview)
    response.headers["Location"] = f"/v1/jobs/{job.id}"
    return await run_in_threadpool(job_view, service.store, job)


@router.get("", response_model=schemas.Page[schemas.Job])
def list_jobs(
    service: CurrentService,
    limit: schemas.Limit = 50,
    cursor: schemas.Cursor = None,
    status: schemas.Status | None = None,
) -> Any:
    """Newest first."""
    found, next_cursor = jobs.list_jobs(service.store, limit, cursor, status)
    return {"data": job_views(service.store, found), "next_cursor": next_cursor}


@router.get("/{job_id}")
def get_job(job_id: str, service: CurrentService) -> schemas.Job:
    return job_view(service.store, service.store.get(Job, job_id))


@router.delete("/{job_id}", status_code=204)
def delete_job(job_id: str, service: CurrentService) -> None:
    """Remove a finished job with its artifacts."""
    jobs.delete_job(service.store, job_id)


@router.post("/{job_id}/cancel")
def cancel_job(job_id: str, service: CurrentService) -> schemas.Job:
    """A running job stops at its next batch, and keeps a checkpoint."""
    jobs.cancel_job(service.store, job_id)
    recover_lost_jobs(service.store)  # if its worker is gone, nobody else may be left to end it
    return get_job(job_id, service)


@router.get("/{job_id}/metrics", response_model=schemas.Points, response_model_exclude_unset=True)
def get_metrics(
    job_id: str, service: CurrentService, after: After = 0, limit: Annotated[int, Query(ge=1, le=100_000)] = 100_000
) -> Any:
    """The loss and the learning rate of every step."""
    points = jobs.points(service.store, job_id, after, limit + 1)
    return {"data": points[:limit], "has_more": len(points) > limit}


@router.get("/{job_id}/events", response_model=schemas.Items[schemas.Event])
def get_events(job_id: str, service: CurrentService, after: After = 0) -> Any:
    """The job's log."""
    return {"data": jobs.events(service.store, job_id, after)}
