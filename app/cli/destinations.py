"""Decides before any work is done whether its result can be saved, and never over one of its inputs."""

import errno
import itertools
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from app.cli.failures import UsageError
from onnxfit.client.downloads import refuse_to_replace
from onnxfit.client.repaired import sidecar_for

_SURELY_ONE_FILE_BYTES = 2_000_000_000


def repaired_files(output: Path, inputs: Sequence[Path]) -> list[Path]:
    """Return the files that repairing a model may save."""
    may_need_sidecar = sum(path.stat().st_size for path in inputs) > _SURELY_ONE_FILE_BYTES
    return [output, sidecar_for(output)] if may_need_sidecar else [output]


def unused_name(stem: str, suffix: str = "") -> Path:
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    return next(Path(name + suffix) for name in names if not os.path.lexists(name + suffix))


def check_folder(folder: Path) -> None:
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not nearest.is_dir():
        raise NotADirectoryError(errno.ENOTDIR, "This is a file, and a folder is needed", str(nearest))
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise PermissionError(errno.EACCES, "Cannot write to the folder", str(nearest))


def check_destinations(destinations: Iterable[Path], inputs: Sequence[Path], force: bool) -> None:
    destinations = list(destinations)
    for destination in destinations:
        check_folder(destination.parent)
        if destination.is_dir():
            raise IsADirectoryError(errno.EISDIR, "A folder is in the way", str(destination))
        if destination.exists() and any(destination.samefile(path) for path in inputs):
            detail = f"The result would replace its own input, {str(destination)!r}. Choose another --output."
            raise UsageError("file_exists", detail)
    if not force:
        for destination in destinations:
            refuse_to_replace(destination)
