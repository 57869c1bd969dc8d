"""A multipart body that streams, knows its length, and gives the same bytes each time that it is sent."""

import errno
import re
import secrets
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from onnxfit.client.errors import ClientError

CHUNK_BYTES = 1 << 20
OnBytes = Callable[[int, int], object]
"""Is told the bytes so far, and their total."""


@dataclass(frozen=True)
class Part:
    filename: str | None
    size: int
    chunks: Callable[[], Iterable[bytes]]


def text_part(text: str) -> Part:
    data = text.encode(errors="replace")
    return Part(None, len(data), lambda: [data])


def file_part(path: Path) -> Part:
    size = readable_size(path)
    if not size:
        raise ClientError("invalid_file", f"{str(path)!r} is empty.")
    return Part(path.name, size, lambda: read_exactly(path, size))


def readable_size(path: Path) -> int:
    status = path.stat()
    if stat.S_ISDIR(status.st_mode):
        raise IsADirectoryError(errno.EISDIR, "This is a folder, and a file is needed", str(path))
    if not stat.S_ISREG(status.st_mode):
        raise ClientError("invalid_file", f"{str(path)!r} is a pipe or a device. Save its content to a file first.")
    path.open("rb").close()
    return status.st_size


def read_exactly(path: Path, size: int) -> Iterator[bytes]:
    with path.open("rb") as file:
        while size and (chunk := file.read(min(size, CHUNK_BYTES))):
            size -= len(chunk)
            yield chunk
        if size or file.read(1):
            raise ClientError("invalid_file", f"{str(path)!r} changed while it was being uploaded.")


class Form:
    def __init__(self, parts: Mapping[str, Part], on_upload: OnBytes | None) -> None:
        boundary = secrets.token_hex(16)
        self._parts = [(_head(boundary, field, part), part) for field, part in parts.items()]
        self._end = f"--{boundary}--\r\n".encode()
        self._on_upload = on_upload
        self.size = sum(len(head) + part.size + 2 for head, part in self._parts) + len(self._end)
        self.headers = {"Content-Type": f"multipart/form-data; boundary={boundary}", "Content-Length": str(self.size)}

    def __iter__(self) -> Iterator[bytes]:
        sent = 0
        for chunk in _gathered(self._pieces()):
            yield chunk
            sent += len(chunk)
            if self._on_upload:
                self._on_upload(sent, self.size)

    def _pieces(self) -> Iterator[bytes]:
        for head, part in self._parts:
            yield head
            yield from part.chunks()
            yield b"\r\n"
        yield self._end


def _head(boundary: str, field: str, part: Part) -> bytes:
    filename = "" if part.filename is None else '; filename="{}"'.format(re.sub(r'[\x00-\x1f"\\]', "_", part.filename))
    return f'--{boundary}\r\nContent-Disposition: form-data; name="{field}"{filename}\r\n\r\n'.encode(errors="replace")


def _gathered(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """A folder of small images would otherwise cost three writes for each."""
    pending = bytearray()
    for piece in pieces:
        pending += piece
        if len(pending) >= CHUNK_BYTES:
            yield bytes(pending)
            pending.clear()
    if pending:
        yield bytes(pending)
