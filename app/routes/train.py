from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool

from app import schemas
from app.job_form import MAIN_FILES, OTHER_FILES, TEXTS, JobForm
from app.receive import form_schema
from app.service import CurrentService, IdempotencyKey, submission_of
from app.views import job_view
from onnxfit.config.job import parse_config
from onnxfit.store import jobs
from workers.in_child import checks

router = APIRouter(prefix="/v1", tags=["jobs"])
_FORM = form_schema(MAIN_FILES, OTHER_FILES | TEXTS, text=list(TEXTS))


@router.post("/train", status_code=202, openapi_extra=_FORM)
async def train(
    request: Request, response: Response, service: CurrentService, key: IdempotencyKey = None
) -> schemas.Job:
    """Upload a model and a dataset, and start a job. A request that is refused leaves nothing behind."""
    with service.store.files.scratch() as folder:
        form = await JobForm.receive(request, service, folder)
        config = parse_config(form.given_config)
        submission = form.with_filenames(submission_of(form.text("name"), config, key, form.checksums))
        job = await run_in_threadpool(jobs.repeated_job, service.store, submission)
        if job is None:
            spec = await form.spec(config)
            reports = await service.checks.run(request, checks.inspect_all, spec, folder, form.sent)
            ids, new = form.records(reports)
            job = await run_in_threadpool(service.submit, submission, ids, reports["job"], new)
    response.headers["Location"] = f"/v1/jobs/{job.id}"
    return await run_in_threadpool(job_view, service.store, job)
