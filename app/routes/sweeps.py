import hashlib
import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool

from app import schemas
from app.job_form import MAIN_FILES, OTHER_FILES, TEXTS, JobForm
from app.ranking import Ranking, decide_ranking
from app.receive import MAX_NAME_LENGTH, form_schema
from app.service import CurrentService, IdempotencyKey, Service
from app.views import readable
from onnxfit.config.grid import GridPoint, grid_points
from onnxfit.config.spec import JobSpec
from onnxfit.core.errors import Fault, Refusal, TooLarge
from onnxfit.store import sweeps, uploads
from onnxfit.store.jobs import Submission
from onnxfit.store.records import Job, Sweep
from onnxfit.store.store import Store
from workers.in_child import checks
from workers.queue import dispatch
from workers.sweeper import requeue_lost_jobs

router = APIRouter(prefix="/v1/sweeps", tags=["sweeps"])
form_router = APIRouter(prefix="/v1/train", tags=["sweeps"])
_GRID = {"grid": "JSON: the values to try, by config key with dots."}
_FORM = form_schema(MAIN_FILES | _GRID, OTHER_FILES | TEXTS, text=[*_GRID, *TEXTS])


@router.post("", status_code=202)
async def create_sweep(
    request: Request,
    body: schemas.NewSweep,
    response: Response,
    service: CurrentService,
    key: IdempotencyKey = None,
) -> schemas.Sweep:
    """Start a job for each point of a grid. All are checked first, and a refusal of one leaves nothing behind."""
    ids = (body.model_id, body.dataset_id, body.validation_dataset_id)
    points = await run_in_threadpool(grid_points, body.config or {}, body.grid)
    submission = _submission_of(body.name, body.grid, points, key, ids)
    if (sweep := await run_in_threadpool(sweeps.repeated_sweep, service.store, submission)) is None:
        with service.store.files.scratch() as folder:
            limits = service.settings.limits
            spec = await run_in_threadpool(uploads.job_spec, service.store, ids, points[0].config, folder, limits)
            try:
                checked = await _check(request, service, body.name, points, spec, folder)
            except (Refusal, TooLarge, Fault):
                await service.verify(ids)  # a file that was damaged in the store is not the upload's fault
                raise
            sweep = await run_in_threadpool(_submit, service, submission, ids, checked)
    response.headers["Location"] = f"/v1/sweeps/{sweep.id}"
    return await run_in_threadpool(_current_view, service.store, sweep.id)


@form_router.post("/sweep", status_code=202, openapi_extra=_FORM)
async def upload_and_sweep(
    request: Request, response: Response, service: CurrentService, key: IdempotencyKey = None
) -> schemas.Sweep:
    """Upload a model and a dataset, and start a sweep. A request that is refused leaves nothing behind."""
    with service.store.files.scratch() as folder:
        form = await JobForm.receive(request, service, folder, *_GRID)
        name = form.text("name")
        grid = _grid_in(form)
        points = await run_in_threadpool(grid_points, _shared_config_in(form), grid)
        submission = _submission_of(name, grid, points, key, form.checksums)
        if (sweep := await run_in_threadpool(sweeps.repeated_sweep, service.store, submission)) is None:
            spec = await form.spec(points[0].config)
            reports = await service.checks.run(request, checks.describe_uploads, spec, form.sent, None)
            checked = await _check(request, service, name, points, spec, folder)
            checked = [replace(job, submission=form.with_filenames(job.submission)) for job in checked]
            ids, new = form.records(reports)
            sweep = await run_in_threadpool(_submit, service, submission, ids, checked, new)
    response.headers["Location"] = f"/v1/sweeps/{sweep.id}"
    return await run_in_threadpool(_current_view, service.store, sweep.id)


def _grid_in(form: JobForm) -> dict[str, list[Any]]:
    try:
        grid = form.parts["grid"].json() if "grid" in form.parts else {}
    except Refusal:
        grid = None
    if not (isinstance(grid, dict) and all(isinstance(values, list) for values in grid.values())):
        detail = 'The grid must have a list of values for each setting, such as {"optimizer.lr": [0.01, 0.001]}.'
        raise Refusal("invalid_grid", detail)
    return grid


def _shared_config_in(form: JobForm) -> dict[str, Any]:
    if not isinstance(config := form.given_config, dict):
        raise Refusal("invalid_config", 'The config must be an object, such as {"epochs": 5}.')
    return config


def _submission_of(
    name: str | None, grid: dict[str, list[Any]], points: Sequence[GridPoint], key: str | None, files: object
) -> sweeps.SweepSubmission:
    """`files` are the ids or the checksums of what the jobs are made from."""
    given = [point.config.model_dump(mode="json", exclude_unset=True) for point in points]
    fingerprint = hashlib.sha256(json.dumps([name, given, files], sort_keys=True).encode()).hexdigest()
    return sweeps.SweepSubmission(name, grid, key or None, fingerprint)


