import errno
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Depends, params
from fastapi.responses import FileResponse, StreamingResponse

from app import schemas
from app.service import CurrentService
from app.views import artifact_view
from app.zipped import zip_response
from onnxfit.core.errors import Fault
from onnxfit.store import results

router = APIRouter(prefix="/v1/jobs/{job_id}", tags=["artifacts"])
Name = Annotated[str, params.Path(description="As the list of artifacts gives it.")]
_TRIES = 5
DOWNLOAD: dict[int | str, dict[str, Any]] = {
    200: {"description": "The file.", "content": {"*/*": {}}},
    206: {"description": "The part that `Range` asks for.", "content": {"*/*": {}}},
}
_MEDIA_TYPES = {".csv": "text/csv", ".json": "application/json", ".png": "image/png", ".zip": "application/zip"}


def _link_folder(service: CurrentService) -> Iterator[Path | None]:
    """Yield None on a full disk, since results are saved before they are deleted to make room."""
    with ExitStack() as stack:
        try:
            folder = stack.enter_context(service.store.files.scratch())
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            folder = None
        yield folder


Links = Annotated[Path | None, Depends(_link_folder)]
"""A link in this folder keeps a file until the response is sent."""


@router.get("/artifacts", response_model=schemas.Items[schemas.Artifact])
def list_artifacts(job_id: schemas.PathId, service: CurrentService) -> Any:
    """The files that the job has made so far."""
    return {"data": [artifact_view(artifact) for artifact in results.artifacts(service.store, job_id)]}


@router.head("/artifacts/{name}", include_in_schema=False)
@router.get("/artifacts/{name}", response_class=FileResponse, responses=DOWNLOAD)
def download_artifact(job_id: schemas.PathId, name: Name, service: CurrentService, folder: Links) -> FileResponse:
    """One of the job's files, such as `model.onnx`, `report.json` or `predictions.csv`. Supports `Range`."""
    for _ in range(_TRIES):  # a running job may replace its checkpoint at any moment
        with suppress(FileNotFoundError):
            artifact, path = results.artifact_file(service.store, job_id, name)
            media_type = _MEDIA_TYPES.get(Path(name).suffix, "application/octet-stream")
            headers = {"ETag": f'"{artifact.sha256}"'}
            return FileResponse(_linked(path, folder), media_type=media_type, filename=name, headers=headers)
    raise Fault("file_missing", f"The file of {name!r} is not in the store.")


@router.get("/model.zip", response_class=StreamingResponse, responses={200: DOWNLOAD[200]})
def download_zipped_model(job_id: schemas.PathId, service: CurrentService, folder: Links) -> StreamingResponse:
    """`model.onnx` in a zip, with `model.onnx.data` if the job has that. It can be uploaded as a model."""
    listed = [artifact.name for artifact in results.artifacts(service.store, job_id)]
    names = ["model.onnx", *(name for name in listed if name == "model.onnx.data")]
    try:
        files = {name: _linked(results.artifact_file(service.store, job_id, name)[1], folder) for name in names}
    except FileNotFoundError as error:
        raise Fault("file_missing", "The model's files are not in the store.") from error
    return zip_response(files, "model.zip")


def _linked(path: Path, folder: Path | None) -> Path:
    if folder is None:
        return path
    link = folder / path.name
    try:
        link.hardlink_to(path)
    except FileNotFoundError:
        raise
    except OSError:  # this file system has no links
        return path
    return link
