"""Fits pictures into one size as deployed YOLO pipelines do: scaled, centred, and with grey around them."""

from dataclasses import replace

import numpy as np

from onnxfit.core.arrays import Array
from onnxfit.data.boxes.scenes import FILL, Boxes
from onnxfit.data.images.album import Album
from onnxfit.data.images.pictures import DEEP_STEP, decode_picture


def frame_of(original: tuple[int, int], size: tuple[int, int]) -> tuple[int, int, int, int]:
    """Return the picture's corners. Of an odd border, the right and the bottom get the last pixel."""
    ratio = min(size[0] / original[0], size[1] / original[1])
    height, width = (max(round(side * ratio), 1) for side in original)
    top, left = (size[0] - height) // 2, (size[1] - width) // 2
    return left, top, left + width, top + height


def letterboxed_pixels(album: Album, names: list[str], size: tuple[int, int], channels: int) -> Array:
    outlines = album.outlines

    def decode(name: str, data: bytes) -> Array:
        left, top, right, bottom = frame_of(outlines[name].size, size)
        picture = decode_picture(name, data, (bottom - top, right - left, channels), deep=False)
        pixels = np.full((*size, channels), FILL, np.uint8)
        pixels[top:bottom, left:right] = np.rint(picture / DEEP_STEP) if outlines[name].deep else picture
        return pixels

    return album.stack(names, (*size, channels), np.dtype(np.uint8), decode, "letterboxed")


def letterboxed_boxes(boxes: Boxes, sizes: Array, frames: Array) -> Boxes:
    """Move boxes from the pixels of their originals into the frames."""
    origins = frames[:, :2].astype(np.float64)
    factors = (frames[:, 2:] - origins) / sizes[:, ::-1]
    rows = np.repeat(np.arange(len(frames)), boxes.counts)
    corners = boxes.corners * np.tile(factors[rows], 2) + np.tile(origins[rows], 2)
    return replace(boxes, corners=corners.astype(np.float32))
