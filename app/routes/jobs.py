from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from app import schemas
from app.service import CurrentService, IdempotencyKey, Scratch, submission_of
from app.streaming import streamed_list, whole_list
from app.views import event_view, job_view, job_views, upload_view
from onnxfit.config.job import Config
from onnxfit.core.errors import Fault, Refusal, TooLarge
from onnxfit.core.uploads import ModelFiles
from onnxfit.store import jobs, result_models, results, uploads
from onnxfit.store.records import Job, Json
from onnxfit.store.store import Store
from workers.in_child import checks
from workers.queue import dispatch
from workers.sweeper import requeue_lost_jobs

router = APIRouter(prefix="/v1/jobs", tags=["jobs"])
After = Annotated[int, Query(ge=-1, lt=2**63, description="Only what comes after this step or id.")]
Most = Annotated[int, Query(ge=1, le=100_000, description="The most entries to return.")]
Last = Annotated[int | None, Query(ge=1, le=100_000, description="Only this many of the newest lines.")]
Search = Annotated[
    str, Query(max_length=255, description="Only the jobs that have each word in their name, id or file names.")
]
Sample = Annotated[
    int | None, Query(ge=1, le=5000, description="Only about this many evenly spaced steps, with the ends of epochs.")
]


@router.post("", status_code=202)
async def create_job(
    request: Request, body: schemas.NewJob, response: Response, service: CurrentService, key: IdempotencyKey = None
) -> schemas.Job:
    """Start a job on files that were uploaded before."""
    ids = (body.model_id, body.dataset_id, body.validation_dataset_id)
    config = body.config or Config()
    submission = submission_of(body.name, config, key, ids)
    if (job := await run_in_threadpool(jobs.repeated_job, service.store, submission)) is None:
        with service.store.files.scratch() as folder:
            limits = service.settings.limits
            spec = await run_in_threadpool(uploads.job_spec, service.store, ids, config, folder, limits)
            try:
                preview = await service.checks.run(request, checks.preview, spec, folder)
            except (Refusal, TooLarge, Fault):
                await service.verify(ids)  # a file that was damaged in the store is not the upload's fault
                raise
            job = await run_in_threadpool(service.submit, submission, ids, preview)
    response.headers["Location"] = f"/v1/jobs/{job.id}"
    return await run_in_threadpool(job_view, service.store, job)


@router.get("", response_model=schemas.Page[schemas.Job])
def list_jobs(
    service: CurrentService,
    limit: schemas.Limit = 50,
    cursor: schemas.Cursor = None,
    status: Annotated[schemas.Status | None, Query(description="Only the jobs that have it.")] = None,
    q: Search = "",
    sweep_id: Annotated[str | None, Query(max_length=100, description="Only the jobs of this sweep.")] = None,
) -> Any:
    """Newest first."""
    found, next_cursor = results.list_jobs(service.store, limit, cursor, status, q, sweep_id)
    return {"data": job_views(service.store, found), "next_cursor": next_cursor}


@router.get("/counts")
def count_jobs(service: CurrentService, q: Search = "") -> schemas.Counts:
    """How many jobs have each status."""
    return schemas.Counts(**results.count_jobs(service.store, q))


def _current_view(store: Store, job_id: str) -> schemas.Job:
    return job_view(store, store.get(Job, job_id))


@router.get("/{job_id}")
async def get_job(job_id: schemas.PathId, service: CurrentService) -> schemas.Job:
    """Poll this to follow a job."""
    # As a plain function it would wait for a thread twice: once more for FastAPI to check the answer.
    return await run_in_threadpool(_current_view, service.store, job_id)


@router.delete("/{job_id}", status_code=204)
def delete_job(job_id: schemas.PathId, service: CurrentService) -> None:
    """Remove a finished job with its artifacts."""
    jobs.delete_job(service.store, job_id)


@router.post("/{job_id}/cancel")
def cancel_job(job_id: schemas.PathId, service: CurrentService) -> schemas.Job:
    """A running job stops at its next batch, and keeps a checkpoint."""
    jobs.cancel_job(service.store, job_id)
    # If its worker is gone, nobody else may be left to end it.
    requeue_lost_jobs(service.store, service.celery, lambda job: job.id == job_id)
    return _current_view(service.store, job_id)


@router.post("/{job_id}/resume", status_code=202)
def resume_job(job_id: schemas.PathId, service: CurrentService, body: schemas.Resume | None = None) -> schemas.Job:
    """Go on from the checkpoint of a cancelled or failed job, or of a finished one that is given more epochs."""
    job = jobs.resume_job(service.store, job_id, body.model_dump(exclude_none=True) if body else {})
    dispatch(service.celery, job)
    return job_view(service.store, job)


@router.post("/{job_id}/model", status_code=201, response_model=schemas.ModelReport)
async def keep_model(
    request: Request, job_id: schemas.PathId, response: Response, service: CurrentService, folder: Scratch
) -> Any:
    """Make the job's model.onnx a model for further jobs, with no download. It outlives the job."""
    store = service.store
    files = await run_in_threadpool(result_models.result_files, store, job_id)
    sidecar = files["model_data"].file.path if "model_data" in files else None
    model_files = ModelFiles(files["model"].file.path, sidecar, files["model"].filename, folder)
    try:
        report = await service.checks.run(request, checks.inspect_model, model_files)
    except (Refusal, Fault):
        await run_in_threadpool(store.get, Job, job_id)  # a 404 if it was deleted meanwhile
        raise
    model = await run_in_threadpool(result_models.add_result_model, store, job_id, files, report)
    response.headers["Location"] = f"/v1/models/{model.id}"
    return upload_view(model)


@router.get("/{job_id}/metrics", response_model=schemas.Points)
def get_metrics(
    job_id: schemas.PathId, service: CurrentService, after: After = 0, limit: Most = 100_000, points: Sample = None
) -> Response:
    """The loss and the learning rate of every step."""
    if points:
        return whole_list(results.points(service.store, job_id, after, limit + 1, points), limit)
    return streamed_list(partial(results.points, service.store, job_id), "step", after, limit)


@router.get("/{job_id}/events", response_model=schemas.Events)
def get_events(
    job_id: schemas.PathId, service: CurrentService, after: After = 0, limit: Most = 100_000, last: Last = None
) -> Response:
    """The job's log."""

    def read(after: int, limit: int) -> list[Json]:
        return [event_view(event) for event in results.events(service.store, job_id, after, limit)]

    if last:
        after = max(after, results.event_before_last(service.store, job_id, last))
    return streamed_list(read, "id", after, limit)
