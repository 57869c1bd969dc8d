from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool

from app import schemas
from app.receive import Part, form_schema, receive
from app.service import CurrentService, Service
from app.views import upload_view, upload_views
from onnxfit.core.uploads import DatasetFile
from onnxfit.store import uploads
from onnxfit.store.records import Dataset
from workers.in_child import checks

router = APIRouter(prefix="/v1/datasets", tags=["datasets"])
DATASET = "A CSV or Parquet table, a zip or tar of images, or arrays in an .npz or safetensors file."
_FORM = form_schema({"file": DATASET}, {})


def staged_dataset(part: Part, service: Service) -> DatasetFile:
    return DatasetFile(part.file.path, part.filename, part.file.cache, part.file.path.parent, service.settings.limits)


@router.post("", status_code=201, response_model=schemas.DatasetReport, openapi_extra=_FORM)
async def upload_dataset(request: Request, response: Response, service: CurrentService) -> Any:
    """Upload a dataset, and get its row count and its arrays, columns or classes."""
    with service.store.files.scratch() as folder:
        part = (await receive(request, folder, service.settings.max_upload_bytes, ["file"]))["file"]
        report = await service.checks.run(request, checks.describe_dataset, staged_dataset(part, service))
        new = uploads.new_dataset(part.filename, part.file, report)
        dataset = await run_in_threadpool(uploads.add_upload, service.store, new)
    response.headers["Location"] = f"/v1/datasets/{dataset.id}"
    return upload_view(dataset)


@router.get("", response_model=schemas.Page[schemas.DatasetReport])
def list_datasets(
    service: CurrentService, limit: schemas.Limit = 50, cursor: schemas.Cursor = None, sha256: schemas.Checksum = None
) -> Any:
    """Newest first."""
    datasets, next_cursor = uploads.list_uploads(service.store, Dataset, limit, cursor, sha256)
    return {"data": upload_views(datasets, schemas.DatasetReport), "next_cursor": next_cursor}


@router.get("/{dataset_id}", response_model=schemas.DatasetReport)
def get_dataset(dataset_id: schemas.PathId, service: CurrentService) -> Any:
    """The dataset's report."""
    return upload_view(service.store.get(Dataset, dataset_id))


@router.delete("/{dataset_id}", status_code=204)
def delete_dataset(dataset_id: schemas.PathId, service: CurrentService) -> None:
    """A 409 while an unfinished job needs it."""
    uploads.delete_upload(service.store, Dataset, dataset_id)
