"""Turns the errors of the libraries that parse a file into a refusal."""

import errno
import lzma
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from tokenize import TokenError

import pyarrow as pa

from onnxfit.core.errors import Refusal, TooLarge, one_line
from onnxfit.core.uploads import DatasetFile

_DAMAGE = (
    *(zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, struct.error, pa.ArrowException, TokenError),
    *(SyntaxError, EOFError, ValueError, RuntimeError, OSError, OverflowError, TypeError, LookupError),
)


@contextmanager
def damage_refused(file: DatasetFile) -> Iterator[None]:
    """Keep it close around the parsing: it would pass a fault of ours off as the file's."""
    try:
        yield
    except _DAMAGE as error:
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):  # a seek to a forged offset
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
