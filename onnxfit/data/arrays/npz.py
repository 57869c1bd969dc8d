"""Opens an .npz or an .npy as memory-mapped arrays. Nothing is ever unpickled."""

import math
import struct
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np

from onnxfit.core.arrays import Array, Arrays
from onnxfit.core.errors import Refusal
from onnxfit.core.uploads import DatasetFile
from onnxfit.data.archive import Archive, is_litter
from onnxfit.data.arrays.reader import ArrayReader
from onnxfit.data.cache import check_room, converted, mapped, unpack
from onnxfit.data.damage import damage_refused
from onnxfit.data.foreign import foreign_format
from onnxfit.data.images.pictures import has_image_suffix
from onnxfit.data.reader import Glimpse

_LOCAL_HEADER = struct.Struct("<26xHH")
"""What precedes a zip member's data. It ends with the lengths of the name and the extra field, which follow it."""


class NpyReader(ArrayReader):
    @staticmethod
    def recognises(glimpse: Glimpse) -> bool:
        return glimpse.head.startswith(np.lib.format.MAGIC_PREFIX)

    def open(self) -> Arrays:
        with damage_refused(self.file):
            return open_npy(self.file)


class NpzReader(ArrayReader):
    @staticmethod
    def recognises(glimpse: Glimpse) -> bool:
        if glimpse.archive != "zip" or foreign_format(glimpse) or any(map(has_image_suffix, glimpse.members)):
            return False
        return any(name.endswith(".npy") for name in glimpse.members)

    def open(self) -> Arrays:
        with damage_refused(self.file):
            return open_npz(self.file)

    def verify(self) -> None:
        Archive(self.file, "zip").verify()


def open_npy(file: DatasetFile) -> Arrays:
    with file.path.open("rb") as stream:
        layout = _layout("x", stream, file.path.stat().st_size)
        return {"x": mapped(file.path, offset=stream.tell(), **layout)}


def open_npz(file: DatasetFile) -> Arrays:
    with zipfile.ZipFile(file.path) as archive:
        members = [m for m in archive.infolist() if m.filename.endswith(".npy") and not is_litter(m.filename)]
        names = [member.filename.removesuffix(".npy") for member in members]
        if len({name.rpartition("/")[0] for name in names}) == 1:  # This is a zipped folder of .npy files.
            names = [name.rpartition("/")[2] for name in names]
        return {name: _open(file, archive, member, name) for name, member in zip(names, members, strict=True)}


def _layout(name: str, stream: IO[bytes], total: int) -> dict[str, Any]:
    """Read the header of an .npy of `total` bytes, and return the arguments that map its data."""
    version = np.lib.format.read_magic(stream)
    read_header = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
    shape, fortran_order, dtype = read_header(stream)
    if dtype.kind not in "biufUS":
        kind = "Python objects, which are never unpickled" if dtype.hasobject else f"the type {dtype}"
        raise Refusal("invalid_dataset", f"Array {name!r} holds {kind}. Save it as numbers, or as str for labels.")
    if not dtype.itemsize or math.prod(shape) * dtype.itemsize != total - stream.tell():
        raise Refusal("invalid_dataset", f"Array {name!r} does not hold the {list(shape)} values that it declares.")
    return {"dtype": dtype, "shape": shape, "order": "F" if fortran_order else "C"}


def _open(file: DatasetFile, archive: zipfile.ZipFile, member: zipfile.ZipInfo, name: str) -> Array:
    with archive.open(member) as stream:
        layout = _layout(name, stream, member.file_size)
        if member.compress_type == zipfile.ZIP_STORED:
            return mapped(file.path, offset=_data_offset(file.path, member) + stream.tell(), **layout)

        def convert(folder: Path) -> None:
            check_room(file, member.file_size)
            unpack(file, stream, folder / "array")

        folder, _ = converted(file, ["array", member.filename], convert)
        return mapped(folder / "array", **layout)


def _data_offset(path: Path, member: zipfile.ZipInfo) -> int:
    with path.open("rb") as raw:
        raw.seek(member.header_offset)
        name_bytes, extra_bytes = _LOCAL_HEADER.unpack(raw.read(_LOCAL_HEADER.size))
        return raw.tell() + int(name_bytes) + int(extra_bytes)