async def _check(
    request: Request, service: Service, name: str | None, points: Sequence[GridPoint], spec: JobSpec, folder: Path
) -> list[sweeps.CheckedJob]:
    calls = []
    for index, point in enumerate(points):
        (own_folder := folder / f"job{index}").mkdir()
        calls.append((replace(spec, config=point.config), own_folder, None))
    answers = await service.checks.run_each(request, checks.preview, calls)
    checked = []
    for point, answer in zip(points, answers, strict=False):  # there are fewer only after an error
        if isinstance(answer, Exception):
            raise point.blamed(answer) if isinstance(answer, Refusal | Fault) else answer
        submission = Submission(_job_name(name, point), point.config.model_dump(mode="json"))
        checked.append(sweeps.CheckedJob(submission, answer["record"], answer["artifacts"]))
    return checked


def _job_name(sweep_name: str | None, point: GridPoint) -> str:
    """The values tell the jobs apart, so it is the sweep's name that is cut."""
    room = MAX_NAME_LENGTH - len(point.label) - len(": ")
    if not sweep_name or room < 1:
        return point.label[:MAX_NAME_LENGTH]
    return f"{sweep_name[:room]}: {point.label}"


def _submit(
    service: Service,
    submission: sweeps.SweepSubmission,
    ids: uploads.UploadIds,
    checked: Sequence[sweeps.CheckedJob],
    new: Sequence[uploads.NewUpload] = (),
) -> Sweep:
    ranking = decide_ranking([job.preview for job in checked])
    sweep = sweeps.add_sweep(service.store, submission, ids, checked, ranking.model_dump(), new)
    for job in sweeps.jobs_by_sweep(service.store, [sweep.id])[sweep.id]:
        if not dispatch(service.celery, job):  # each further try would wait for the broker too
            break
    return sweep


def _view(sweep: Sweep, jobs: Sequence[Job]) -> schemas.Sweep:
    ranking = Ranking.model_validate(sweep.ranking)
    best = ranking.best(jobs)
    stored = ("id", "name", "grid", "model_id", "dataset_id", "validation_dataset_id", "created_at")
    derived = {
        "status": sweeps.status_of(sweep, jobs),
        "job_ids": [job.id for job in jobs],
        "ranked_job_ids": [job.id for job in ranking.ranked(jobs)],
        "best_job_id": best and best.id,
        "ranked_by": ranking.metric,
        "unranked_reason": ranking.why_not,
        "tie_breaker": ranking.tie_breaker,
        "counts": Counter(job.status for job in jobs),
    }
    return schemas.Sweep.model_validate({name: getattr(sweep, name) for name in stored} | derived)


def _current_view(store: Store, sweep_id: str) -> schemas.Sweep:
    jobs = sweeps.jobs_by_sweep(store, [sweep_id])[sweep_id]  # first, so that a sweep is never seen without any
    return _view(store.get(Sweep, sweep_id), jobs)


@router.get("", response_model=schemas.Page[schemas.Sweep])
def list_sweeps(service: CurrentService, limit: schemas.Limit = 50, cursor: schemas.Cursor = None) -> Any:
    """Newest first."""
    found, next_cursor = service.store.page(Sweep, limit, cursor)
    jobs = sweeps.jobs_by_sweep(service.store, [sweep.id for sweep in found])
    remaining = [sweep for sweep in found if jobs[sweep.id]]
    return {"data": readable(remaining, lambda sweep: _view(sweep, jobs[sweep.id])), "next_cursor": next_cursor}


@router.get("/{sweep_id}")
def get_sweep(sweep_id: schemas.PathId, service: CurrentService) -> schemas.Sweep:
    """Poll this to follow a sweep. `GET /v1/jobs?sweep_id=` gives its jobs."""
    return _current_view(service.store, sweep_id)


@router.post("/{sweep_id}/cancel")
def cancel_sweep(sweep_id: schemas.PathId, service: CurrentService) -> schemas.Sweep:
    """Cancel its unfinished jobs. Those that have ended stay as they are."""
    sweeps.cancel_sweep(service.store, sweep_id)
    # If their workers are gone, nobody else may be left to end them.
    job_ids = {job.id for job in sweeps.jobs_by_sweep(service.store, [sweep_id])[sweep_id]}
    requeue_lost_jobs(service.store, service.celery, lambda job: job.id in job_ids)
    return _current_view(service.store, sweep_id)


@router.delete("/{sweep_id}", status_code=204)
def delete_sweep(sweep_id: schemas.PathId, service: CurrentService) -> None:
    """Remove a finished sweep with all of its jobs."""
    sweeps.delete_sweep(service.store, sweep_id)
