"""The pictures of an archive: listed once, and decoded once for each size."""

import io
import math
import os
from collections import deque
from collections.abc import Callable, Collection
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from onnxfit.core.arrays import Array, Shape
from onnxfit.core.errors import Refusal, listing
from onnxfit.data.archive import Archive, is_litter
from onnxfit.data.cache import check_room, converted, mapped
from onnxfit.data.images.legend import Legend
from onnxfit.data.images.pictures import (
    NotAnImage,
    Outline,
    decode_mask,
    decode_picture,
    has_image_suffix,
    opened,
    outline,
)
from onnxfit.data.images.resizing import STRETCH, Resizing

_THREADS = 4
_MAX_FILE_BYTES = 1 << 30
_TEXT_SUFFIXES = (".txt", ".names", ".labels", ".json", ".xml", ".yaml", ".yml", ".csv", ".tsv", ".jsonl")
"""These are not tried as pictures: a list of classes that starts with `BMW` would be a damaged BMP."""


@dataclass
class Album:
    archive: Archive

    @cached_property
    def outlines(self) -> dict[str, Outline]:
        """Every picture in the archive, by its path."""
        file = self.archive.file
        _, found = converted(file, "outlines", lambda _: self._read_outlines())
        if not found:
            held = f"only {listing(self.archive.names, 3)}" if self.archive.names else "no files"
            raise Refusal("empty_dataset", f"{file.filename!r} has no images, table or arrays; it holds {held}.")
        return {name: Outline(*values) for name, values in found.items()}

    def other_files(self) -> list[str]:
        return [name for name in self.archive.names if name not in self.outlines and not is_litter(name)]

    def verify(self) -> None:
        """Refuse the archive if a picture cannot be decoded."""
        self.for_each(self.outlines, lambda name, data: decode_picture(name, data, (1, 1, 1), False))

    def images(self, names: list[str], shape: tuple[int, int, int], deep: bool, resizing: Resizing = STRETCH) -> Array:
        dtype = np.dtype(np.uint16 if deep else np.uint8)
        decode = partial(decode_picture, shape=shape, deep=deep, resizing=resizing)
        return self.stack(names, shape, dtype, decode, resizing.describe())

    def masks(self, names: list[str], size: tuple[int, int], binary: bool) -> Array:
        if binary:
            return self.stack(names, size, np.dtype(bool), lambda name, data: decode_mask(name, data, size) > 127)
        dtype = np.int32 if any(self.outlines[name].deep for name in names) else np.uint8
        return self.stack(names, size, np.dtype(dtype), lambda name, data: decode_mask(name, data, size))

    def classes(self, names: list[str], size: tuple[int, int], legend: Legend) -> Array:
        """Return masks whose colours a table names."""
        return self.stack(names, size, legend.dtype, legend.decoder(size), legend.model_dump(mode="json"))

    def _read_outlines(self) -> dict[str, Outline]:
        found = {}
        for member in self.archive.members():
            if is_litter(member.name) or member.name.lower().endswith(_TEXT_SUFFIXES):
                continue
            if member.size > _MAX_FILE_BYTES:
                raise Refusal("invalid_image", f"{member.name!r} is over {_MAX_FILE_BYTES >> 30} GiB. Remove it.")
            data = io.BytesIO(self.archive.read(member))  # Read whole, since a seek back restarts the decompression.
            try:
                with opened(member.name, data, self.archive.file.limits.pixels) as image:
                    found[member.name] = outline(image)
            except NotAnImage as error:
                if has_image_suffix(member.name):
                    raise Refusal(error.code, error.detail) from error
        return found

    def stack(
        self,
        names: list[str],
        shape: Shape,
        dtype: np.dtype,
        decode: Callable[[str, bytes], Array],
        settings: object = None,
    ) -> Array:
        """`settings` are whatever else the values depend on, as JSON."""
        rows = {name: row for row, name in enumerate(names)}
        row_bytes = math.prod(shape) * dtype.itemsize

        def convert(folder: Path) -> None:
            check_room(self.archive.file, len(names) * row_bytes)
            with (folder / "array").open("wb") as target:

                def write(name: str, data: bytes) -> None:
                    os.pwrite(target.fileno(), decode(name, data).astype(dtype).tobytes(), rows[name] * row_bytes)

                self.for_each(rows, write)

        key = [names, shape, dtype.name, *([settings] if settings else [])]
        folder, _ = converted(self.archive.file, key, convert)
        return mapped(folder / "array", dtype, (len(names), *shape))

    def for_each(self, names: Collection[str], use: Callable[[str, bytes], object]) -> None:
        """Go in the archive's order, since a compressed tar cannot seek, and keep only a few files in memory."""
        pending: deque[Future[object]] = deque()
        with ThreadPoolExecutor(_THREADS) as pool:
            for member in self.archive.members():
                if member.name in names:
                    pending.append(pool.submit(use, member.name, self.archive.read(member)))
                    if len(pending) > 2 * _THREADS:
                        pending.popleft().result()
            for future in pending:
                future.result()
