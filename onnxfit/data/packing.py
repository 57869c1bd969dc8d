"""Finds a dataset's file inside a compression or an archive, and unpacks it."""

import bz2
import gzip
import lzma
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, Literal

from onnxfit.core.errors import Refusal, listing
from onnxfit.core.uploads import DatasetFile
from onnxfit.data.archive import Archive, is_litter, is_zip
from onnxfit.data.cache import converted, unpack
from onnxfit.data.damage import damage_refused
from onnxfit.data.dataset import Packing
from onnxfit.data.foreign import foreign_format
from onnxfit.data.images.pictures import has_image_suffix
from onnxfit.data.reader import Glimpse

_HEAD_BYTES = 4096
_COMPRESSIONS = {
    (b"\x1f\x8b",): Packing(kind="gzip"),
    (b"\xfd7zXZ",): Packing(kind="xz"),
    tuple(b"BZh%d" % level for level in range(1, 10)): Packing(kind="bzip2"),
}
_DECOMPRESSORS: dict[str, Callable[[Path], Any]] = {"gzip": gzip.open, "xz": lzma.open, "bzip2": bz2.open}
_DATA_SUFFIXES = (".csv", ".tsv", ".data", ".parquet", ".npz", ".safetensors")
_LESS_SURE_SUFFIXES = ((".jsonl", ".ndjson"), (".txt", ".dat"), (".json",))
"""Each kind counts only in an archive that has none of those before it."""


def find_contents(file: DatasetFile) -> tuple[Packing | None, Glimpse]:
    """Return what is around the dataset's file, and a glimpse of that file. Only one layer is taken off."""
    outer = _glimpse(file)
    packing = _packing(outer)
    contents = _glimpse(unpacked(file, packing)) if packing else outer
    if files := _data_files(contents):
        detail = f"{file.filename!r} holds {listing(files)}. Upload one of them by itself."
        if files[0].lower().endswith((".txt", ".json")):
            detail += " If they are boxes, pack them with their images."
        raise Refusal("invalid_dataset", detail)
    return packing, contents


def is_archive(file: DatasetFile) -> bool:
    return _glimpse(file).archive is not None


def unpacked(file: DatasetFile, packing: Packing | None) -> DatasetFile:
    if packing is None:
        return file

    def convert(folder: Path) -> None:
        with damage_refused(file), _open(file, packing) as stream:
            unpack(file, stream, folder / "file")

    folder, _ = converted(file, ["unpacked", packing.model_dump()], convert)
    return replace(file, path=folder / "file")


def _open(file: DatasetFile, packing: Packing) -> AbstractContextManager[IO[bytes]]:
    if packing.member is not None:
        return Archive(file, packing.kind).open(packing.member)
    stream: IO[bytes] = _DECOMPRESSORS[packing.kind](file.path)
    return stream


def _glimpse(file: DatasetFile) -> Glimpse:
    with file.path.open("rb") as stream:
        head = stream.read(_HEAD_BYTES)
    kind: Literal["zip", "tar"]
    if is_zip(file):
        kind = "zip"
    elif _is_tar(file, head):
        kind = "tar"
    else:
        return Glimpse(head, None, [])
    return Glimpse(head, kind, [name for name in Archive(file, kind).names if not is_litter(name)])


def _is_tar(file: DatasetFile, head: bytes) -> bool:
    """A compressed tar counts too, since it is read as a stream and never unpacked."""
    if compression := _compression(head):
        with damage_refused(file), _open(file, compression) as stream:
            head = stream.read(_HEAD_BYTES)
    return head[257:262] == b"ustar" and b"\0" in head[:265]


def _compression(head: bytes) -> Packing | None:
    return next((packing for magics, packing in _COMPRESSIONS.items() if head.startswith(magics)), None)


def _packing(glimpse: Glimpse) -> Packing | None:
    if glimpse.archive is None:
        return _compression(glimpse.head)
    files = _data_files(glimpse)
    if len(files) == 1:
        return Packing(kind=glimpse.archive, member=files[0])
    return None


def _data_files(glimpse: Glimpse) -> list[str]:
    """Return the members that are each a dataset, unless the archive as a whole is one."""
    names = glimpse.members
    is_npz = glimpse.archive == "zip" and any(name.endswith(".npy") for name in names)
    if is_npz or any(map(has_image_suffix, names)) or foreign_format(glimpse):
        return []
    if files := [name for name in names if name.lower().endswith(_DATA_SUFFIXES)]:
        return files
    for suffixes in _LESS_SURE_SUFFIXES:
        if files := [name for name in names if name.lower().endswith(suffixes) and not _is_note(name)]:
            return files
    return []


def _is_note(name: str) -> bool:
    return name.rpartition("/")[2].lower().startswith(("readme", "licen"))
