from typing import Literal

from fastapi import APIRouter, Response
from fastapi.concurrency import run_in_threadpool

from app.service import CurrentService

router = APIRouter(prefix="/v1/example", tags=["service"])


@router.get("/{name}", response_class=Response)
async def download_example(name: Literal["cnn.onnx", "shapes.npz"], service: CurrentService) -> Response:
    """A small untrained CNN with BatchNormalization, and 3,000 pictures of shapes to train it on."""
    with service.store.files.scratch() as folder:
        await service.check("write_example", folder / name)
        content = await run_in_threadpool((folder / name).read_bytes)
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return Response(content, media_type="application/octet-stream", headers=headers)
