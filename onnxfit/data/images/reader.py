"""An archive of images as a dataset: decoded once, at the size that the model takes."""

import io
import math
import os
from collections import Counter, deque
from collections.abc import Callable, Collection
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from onnxfit.config.data import MAX_SIDE
from onnxfit.core.arrays import Array
from onnxfit.core.errors import Notice, Refusal, listing
from onnxfit.data.archive import Archive, is_litter
from onnxfit.data.cache import check_room, converted, mapped
from onnxfit.data.dataset import Dataset, Needs
from onnxfit.data.examples import first_offender
from onnxfit.data.images.folders import Part, read_folders
from onnxfit.data.images.pictures import NotAnImage, decode_mask, decode_picture, has_image_suffix, opened, outline

_THREADS = 4
_MAX_FILE_BYTES = 1 << 30
_LARGEST_UNASKED_PIXELS = 1024 * 1024
_ASPECT_TOLERANCE = 0.02


class Outline(NamedTuple):
    height: int
    width: int
    channels: int
    deep: bool


@dataclass
class ImageReader:
    archive: Archive

    def describe(self, thorough: bool) -> dict[str, Any]:
        folders = read_folders(list(self._outlines))
        training, validation = folders.training, folders.validation
        if thorough:
            self._for_each(self._outlines, lambda name, data: decode_picture(name, data, (1, 1, 1), False))
        return {
            "format": "images",
            "rows": len(training.images),
            "validation_rows": len(validation.images) if validation else 0,
            "classes": sorted(set(training.labels)) if training.labels else None,
            "class_counts": dict(Counter(training.labels)) if training.labels else None,
            "masks": training.masks is not None,
        }

    def read(self, needs: Needs) -> Dataset:
        folders = read_folders(list(self._outlines), (needs.like and needs.class_names) or ())
        training, validation = folders.training, folders.validation
        if len(needs.inputs) != 1:
            names = listing(entry.port.name for entry in needs.inputs)
            raise Refusal("missing_input", f"Images fill one input, but the model takes {names}. Upload an .npz.")
        others = [name for name in self.archive.names if name not in self._outlines and not is_litter(name)]
        if needs.labelled and not (training.labels or training.masks):
            remedy = "Pack only a folder for each class, or `images/` with `masks/`. Recalibration needs no labels."
            if tables := [name for name in others if name.lower().endswith((".csv", ".tsv", ".parquet"))]:
                remedy += f" Labels are not read from {listing(tables, 3)}; to train on a table, upload it by itself."
            raise Refusal("missing_target", f"The images have no labels: {training.unlabelled}. {remedy}")
        shape, deep = self._shape(needs, training), any(self._outlines[name].deep for name in training.images)
        deep |= validation is not None and any(self._outlines[name].deep for name in validation.images)
        dataset = self._dataset(training, shape, deep, needs.like)
        dataset.held_out = self._dataset(validation, shape, deep, needs.like or dataset) if validation else None
        if any(self._outlines[name][:2] != shape[:2] for name in training.images):
            detail = f"The images are stretched to a height of {shape[0]} and a width of {shape[1]} (bilinear)."
            dataset.notices.append(Notice("images_resized", detail))
        if unused := folders.unused + others:
            dataset.notices.append(Notice("data_unused", f"The files {listing(unused, 3)} are not used."))
        return dataset

    @cached_property
    def _outlines(self) -> dict[str, Outline]:
        file = self.archive.file
        found = converted(file, "outlines", lambda _: self._read_outlines())[1]
        if not found:
            held = f"only {listing(self.archive.names, 3)}" if self.archive.names else "no files"
            raise Refusal("empty_dataset", f"{file.filename!r} has no images, table or arrays; it holds {held}.")
        return {name: Outline(*values) for name, values in found.items()}

    def _read_outlines(self) -> dict[str, tuple[int, int, int, bool]]:
        found = {}
        for member in self.archive.members():
            if is_litter(member.name):
                continue
            if member.size > _MAX_FILE_BYTES:
                raise Refusal("invalid_image", f"{member.name!r} is over {_MAX_FILE_BYTES >> 30} GiB. Remove it.")
            data = io.BytesIO(self.archive.read(member))  # whole, as seeking back restarts the decompression
            try:
                with opened(member.name, data, self.archive.file.limits.pixels) as image:
                    found[member.name] = outline(image)
            except NotAnImage as error:
                if has_image_suffix(member.name):
                    raise Refusal(error.code, error.detail) from error
        return found

    def _shape(self, needs: Needs, part: Part) -> tuple[int, int, int]:
        """The height, the width and the channels."""
        entry, outlines = needs.inputs[0], [self._outlines[name] for name in part.images]
        channels = entry.channels or max(item.channels for item in outlines)
        if entry.shape is not None and len(entry.shape) == 2 and isinstance(entry.shape[1], int):
            pixels = math.prod(needs.config.size or outlines[0][:2])
            channels = {pixels: 1, 3 * pixels: 3}.get(entry.shape[1], channels)
        if channels not in (1, 3, 4) or len(entry.shape or ()) > 4:
            raise Refusal("shape_mismatch", f"Input {entry.port.name!r} {entry.port.describe()} does not take images.")
        like = needs.like.choices.get("size") if needs.like else None
        size = entry.image_size(needs.config.size) or like or entry.earlier.get("size")
        if not (
            isinstance(size, list | tuple)
            and [type(side) for side in size] == [int, int]
            and 0 < min(size) <= max(size) <= MAX_SIDE
        ):
            sizes = Counter(item[:2] for item in outlines)
            size = sizes.most_common(1)[0][0]
            if len(sizes) > 1 or math.prod(size) > _LARGEST_UNASKED_PIXELS:
                have = f"{len(sizes)} different sizes" if len(sizes) > 1 else f"{size[0]} by {size[1]} pixels"
                detail = f"The images have {have}, and the model does not say which size it wants."
                raise Refusal("ambiguous_size", f"{detail} Set `data.size`; 224 is usual for photos.")
        return size[0], size[1], channels

    def _dataset(self, part: Part, shape: tuple[int, int, int], deep: bool, like: Dataset | None) -> Dataset:
        """`like` is the training data, if the part is for validation."""
        dtype = np.dtype(np.uint16 if deep else np.uint8)
        images = self._stack(part.images, shape, dtype, lambda name, data: decode_picture(name, data, shape, deep))
        dataset = Dataset("images", {"images": images}, choices={"size": list(shape[:2])})
        if part.labels:
            names, codes = np.unique(part.labels, return_inverse=True)
            dataset.target, dataset.arrays["labels"], dataset.categories["labels"] = "labels", codes, names.tolist()
        elif part.masks:
            dataset.target, dataset.arrays["masks"] = "masks", self._masks(part.images, part.masks, shape[:2])
            # Where training has other values too, 255 is a class or means unlabelled.
            may_be_binary = like is None or like.choices.get("binary_masks", False)
            if may_be_binary and _is_black_and_white(dataset.arrays["masks"]):
                dataset.choices["binary_masks"] = True
                dataset.arrays["masks"] = self._masks(part.images, part.masks, shape[:2], binary=True)
                dataset.notices.append(Notice("masks_binary", "In the masks, black is class 0 and white is class 1."))
        return dataset

    def _masks(self, images: list[str], masks: list[str], size: tuple[int, int], binary: bool = False) -> Array:
        for image, mask in zip(images, masks, strict=True):
            (height, width, *_), (mask_height, mask_width, *_) = self._outlines[image], self._outlines[mask]
            if abs(math.log(height * mask_width / (width * mask_height))) > _ASPECT_TOLERANCE:
                detail = f"Image {image!r} is {height} by {width} pixels, but its mask {mask_height} by {mask_width}."
                raise Refusal("shape_mismatch", detail)
        deep = any(self._outlines[name].deep for name in masks)
        dtype = np.dtype(bool if binary else np.int32 if deep else np.uint8)
        return self._stack(masks, size, dtype, lambda name, data: decode_mask(name, data, size))

    def _stack(
        self, names: list[str], shape: tuple[int, ...], dtype: np.dtype, decode: Callable[[str, bytes], Array]
    ) -> Array:
        rows, row_bytes = {name: row for row, name in enumerate(names)}, math.prod(shape) * dtype.itemsize

        def convert(folder: Path) -> None:
            check_room(self.archive.file, len(names) * row_bytes)
            with (folder / "array").open("wb") as target:

                def write(name: str, data: bytes) -> None:
                    os.pwrite(target.fileno(), decode(name, data).astype(dtype).tobytes(), rows[name] * row_bytes)

                self._for_each(rows, write)

        folder, _ = converted(self.archive.file, [names, shape, dtype.name], convert)
        return mapped(folder / "array", dtype, (len(names), *shape))

    def _for_each(self, names: Collection[str], use: Callable[[str, bytes], object]) -> None:
        """In the archive's order, since a compressed tar cannot seek, and with only a few files in memory."""
        pending: deque[Future[object]] = deque()
        with ThreadPoolExecutor(_THREADS) as pool:
            for member in self.archive.members():
                if member.name in names:
                    pending.append(pool.submit(use, member.name, self.archive.read(member)))
                    if len(pending) > 2 * _THREADS:
                        pending.popleft().result()
            for future in pending:
                future.result()


def _is_black_and_white(masks: Array) -> bool:
    return not first_offender(masks, lambda c: (c != 0) & (c != 255)) and bool(first_offender(masks, lambda c: c != 0))
