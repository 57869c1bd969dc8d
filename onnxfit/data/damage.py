"""Tells what is the dataset's fault from what is ours."""

import errno
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

from onnxfit.core.errors import Problem, Refusal, TooLarge, one_line
from onnxfit.core.uploads import DatasetFile

_OUR_PACKAGE = __name__.partition(".")[0]


def is_damage(error: Exception) -> bool:
    """Tell whether an error that came up while a library parsed a file means that the file is damaged.

    Parsers fail on bad bytes with errors of nearly every type, so the type alone does not tell.
    """
    if isinstance(error, pa.ArrowException):  # This includes the failure to allocate a forged size.
        return True
    if isinstance(error, Problem | MemoryError):
        return False
    if isinstance(error, OSError):
        return error.errno in (None, errno.EINVAL)  # A forged offset makes a seek fail with EINVAL.
    is_typical_of_bugs = isinstance(error, TypeError | LookupError | AttributeError | NameError | AssertionError)
    return not (is_typical_of_bugs and _raised_by_us(error))


def _raised_by_us(error: Exception) -> bool:
    *_, (innermost, _) = traceback.walk_tb(error.__traceback__)
    module: str = innermost.f_globals.get("__name__", "")
    return module.partition(".")[0] == _OUR_PACKAGE


@contextmanager
def damage_refused(file: DatasetFile) -> Iterator[None]:
    """Turn a parser's errors into a refusal. Keep it close around the calls of that library."""
    try:
        yield
    except Exception as error:
        if not is_damage(error):
            raise
        detail = f"{file.filename!r} is damaged or cut short ({one_line(error)}). Save it and upload it again."
        raise Refusal("invalid_dataset", detail) from error


@contextmanager
def dataset_blamed() -> Iterator[None]:
    """Point a refusal at the dataset, unless it is about the config alone or already names an upload."""
    try:
        yield
    except (Refusal, TooLarge) as problem:
        if problem.upload is None and problem.code != "invalid_config":
            problem.upload = "dataset"
        raise
