from typing import Any

from fastapi import APIRouter
from fastapi.responses import FileResponse

from app import schemas
from app.service import CurrentService
from onnxfit.store import jobs

router = APIRouter(prefix="/v1/jobs/{job_id}/artifacts", tags=["artifacts"])
_MEDIA_TYPES = {"report.json": "application/json", "ondevice.zip": "application/zip"}


@router.get("", response_model=schemas.Items[schemas.Artifact])
def list_artifacts(job_id: str, service: CurrentService) -> Any:
    return {
        "data": [
            {"name": a.name, "size": a.size, "sha256": a.sha256, "url": f"/v1/jobs/{job_id}/artifacts/{a.name}"}
            for a in jobs.artifacts(service.store, job_id)
        ]
    }


@router.head("/{name}", include_in_schema=False)
@router.get("/{name}", response_class=FileResponse)
def download_artifact(job_id: str, name: str, service: CurrentService) -> FileResponse:
    """`model.onnx`, `checkpoint`, `report.json` or `ondevice.zip`. Supports `Range`."""
    artifact, path = jobs.artifact_file(service.store, job_id, name)
    media_type = _MEDIA_TYPES.get(name, "application/octet-stream")
    return FileResponse(path, media_type=media_type, filename=name, headers={"ETag": f'"{artifact.sha256}"'})
