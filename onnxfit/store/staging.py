"""Files on their way into the store."""

import hashlib
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Staged:
    """A finished file in the scratch folder."""

    path: Path
    sha256: str
    size: int

    @property
    def cache(self) -> Path:
        return self.path.with_suffix(".cache")

    @classmethod
    def of(cls, path: Path) -> "Staged":
        with path.open("rb") as file:
            os.fsync(file.fileno())
            return cls(path, hashlib.file_digest(file, "sha256").hexdigest(), file.tell())


class Staging:
    """Takes a file in pieces, and hashes it on the way."""

    def __init__(self, path: Path) -> None:
        self.size = 0
        self._path = path
        self._hash = hashlib.sha256()
        self._file = path.open("wb")

    def write(self, data: bytes | memoryview) -> None:
        self._file.write(data)
        self._hash.update(data)
        self.size += len(data)

    def finish(self) -> Staged:
        self._file.flush()
        os.fsync(self._file.fileno())
        self.close()
        return Staged(self._path, self._hash.hexdigest(), self.size)

    def close(self) -> None:
        with suppress(OSError):  # on a full disk, closing repeats the error of the write
            self._file.close()
