"""Disk space that is set aside for SQLite, which needs room even to start or to delete."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from onnxfit.core.errors import DiskFull

_MOST_BYTES = 8 << 20
_MOST_OF_A_DISK = 1 / 8
_PORTIONS = 4


class Reserve:
    """A file that is cut short when the disk is full. Nothing new is stored until it is whole again."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._whole_bytes = min(_MOST_BYTES, int(shutil.disk_usage(path.parent).total * _MOST_OF_A_DISK))
        self._portion_bytes = self._whole_bytes // _PORTIONS

    def free_bytes(self) -> int:
        return shutil.disk_usage(self._path.parent).free

    def held_bytes(self) -> int:
        try:
            return self._path.stat().st_size
        except FileNotFoundError:
            return 0

    def is_needed(self) -> bool:
        return self.free_bytes() < self._portion_bytes

    def draw(self, wanted_bytes: int = 0) -> None:
        """Give up as much as it takes for the disk to have room for one transaction, or for `wanted_bytes`."""
        shortfall = max(wanted_bytes, self._portion_bytes) - self.free_bytes()
        if shortfall > 0:
            with suppress(FileNotFoundError):
                os.truncate(self._path, max(0, self.held_bytes() - shortfall))

    def fits(self) -> bool:
        """Return whether the disk has room for the whole reserve, and for a transaction beside it."""
        missing = max(0, self._whole_bytes - self.held_bytes())
        return self.free_bytes() >= missing + self._portion_bytes

    def refill(self) -> None:
        """Make the reserve whole, or raise `DiskFull`."""
        if not self.fits():
            raise DiskFull
        held = self.held_bytes()
        if missing := max(0, self._whole_bytes - held):
            descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o644)
            try:
                os.pwrite(descriptor, os.urandom(missing), held)  # a file system may store zeros in no space
            except OSError as error:  # a quota does not show in the free space
                raise DiskFull from error
            finally:
                os.close(descriptor)
