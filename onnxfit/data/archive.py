"""The files in a zip or a tar, read in their order. No name from an archive is ever used as a path."""

import re
import stat
import tarfile
import unicodedata
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import IO

from onnxfit.core.errors import Refusal
from onnxfit.core.unicode import valid_text
from onnxfit.core.uploads import DatasetFile
from onnxfit.data.cache import check_count, check_size, converted
from onnxfit.data.damage import damage_refused

_LITTER = ("__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin")
_ENCRYPTED_FLAG = 0x1
_ABSOLUTE_PATH = re.compile(r"[/\\].|[A-Za-z]:[/\\]")


@dataclass(frozen=True)
class Member:
    name: str
    size: int
    open: Callable[[], IO[bytes] | None]
    is_link: bool


def is_litter(name: str) -> bool:
    """Tell whether a file is among those that operating systems and notebooks leave in a folder."""
    return any(part.startswith(".") or part.lower() in _LITTER for part in name.split("/"))


def _open_zip(file: DatasetFile) -> zipfile.ZipFile:
    """macOS and Info-ZIP write names in UTF-8 without saying so. Windows keeps to the format's code page 437."""
    try:
        return zipfile.ZipFile(file.path, metadata_encoding="utf-8")
    except UnicodeDecodeError:
        return zipfile.ZipFile(file.path)


def is_zip(file: DatasetFile) -> bool:
    with file.path.open("rb") as stream:
        return stream.read(4) in (b"PK\x03\x04", b"PK\x05\x06")


@dataclass
class Archive:
    file: DatasetFile
    kind: str

    @cached_property
    def names(self) -> list[str]:
        names: list[str] = converted(self.file, "names", lambda _: [member.name for member in self.members()])[1]
        return names

    def members(self) -> Iterator[Member]:
        """Yield the files, without folders, and refuse the archive as soon as it passes a limit."""
        entries = self._zip_members() if self.kind == "zip" else self._tar_members()
        total_bytes = 0
        seen = set()
        for count, member in enumerate(entries, start=1):
            total_bytes += member.size
            check_count(self.file, count)
            check_size(self.file, total_bytes)
            if member.name in seen:
                raise self._refusal(f"holds {member.name!r} twice")
            if not member.name.endswith("/"):
                seen.add(member.name)
                yield member

    @contextmanager
    def open(self, name: str) -> Iterator[IO[bytes]]:
        members = self.members()  # The archive stays open for as long as this generator lives.
        with self.stream(next(member for member in members if member.name == name)) as stream:
            yield stream

    def stream(self, member: Member) -> IO[bytes]:
        stream = None if member.is_link else member.open()
        if stream is None:
            raise self._refusal(f"holds {member.name!r} as a link. Pack the files themselves, as `tar -h` does")
        return stream

    def read(self, member: Member) -> bytes:
        with damage_refused(self.file), self.stream(member) as stream:
            return stream.read()

    def verify(self) -> None:
        with damage_refused(self.file), zipfile.ZipFile(self.file.path) as archive:
            if damaged := archive.testzip():
                raise zipfile.BadZipFile(f"{damaged!r} fails its checksum")

    def _zip_members(self) -> Iterator[Member]:
        with damage_refused(self.file), _open_zip(self.file) as archive:
            for info in archive.infolist():
                if info.flag_bits & _ENCRYPTED_FLAG:
                    raise self._refusal("needs a password. Pack it again without one")
                is_link = stat.S_ISLNK(info.external_attr >> 16)
                yield Member(self._clean(info.filename), info.file_size, partial(archive.open, info), is_link)

    def _tar_members(self) -> Iterator[Member]:
        with damage_refused(self.file), tarfile.open(self.file.path, encoding="utf-8") as archive:
            while info := archive.next():
                archive.members.clear()  # type: ignore[attr-defined]  # It would keep every header.
                name = self._clean(f"{info.name}/" if info.isdir() else info.name)
                yield Member(name, info.size, partial(archive.extractfile, info), not info.isreg())
            # The library takes a damaged header for the end. Reading on also checks the compression's checksum.
            stream = archive.fileobj
            assert stream is not None
            stream.seek(archive.offset)
            if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise tarfile.ReadError("its last header is missing or damaged")
            stream.read(1 << 20)

    def _clean(self, name: str) -> str:
        """Return a name with composed accents and single forward slashes. A folder's ends with one."""
        parts = unicodedata.normalize("NFC", valid_text(name)).replace("\\", "/").split("/")
        if ".." in parts or _ABSOLUTE_PATH.match(name):
            raise self._refusal(f"holds the path {name!r}, which leads out of the archive")
        path = "/".join(part for part in parts if part not in ("", "."))
        is_folder = parts[-1] in ("", ".")
        return f"{path}/" if is_folder else path

    def _refusal(self, cause: str) -> Refusal:
        return Refusal("invalid_dataset", f"{self.file.filename!r} {cause}.")
