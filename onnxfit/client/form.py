"""A multipart body that streams, knows its length, and gives the same bytes each time that it is sent."""

import errno
import hashlib
import io
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, cast

import httpx

from onnxfit.client.errors import ClientError
from onnxfit.core.zipping import zipped

CHUNK_BYTES = 1 << 20
OnBytes = Callable[[int, int], object]
"""It is called with the bytes so far, and their total."""


@dataclass(frozen=True)
class Part:
    """A file to upload, which need not exist on disk. Each call of `chunks` starts from its beginning."""

    filename: str
    size: int
    chunks: Callable[[], Iterable[bytes]]

    def sha256(self) -> str:
        digest = hashlib.sha256()
        for chunk in self.chunks():
            digest.update(chunk)
        return digest.hexdigest()


def file_part(path: Path) -> Part:
    size = readable_size(path)
    if not size:
        raise ClientError("invalid_file", f"{str(path)!r} is empty.")
    return Part(path.name, size, lambda: read_exactly(path, size))


def zip_part(filename: str, members: Mapping[str, Path]) -> Part:
    sizes = {name: readable_size(path) for name, path in members.items()}

    def chunks() -> Iterator[bytes]:
        return zipped({name: read_exactly(path, sizes[name]) for name, path in members.items()})

    return Part(filename, sum(map(len, chunks())), chunks)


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
    """httpx's multipart encoding of the parts, which reports how far it has been sent."""

    def __init__(self, texts: Mapping[str, str], parts: Mapping[str, Part], on_upload: OnBytes | None) -> None:
        files = {field: (_encodable(part.filename), cast(IO[bytes], _PartFile(part))) for field, part in parts.items()}
        # As files without names, the texts make a multipart body also where there are no others.
        fields = {field: (None, _encodable(text)) for field, text in texts.items()}
        request = httpx.Request("POST", "", files=[*fields.items(), *files.items()])
        self._body = cast(Iterable[bytes], request.stream)
        self._on_upload = on_upload
        self.size = int(request.headers["Content-Length"])
        self.headers = {name: request.headers[name] for name in ("Content-Type", "Content-Length")}

    def __iter__(self) -> Iterator[bytes]:
        sent = 0
        for chunk in _gathered(self._body):
            yield chunk
            sent += len(chunk)
            if self._on_upload:
                self._on_upload(sent, self.size)


class _PartFile(io.RawIOBase):
    """A part as a file for httpx, which seeks to the end for its size, and to the start before each sending."""

    def __init__(self, part: Part) -> None:
        self._part = part
        self._position = 0
        self._chunks: Iterator[bytes] = iter(())
        self._current = io.BytesIO()

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if offset or whence == io.SEEK_CUR:
            raise io.UnsupportedOperation("A part can seek only to its start and its end.")
        at_end = whence == io.SEEK_END
        self._position = self._part.size if at_end else 0
        self._chunks = iter(() if at_end else self._part.chunks())
        self._current = io.BytesIO()
        return self._position

    def read(self, size: int = -1) -> bytes:
        while not (data := self._current.read(size)):
            chunk = next(self._chunks, None)
            if chunk is None:
                break
            self._current = io.BytesIO(chunk)
        self._position += len(data)
        return data


def _encodable(text: str) -> str:
    """A name that is not UTF-8 on disk comes with surrogates, which httpx cannot encode."""
    return text.encode(errors="replace").decode()


def _gathered(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """Join small pieces. A folder of small images would otherwise cost three writes for each."""
    pending = bytearray()
    for piece in pieces:
        pending += piece
        if len(pending) >= CHUNK_BYTES:
            yield bytes(pending)
            pending.clear()
    if pending:
        yield bytes(pending)
