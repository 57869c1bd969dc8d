from typing import Annotated, Literal

from fastapi import APIRouter, Path, Request, Response
from fastapi.concurrency import run_in_threadpool

from app.routes.artifacts import DOWNLOAD
from app.service import CurrentService
from workers.in_child import checks

router = APIRouter(prefix="/v1/example", tags=["service"])
Name = Annotated[Literal["cnn.onnx", "shapes.npz"], Path(description="The model or the dataset.")]


@router.get("/{name}", response_class=Response, responses={200: DOWNLOAD[200]})
async def download_example(request: Request, name: Name, service: CurrentService) -> Response:
    """A small untrained CNN with BatchNormalization, and 3,000 pictures of shapes to train it on."""
    with service.store.files.scratch() as folder:
        await service.checks.run(request, checks.write_example, folder / name)
        content = await run_in_threadpool((folder / name).read_bytes)
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return Response(content, media_type="application/octet-stream", headers=headers)
