"""Files addressed by their content: written to a scratch folder, then renamed into place."""

import fcntl
import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

_GRACE_SECONDS = 10  # a new folder is not locked yet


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
        self._path, self._hash, self.size = path, hashlib.sha256(), 0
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
        self._file.close()


class Files:
    def __init__(self, folder: Path) -> None:
        self._stored, self._scratch, self._cache = folder / "files", folder / "scratch", folder / "cache"
        for path in (self._stored, self._scratch, self._cache):
            path.mkdir(parents=True, exist_ok=True)

    def path(self, sha256: str) -> Path:
        return self._stored / sha256[:2] / sha256

    def cache(self, sha256: str) -> Path:
        """For what is converted from the file. It goes with the file, and may be deleted at any other time."""
        return self._cache / sha256

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A folder on the same disk, removed with whatever was not kept. It is locked for as long as its user lives."""
        with tempfile.TemporaryDirectory(dir=self._scratch, ignore_cleanup_errors=True) as name, _locked(Path(name)):
            yield Path(name)

    def clear_abandoned(self) -> None:
        """Remove what killed processes left."""
        for folder in self._scratch.iterdir():
            with suppress(OSError):  # it is locked, or has just gone
                if time.time() - folder.stat().st_mtime > _GRACE_SECONDS:
                    with _locked(folder):
                        shutil.rmtree(folder)

    def keep(self, file: Staged) -> None:
        self.path(file.sha256).parent.mkdir(exist_ok=True)
        file.path.replace(self.path(file.sha256))
        with suppress(OSError):  # nothing was converted, or the same file is here already
            file.cache.rename(self.cache(file.sha256))

    def remove(self, sha256: str) -> None:
        self.path(sha256).unlink(missing_ok=True)
        shutil.rmtree(self.cache(sha256), ignore_errors=True)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)
