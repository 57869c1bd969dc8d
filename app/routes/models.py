from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse

from app import schemas
from app.receive import Part, form_schema, receive
from app.routes.artifacts import DOWNLOAD
from app.service import CurrentService, Scratch
from app.views import upload_view, upload_views
from app.zipped import zip_response
from onnxfit.core.errors import Fault, Refusal
from onnxfit.core.uploads import ModelFiles
from onnxfit.store import integrity, uploads
from onnxfit.store.records import Json, Model
from workers.in_child import checks

router = APIRouter(prefix="/v1/models", tags=["models"])
MODEL = "An .onnx file, or a zip of its folder."
BESIDE_MODEL = {
    "model_data": "The file that holds the model's weights, if they are outside it.",
    "tokenizer": "A text model's tokenizer.json. It replaces one in the zip or in the model.",
}
_FORM = form_schema({"file": MODEL}, BESIDE_MODEL)


def staged_model(parts: dict[str, Part], field: str) -> ModelFiles:
    sidecar = parts["model_data"].file.path if "model_data" in parts else None
    tokenizer = parts["tokenizer"].file.path if "tokenizer" in parts else None
    path = parts[field].file.path
    return ModelFiles(path, sidecar, parts[field].filename, path.parent, tokenizer)


def new_model(parts: dict[str, Part], field: str, report: Json) -> uploads.NewUpload:
    beside = {role: parts[role] for role in BESIDE_MODEL if role in parts}
    return uploads.new_model({"model": parts[field]} | beside, report)


@router.post("", status_code=201, response_model=schemas.ModelReport, openapi_extra=_FORM)
async def upload_model(request: Request, response: Response, service: CurrentService) -> Any:
    """Upload a model, and get its report."""
    with service.store.files.scratch() as folder:
        parts = await receive(request, folder, service.settings.max_upload_bytes, ["file"], list(BESIDE_MODEL))
        report = await service.checks.run(request, checks.inspect_model, staged_model(parts, "file"))
        model = await run_in_threadpool(uploads.add_upload, service.store, new_model(parts, "file", report))
    response.headers["Location"] = f"/v1/models/{model.id}"
    return upload_view(model)


@router.get("", response_model=schemas.Page[schemas.ModelReport])
def list_models(
    service: CurrentService, limit: schemas.Limit = 50, cursor: schemas.Cursor = None, sha256: schemas.Checksum = None
) -> Any:
    """Newest first."""
    models, next_cursor = uploads.list_uploads(service.store, Model, limit, cursor, sha256)
    return {"data": upload_views(models, schemas.ModelReport), "next_cursor": next_cursor}


@router.get("/{model_id}", response_model=schemas.ModelReport)
def get_model(model_id: schemas.PathId, service: CurrentService) -> Any:
    """The model's report."""
    return upload_view(service.store.get(Model, model_id))


@router.get("/{model_id}/repaired", response_class=FileResponse, responses=DOWNLOAD)
async def get_repaired_model(
    request: Request, model_id: schemas.PathId, service: CurrentService, folder: Scratch
) -> Response:
    """The model with the report's repairs and no training-mode node: one file, or past 2 GiB a zip with its sidecar."""
    await run_in_threadpool(integrity.verify_model, service.store, model_id)
    files = await run_in_threadpool(uploads.model_files, service.store, model_id, folder)
    try:
        written = await service.checks.run(request, checks.write_repaired, files, folder / "repaired.onnx")
    except (Refusal, Fault):
        await run_in_threadpool(service.store.get, Model, model_id)  # a 404 if it was deleted meanwhile
        raise
    if len(written) > 1:
        return zip_response(written, "repaired.zip")
    return FileResponse(folder / "repaired.onnx", media_type="application/octet-stream", filename="repaired.onnx")


@router.delete("/{model_id}", status_code=204)
def delete_model(model_id: schemas.PathId, service: CurrentService) -> None:
    """A 409 while an unfinished job needs it."""
    uploads.delete_upload(service.store, Model, model_id)
