"""Tells a dataset's format by its content, and opens it."""

import bz2
import gzip
import lzma
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

from onnxfit.config.data import DataConfig
from onnxfit.core.errors import Refusal, listing
from onnxfit.core.uploads import DatasetFile
from onnxfit.data.archive import Archive, is_litter
from onnxfit.data.arrays.npz import open_npy, open_npz
from onnxfit.data.arrays.reader import ArrayReader
from onnxfit.data.arrays.safetensors import is_safetensors, open_safetensors
from onnxfit.data.cache import converted, unpack
from onnxfit.data.damage import damage_refused
from onnxfit.data.dataset import Dataset, Needs, Reader
from onnxfit.data.images.pictures import has_image_suffix
from onnxfit.data.images.reader import ImageReader
from onnxfit.data.tables.encoding import is_text
from onnxfit.data.tables.reader import TableReader

_HEAD_BYTES = 4096
_COMPRESSIONS: dict[bytes, Callable[[Path], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\xfd7zXZ": lzma.open,
    **{b"BZh%d" % level: bz2.open for level in range(1, 10)},
}
_DATA_SUFFIXES = (".csv", ".tsv", ".data", ".parquet", ".npz", ".safetensors")
_TEXT_SUFFIXES = (".txt", ".dat")
_SPREADSHEET = "a spreadsheet. Save the sheet as CSV"
_FOREIGN = {
    (b"\xd0\xcf\x11\xe0",): _SPREADSHEET,
    (b"\x89HDF",): "an HDF5 file. Save its arrays with numpy.savez",
    (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"): "a pickle, which is never loaded. Use numpy.savez",
    (b"7z\xbc\xaf", b"Rar!\x1a", b"\x28\xb5\x2f\xfd"): "a 7z, RAR or Zstandard archive. Use zip or tar",
    (b"\x89PNG", b"\xff\xd8\xff"): "a single image. Upload a zip with a folder of images for each class",
    (b"{", b"[{", b"[\n", b"[\r", b"<?xml", b"<!DOCTYPE", b"<html"): "JSON, XML or HTML. Save the table as CSV",
}
_FOREIGN_MEMBERS = {
    "[Content_Types].xml": _SPREADSHEET,
    "content.xml": _SPREADSHEET,
    "data.pkl": "a PyTorch pickle, which is never loaded. Use numpy.savez or safetensors",
}


def describe_dataset(file: DatasetFile, config: DataConfig | None = None) -> dict[str, Any]:
    """A config says that a job is about to read the file, so that its images need not be decoded twice."""
    with damage_refused(file):
        source = _open(file, config or DataConfig())
    return source.describe(thorough=config is None)


def read_dataset(file: DatasetFile, needs: Needs) -> Dataset:
    with damage_refused(file):
        source = _open(file, needs.config)
    return source.read(needs)


def _open(file: DatasetFile, config: DataConfig, nested: bool = False) -> Reader:
    with file.path.open("rb") as stream:
        head = stream.read(_HEAD_BYTES)
    decompress = next((opener for magic, opener in _COMPRESSIONS.items() if head.startswith(magic)), None)
    if decompress and not nested:
        with decompress(file.path) as stream:
            head = stream.read(_HEAD_BYTES)
        if (kind := _kind(file, head)) != "tar":
            return _open(_unpacked(file, lambda: decompress(file.path)), config, nested=True)
    else:
        kind = _kind(file, head)
    match kind:
        case "zip" | "tar":
            return _open_archive(Archive(file, kind), config, nested)
        case "npy":
            return ArrayReader(kind, open_npy(file))
        case "safetensors":
            return ArrayReader(kind, open_safetensors(file))
    return TableReader(file, kind, config)


def _kind(file: DatasetFile, head: bytes) -> str:
    for magic, kind in (
        (b"PK\x03\x04", "zip"),
        (b"PK\x05\x06", "zip"),
        (b"\x93NUMPY", "npy"),
        (b"PAR1\x15", "parquet"),
    ):
        if head.startswith(magic):
            return kind
    if head[257:262] == b"ustar" and b"\0" in head[:265]:
        return "tar"
    if is_safetensors(head):
        return "safetensors"
    for magics, what in _FOREIGN.items():
        if head.startswith(magics):
            raise Refusal("invalid_dataset", f"{file.filename!r} is {what}.")
    if is_text(head):
        return "csv"
    detail = "a CSV or Parquet table, a zip or tar of images, or arrays in an .npz or safetensors file"
    raise Refusal("invalid_dataset", f"{file.filename!r} is not in a known format. A dataset is {detail}.")


def _open_archive(archive: Archive, config: DataConfig, nested: bool) -> Reader:
    file, names = archive.file, [name for name in archive.names if not is_litter(name)]
    for name in names:
        if what := _FOREIGN_MEMBERS.get(name.rpartition("/")[2]):
            raise Refusal("invalid_dataset", f"{file.filename!r} is {what}.")
    if not any(map(has_image_suffix, names)):
        if archive.kind == "zip" and any(name.endswith(".npy") for name in names):
            return ArrayReader("npz", open_npz(file), archive.verify)
        inner = [name for name in names if name.lower().endswith(_DATA_SUFFIXES)]
        inner = inner or [name for name in names if name.lower().endswith(_TEXT_SUFFIXES) and not _is_note(name)]
        if len(inner) == 1 and not nested:
            return _open(_unpacked(file, lambda: archive.open(inner[0])), config, nested=True)
        if inner:
            raise Refusal("invalid_dataset", f"{file.filename!r} holds {listing(inner)}. Upload one of them by itself.")
    return ImageReader(archive)


def _is_note(name: str) -> bool:
    return name.rpartition("/")[2].lower().startswith(("readme", "licen"))


def _unpacked(file: DatasetFile, open_stream: Callable[[], Any]) -> DatasetFile:
    def convert(folder: Path) -> None:
        stream: IO[bytes]
        with open_stream() as stream:
            unpack(file, stream, folder / "file")

    return replace(file, path=converted(file, "unpacked", convert)[0] / "file")
