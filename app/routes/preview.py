from fastapi import APIRouter, Request
from fastapi.concurrency import run_in_threadpool

from app import schemas
from app.service import CurrentService
from onnxfit.config.job import Config
from onnxfit.store import uploads
from workers.in_child import checks

router = APIRouter(prefix="/v1/jobs", tags=["jobs"])


class NumberedClasses(schemas.Body):
    count: int
    """The labels are positions among this many classes, from 0."""
    absent: list[int]
    """The first 100 that no row has. It is not looked for in masks."""


class Preview(schemas.Body):
    targets: dict[str, str] = {}
    """The column or array that each output is compared with."""
    class_names: list[str] | None = None
    """In the order of the model's outputs."""
    numbered_classes: NumberedClasses | None = None
    """Only where the classes have no names."""
    warnings: list[schemas.Notice] = []
    """What was guessed about the data."""
    refusal: schemas.Failure | None = None
    """Why the data cannot be read for this job. The other fields are then empty."""


@router.post("/preview")
async def preview_job(request: Request, body: schemas.NewJob, service: CurrentService) -> Preview:
    """Tell how a job would read its dataset. Nothing is stored, and the job may still be refused for another reason."""
    ids = (body.model_id, body.dataset_id, body.validation_dataset_id)
    config = body.config or Config()
    with service.store.files.scratch() as folder:
        spec = await run_in_threadpool(uploads.job_spec, service.store, ids, config, folder, service.settings.limits)
        preview = Preview.model_validate(await service.checks.run(request, checks.describe_reading, spec))
    if preview.refusal:
        await service.verify(ids)  # a file that was damaged in the store is not the upload's fault
    return preview
