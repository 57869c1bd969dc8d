from pathlib import Path

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool

from app import schemas
from app.receive import MAX_NAME_LENGTH, Part, form_schema, receive
from app.routes.datasets import DATASET, staged_dataset
from app.routes.models import BESIDE_MODEL, MODEL, new_model, staged_model
from app.service import CurrentService, IdempotencyKey, Service, submission_of
from app.views import job_view
from onnxfit.config.job import Config, parse_config
from onnxfit.config.spec import JobSpec
from onnxfit.store import jobs, uploads
from onnxfit.store.records import Job
from workers.in_child import checks

router = APIRouter(prefix="/v1", tags=["jobs"])
_REQUIRED = {"model": MODEL, "dataset": DATASET}
_OPTIONAL = {
    "config": "The job's settings as JSON; see the Config schema.",
    "validation": "A second dataset, in place of `validation_split`.",
    "name": "A name for the job.",
    **BESIDE_MODEL,
}


@router.post("/train", status_code=202, openapi_extra=form_schema(_REQUIRED, _OPTIONAL, text=["config", "name"]))
async def train(
    request: Request, response: Response, service: CurrentService, key: IdempotencyKey = None
) -> schemas.Job:
    """Upload a model and a dataset, and start a job. A request that is refused leaves nothing behind."""
    with service.store.files.scratch() as folder:
        parts = await receive(request, folder, service.settings.max_upload_bytes, list(_REQUIRED), list(_OPTIONAL))
        config = parse_config(parts.pop("config").json() if "config" in parts else {})
        name = parts.pop("name").text()[:MAX_NAME_LENGTH] if "name" in parts else None
        submission = submission_of(name, config, key, {field: part.file.sha256 for field, part in parts.items()})
        job = await run_in_threadpool(jobs.repeated_job, service.store, submission)
        if job is None:
            job = await _accept(request, service, submission, parts, config, folder)
    response.headers["Location"] = f"/v1/jobs/{job.id}"
    return await run_in_threadpool(job_view, service.store, job)


async def _accept(
    request: Request,
    service: Service,
    submission: jobs.Submission,
    parts: dict[str, Part],
    config: Config,
    folder: Path,
) -> Job:
    validation = staged_dataset(parts["validation"], service) if "validation" in parts else None
    spec = JobSpec(staged_model(parts, "model"), staged_dataset(parts["dataset"], service), validation, config)
    reports = await service.checks.run(request, checks.inspect_all, spec, folder)
    new = [new_model(parts, "model", reports["model"])]
    for field in ("dataset", "validation"):
        if field in parts:
            new.append(uploads.new_dataset(parts[field].filename, parts[field].file, reports[field]))
    ids = (new[0].record.id, new[1].record.id, new[2].record.id if validation else None)
    return await run_in_threadpool(service.submit, submission, ids, reports["job"], new)
