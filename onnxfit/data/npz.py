"""Opens an .npz as memory-mapped arrays. Nothing is ever unpickled."""

import math
import shutil
import struct
import tempfile
import zipfile
import zlib
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np

from onnxfit.arrays import Array, Arrays
from onnxfit.errors import Refusal, one_line
from onnxfit.spec import DatasetFile

CLASS_NAME_ARRAYS = ("classes", "class_names")
MAX_UNPACKED_BYTES = 64 * 2**30
_DAMAGED = (zipfile.BadZipFile, zlib.error, struct.error, TokenError, SyntaxError, EOFError, ValueError, RuntimeError)
_LOCAL_HEADER = struct.Struct("<26xHH")


def open_npz(file: DatasetFile, verify: bool = False) -> Arrays:
    """`verify` reads every byte, to compare it with the archive's checksums."""
    try:
        with zipfile.ZipFile(file.path) as archive:
            members = [m for m in archive.infolist() if m.filename.endswith(".npy") and "__MACOSX" not in m.filename]
            if not members:
                raise Refusal("invalid_dataset", f"{file.filename!r} holds no arrays. Save them with numpy.savez.")
            if sum(member.file_size for member in members) > MAX_UNPACKED_BYTES:
                detail = f"{file.filename!r} unpacks to more than {MAX_UNPACKED_BYTES >> 30} GiB."
                raise Refusal("dataset_too_large", detail)
            if verify and (damaged := archive.testzip()):
                raise zipfile.BadZipFile(f"{damaged!r} fails its checksum")
            return {member.filename.removesuffix(".npy"): _open(file, archive, member) for member in members}
    except (*_DAMAGED, OSError, NotImplementedError, OverflowError, TypeError) as error:
        if isinstance(error, OSError) and error.errno not in (None, 22):
            raise
        detail = f"{file.filename!r} is not a whole .npz file, as numpy.savez writes one: {one_line(error)}"
        raise Refusal("invalid_dataset", detail) from error


def _open(file: DatasetFile, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Array:
    name = member.filename.removesuffix(".npy")
    with archive.open(member) as stream:
        version = np.lib.format.read_magic(stream)
        read_header = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
        shape, fortran_order, dtype = read_header(stream)
        if dtype.kind not in "biufUS":
            kind = "Python objects, which are never unpickled" if dtype.hasobject else f"the type {dtype}"
            raise Refusal("invalid_dataset", f"Array {name!r} holds {kind}. Save it as numbers, or as str for labels.")
        size = math.prod(shape) * dtype.itemsize
        if size != member.file_size - stream.tell():
            raise Refusal("invalid_dataset", f"Array {name!r} does not hold the {list(shape)} values that it declares.")
        if size == 0 or not shape:
            return np.frombuffer(stream.read(), dtype).reshape(shape) if size else np.empty(shape, dtype)
        layout: dict[str, Any] = {"dtype": dtype, "shape": shape, "order": "F" if fortran_order else "C", "mode": "r"}
        if member.compress_type == zipfile.ZIP_STORED:
            return np.memmap(file.path, offset=_data_offset(file.path, member) + stream.tell(), **layout)
        return _unpacked(stream, file.scratch, layout)


def _data_offset(path: Path, member: zipfile.ZipInfo) -> int:
    with path.open("rb") as raw:
        raw.seek(member.header_offset)
        return int(member.header_offset + _LOCAL_HEADER.size + sum(_LOCAL_HEADER.unpack(raw.read(_LOCAL_HEADER.size))))


def _unpacked(stream: IO[bytes], scratch: Path | None, layout: dict[str, Any]) -> Array:
    with tempfile.TemporaryFile(dir=scratch) as unpacked:  # has no name, and lives as long as the mapping
        shutil.copyfileobj(stream, unpacked, 1 << 20)
        unpacked.flush()
        return np.memmap(unpacked, **layout)


def describe_dataset(file: DatasetFile) -> dict[str, Any]:
    arrays = open_npz(file, verify=True)
    counts = [len(array) for name, array in arrays.items() if array.ndim and name not in CLASS_NAME_ARRAYS]
    return {
        "format": "npz",
        "rows": max(counts, default=0),
        "arrays": [{"name": name, "dtype": a.dtype.name, "shape": list(a.shape)} for name, a in arrays.items()],
    }
