"""Sends files as one zip that is made on the way, so that a browser cannot rename a model's sidecar."""

import io
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from fastapi.responses import StreamingResponse

_CHUNK_BYTES = 2**20


def zip_response(files: Mapping[str, Path], filename: str) -> StreamingResponse:
    headers = {"Content-Disposition": f'attachment; filename="{filename}"'}
    return StreamingResponse(_zipped(files), media_type="application/zip", headers=headers)


class _Outbox(io.RawIOBase):
    """It cannot seek, so `zipfile` never goes back to what has been sent."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []

    def write(self, data: Any) -> int:
        self._pieces.append(bytes(data))
        return len(data)

    def take(self) -> bytes:
        pieces, self._pieces = self._pieces, []
        return b"".join(pieces)


def _zipped(files: Mapping[str, Path]) -> Iterator[bytes]:
    outbox = _Outbox()
    with zipfile.ZipFile(outbox, "w") as archive:  # not compressed: weights hardly shrink
        for name, path in files.items():
            with path.open("rb") as file, archive.open(name, "w", force_zip64=True) as member:
                while chunk := file.read(_CHUNK_BYTES):
                    member.write(chunk)
                    yield outbox.take()
    yield outbox.take()
