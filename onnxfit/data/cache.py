"""What is converted from a dataset's file is written once, and memory-mapped from then on."""

import errno
import hashlib
import json
import math
import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import DTypeLike

from onnxfit.core.arrays import Array, Shape
from onnxfit.core.errors import TooLarge
from onnxfit.core.uploads import DatasetFile

_VERSION = 2
"""Raise it when a reader's results change, so that what an earlier release converted is not used."""
_FACTS = "facts.json"


def converted(file: DatasetFile, key: object, convert: Callable[[Path], Any]) -> tuple[Path, Any]:
    """The folder that `convert` filled, and the facts that it returned, as JSON gives them back."""
    folder = file.cache / hashlib.sha256(json.dumps([_VERSION, key]).encode()).hexdigest()[:24]
    if not folder.exists():
        with tempfile.TemporaryDirectory(dir=file.scratch, ignore_cleanup_errors=True) as name:
            (Path(name) / _FACTS).write_text(json.dumps(convert(Path(name))))
            for path in Path(name).iterdir():  # or a power cut could leave them empty under the final name
                with path.open("rb") as written:
                    os.fsync(written.fileno())
            file.cache.mkdir(parents=True, exist_ok=True)
            try:
                Path(name).rename(folder)
            except OSError:
                if not folder.exists():  # otherwise another process was quicker
                    raise
    return folder, json.loads((folder / _FACTS).read_text())


def mapped(path: Path, dtype: DTypeLike, shape: Shape, **layout: Any) -> Array:
    if not math.prod(shape) * np.dtype(dtype).itemsize:
        return np.empty(shape, dtype)
    return np.memmap(path, dtype, "r", shape=shape, **layout)


def check_size(file: DatasetFile, size: int) -> None:
    if size > file.limits.unpacked_bytes:
        limit = f"{file.limits.unpacked_bytes / 2**30:g} GiB"
        raise TooLarge("dataset_too_large", f"{file.filename!r} unpacks to more than {limit} (`--max-unpacked-gib`).")


def check_room(file: DatasetFile, size: int) -> None:
    check_size(file, size)
    if size > shutil.disk_usage(file.scratch).free:
        raise OSError(errno.ENOSPC, "No space left on device")


def check_count(file: DatasetFile, members: int) -> None:
    if members > file.limits.members:
        detail = f"{file.filename!r} holds more than {file.limits.members:,} files (`--max-members`)."
        raise TooLarge("dataset_too_large", detail)


def unpack(file: DatasetFile, stream: IO[bytes], path: Path) -> None:
    with path.open("wb") as target:
        while block := stream.read(1 << 20):
            check_size(file, target.tell() + len(block))
            target.write(block)
