"""Makes a zip while it is sent, so that it needs no room on a disk."""

import io
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from typing import Any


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


def zipped(members: Mapping[str, Iterable[bytes]]) -> Iterator[bytes]:
    """The same members always give the same bytes. They are not compressed, as weights hardly shrink."""
    outbox = _Outbox()
    with zipfile.ZipFile(outbox, "w") as archive:
        for name, chunks in members.items():
            with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as member:
                for chunk in chunks:
                    member.write(chunk)
                    yield outbox.take()
    yield outbox.take()
