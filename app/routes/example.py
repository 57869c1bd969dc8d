from typing import Annotated, Literal, get_args

from fastapi import APIRouter, Path, Request, Response
from fastapi.concurrency import run_in_threadpool

from app.routes.artifacts import DOWNLOAD
from app.service import CurrentService
from workers.in_child import checks

router = APIRouter(prefix="/v1/example", tags=["service"])
ForImages = Literal["cnn.onnx", "shapes.npz"]
ForText = Literal["classifier.onnx", "tokenizer.json", "messages.csv"]
Name = Annotated[Literal[ForImages, ForText], Path(description="One of an example's files.")]


@router.get("/{name}", response_class=Response, responses={200: DOWNLOAD[200]})
async def download_example(request: Request, name: Name, service: CurrentService) -> Response:
    """A small untrained CNN with 3,000 pictures of shapes; or a text classifier, its tokenizer and 1,200 messages."""
    write = checks.write_text_example if name in get_args(ForText) else checks.write_example
    with service.store.files.scratch() as folder:
        await service.checks.run(request, write, folder / name)
        content = await run_in_threadpool((folder / name).read_bytes)
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return Response(content, media_type="application/octet-stream", headers=headers)
