from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool

from app import schemas
from app.receive import MAX_NAME_LENGTH, Part, form_schema, receive
from app.routes.datasets import DATASET, staged_dataset
from app.routes.models import SIDECAR, staged_model
from app.service import CurrentService, Service
from app.views import job_view
from onnxfit.errors import Unavailable
from onnxfit.spec import JobSpec
from onnxfit.store import uploads
from onnxfit.store.tables import Dataset, Json, Model
from onnxfit.training.config import Config, parse_config

router = APIRouter(prefix="/v1", tags=["jobs"])
_REQUIRED = {"model": "An .onnx file, or a zip of one with its weights.", "dataset": DATASET}
_OPTIONAL = {
    "config": "The job's settings as JSON; see the Config schema.",
    "validation": "A second dataset, in place of `validation_split`.",
    "name": "A name for the job.",
    **SIDECAR,
}


@router.post("/train", status_code=202, openapi_extra=form_schema(_REQUIRED, _OPTIONAL, text=["config", "name"]))
async def train(request: Request, response: Response, service: CurrentService) -> schemas.Job:
    """Upload a model and a dataset, and start a job. A request that is refused leaves nothing behind."""
    with service.store.files.scratch() as folder:
        parts = await receive(request, folder, service.settings.max_upload_bytes, list(_REQUIRED), list(_OPTIONAL))
        config = parse_config(parts["config"].json() if "config" in parts else {})
        validation = staged_dataset(parts["validation"], service) if "validation" in parts else None
        spec = JobSpec(staged_model(parts, "model"), staged_dataset(parts["dataset"], service), validation, config)
        reports = await service.check("inspect_all", spec)
        job = await run_in_threadpool(_accept, service, parts, config, reports)
    response.headers["Location"] = f"/v1/jobs/{job.id}"
    return job


def _accept(service: Service, parts: dict[str, Part], config: Config, reports: Json) -> schemas.Job:
    def add_dataset(field: str) -> str:
        return uploads.add_dataset(service.store, parts[field].filename, parts[field].file, reports[field]).id

    name = parts["name"].text()[:MAX_NAME_LENGTH] if "name" in parts else None
    model, sidecar = parts["model"], parts["model_data"].file if "model_data" in parts else None
    model_id = uploads.add_model(service.store, model.filename, model.file, sidecar, reports["model"]).id
    ids = (model_id, add_dataset("dataset"), add_dataset("validation") if "validation" in parts else None)
    try:
        return job_view(service.store, service.submit(name, ids, config, reports["job"]))
    except Unavailable:
        uploads.delete_upload(service.store, Model, model_id)
        for dataset_id in filter(None, ids[1:]):
            uploads.delete_upload(service.store, Dataset, dataset_id)
        raise
