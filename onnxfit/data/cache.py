"""What is converted from a dataset's file is written once, and memory-mapped from then on."""

import errno
import hashlib
import json
import math
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import DTypeLike

from onnxfit.core.arrays import Array, Shape
from onnxfit.core.errors import TooLarge
from onnxfit.core.uploads import DatasetFile

_VERSION = 5
"""Raise it when a reader's results change, so that what an earlier release converted is not used."""
_FACTS = "facts.json"


def converted(file: DatasetFile, key: object, convert: Callable[[Path], Any]) -> tuple[Path, Any]:
    """Return the folder that `convert` filled and the facts that it returned. It runs once for each key.

    The key and the facts go through JSON.
    """
    folder = _folder(file, key)
    if not folder.exists():
        with draft_folder(file) as draft:
            keep(file, key, draft, convert(draft))
    return folder, json.loads((folder / _FACTS).read_text())


@contextmanager
def draft_folder(file: DatasetFile) -> Iterator[Path]:
    """Give an empty folder, which is removed afterwards unless `keep` has moved it into the cache."""
    with tempfile.TemporaryDirectory(dir=file.scratch, ignore_cleanup_errors=True) as name:
        yield Path(name)


def keep(file: DatasetFile, key: object, draft: Path, facts: Any) -> None:
    """Move a finished conversion into the cache, atomically."""
    (draft / _FACTS).write_text(json.dumps(facts))
    for path in draft.iterdir():
        with path.open("rb") as written:
            os.fsync(written.fileno())  # A power cut could otherwise leave it empty under its final name.
    file.cache.mkdir(parents=True, exist_ok=True)
    folder = _folder(file, key)
    try:
        draft.rename(folder)
    except OSError:
        if not folder.exists():  # If it exists, another process was quicker.
            raise


def _folder(file: DatasetFile, key: object) -> Path:
    return file.cache / hashlib.sha256(json.dumps([_VERSION, key]).encode()).hexdigest()[:24]


def mapped(path: Path, dtype: DTypeLike, shape: Shape, **layout: Any) -> Array:
    if not math.prod(shape) * np.dtype(dtype).itemsize:
        return np.empty(shape, dtype)  # An empty file cannot be mapped.
    return np.memmap(path, dtype, "r", shape=shape, **layout)


def check_size(file: DatasetFile, size: int) -> None:
    """Refuse a file that unpacks or converts to more bytes than the limit."""
    if size > file.limits.unpacked_bytes:
        limit = f"{file.limits.unpacked_bytes / 2**30:g} GiB"
        raise TooLarge("dataset_too_large", f"{file.filename!r} unpacks to more than this service's limit of {limit}.")


def check_room(file: DatasetFile, size: int) -> None:
    """Check the limit and the disk, before this many bytes are written."""
    check_size(file, size)
    if size > shutil.disk_usage(file.scratch).free:
        raise OSError(errno.ENOSPC, "No space left on device")


def check_count(file: DatasetFile, members: int) -> None:
    if members > file.limits.members:
        detail = f"{file.filename!r} holds more than this service's limit of {file.limits.members:,} files."
        raise TooLarge("dataset_too_large", detail)


def unpack(file: DatasetFile, stream: IO[bytes], path: Path) -> None:
    with path.open("wb") as target:
        while block := stream.read(1 << 20):
            check_size(file, target.tell() + len(block))
            target.write(block)
