"""Sends files as one zip that is made on the way, so that a browser cannot rename a model's sidecar."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from fastapi.responses import StreamingResponse

from onnxfit.core.zipping import zipped

_CHUNK_BYTES = 2**20


def zip_response(files: Mapping[str, Path], filename: str) -> StreamingResponse:
    headers = {"Content-Disposition": f'attachment; filename="{filename}"'}
    content = zipped({name: _chunks(path) for name, path in files.items()})
    return StreamingResponse(content, media_type="application/zip", headers=headers)


def _chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            yield chunk
