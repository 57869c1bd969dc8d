"""Files addressed by their content, in the data folder or in a bucket; and this machine's scratch space and cache."""

import errno
import fcntl
import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from onnxfit.core.errors import DiskFull
from onnxfit.store.bucket import Bucket
from onnxfit.store.staging import Staged

_GRACE_SECONDS = 10  # a new folder is not locked yet
_COPY = "file"
_LEAST_ROOM_BYTES = 1 << 20
_PROBE_BYTES = 1 << 16


class Files:
    def __init__(self, folder: Path, url: str | None) -> None:
        self._bucket = Bucket(url) if url else None
        self._stored = folder / "files"
        self._scratch = folder / "scratch"
        self._cache = folder / "cache"
        for path in (self._stored, self._scratch, self._cache):
            path.mkdir(parents=True, exist_ok=True)

    def _place(self, sha256: str) -> Path:
        return self.cache(sha256) / _COPY if self._bucket else self._stored / sha256[:2] / sha256

    def local(self, sha256: str) -> Path:
        """Return the file's path on this machine, and fetch it if need be. Raise `FileNotFoundError` if it is gone."""
        path = self._place(sha256)
        if self._bucket and not path.exists():
            with self.scratch() as folder:
                self._bucket.get(sha256, folder / _COPY)
                _move(folder / _COPY, path)
        with suppress(FileNotFoundError):
            os.utime(self.cache(sha256))
        return path.resolve(strict=True)

    def verify(self, sha256: str) -> bool:
        """Return whether this machine's file still has its checksum.

        If not, its cache is dropped: what was converted from it, and the copy of a bucket's file.
        """
        with self.local(sha256).open("rb") as file:
            is_intact = hashlib.file_digest(file, "sha256").hexdigest() == sha256
        if not is_intact:
            self.forget(sha256)
        return is_intact

    def cache(self, sha256: str) -> Path:
        """Return the folder for what is converted from the file. It may be deleted at any time."""
        return self._cache / sha256

    def cached(self) -> dict[str, float]:
        """Return, for each file with a cache, the seconds since it was last used."""
        ages = {}
        for folder in self._cache.iterdir():
            with suppress(FileNotFoundError):
                ages[folder.name] = time.time() - folder.stat().st_mtime
        return ages

    def forget(self, sha256: str) -> None:
        shutil.rmtree(self.cache(sha256), ignore_errors=True)

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """Yield a temporary folder on the store's disk. It is locked while in use, so that no process clears it."""
        self._scratch.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self._scratch, ignore_cleanup_errors=True) as name, _locked(Path(name)):
            yield Path(name)

    def clear_abandoned(self) -> None:
        """Remove what killed processes left."""
        for folder in self._scratch.iterdir():
            with suppress(OSError):  # it is locked, or has just gone
                if time.time() - folder.stat().st_mtime > _GRACE_SECONDS:
                    with _locked(folder):
                        shutil.rmtree(folder)

    def check_room(self) -> None:
        """Raise `DiskFull`, or else the `OSError` for which nothing can be written."""
        try:
            with self.scratch() as folder:
                (folder / "probe").write_bytes(bytes(_PROBE_BYTES))  # a quota does not show in the free space
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise DiskFull from error
            raise
        if self.free_bytes() < _LEAST_ROOM_BYTES:
            raise DiskFull

    def free_bytes(self) -> int:
        return shutil.disk_usage(self._scratch).free

    def keep(self, file: Staged, needed_here: bool) -> None:
        if self._bucket:
            self._bucket.put(file.sha256, file.path)
        with suppress(OSError):  # nothing was converted, or the same file is here already
            file.cache.rename(self.cache(file.sha256))
        if needed_here or not self._bucket:
            _move(file.path, self._place(file.sha256))

    def remove(self, sha256: str) -> None:
        if self._bucket:
            self._bucket.remove(sha256)
        self._place(sha256).unlink(missing_ok=True)

    def check(self) -> None:
        if self._bucket:
            self._bucket.check()


def _move(source: Path, target: Path) -> None:
    """Move the file and flush its new folder to disk, since a record is about to name the target."""
    target.parent.mkdir(exist_ok=True)
    source.replace(target)
    descriptor = os.open(target.parent, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)
