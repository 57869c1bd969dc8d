"""Letterboxed images with their boxes: what every layout is read into.

A box is its corners `x0, y0, x1, y1`, in the pixels of the letterboxed image.
"""

from dataclasses import dataclass

import numpy as np

from onnxfit.core.arrays import Array

FILL = 114
"""The grey around a letterboxed picture."""


@dataclass(frozen=True)
class Scene:
    pixels: Array
    """Bytes, as height, width and channels."""
    frame: Array
    """The corners of the picture inside its grey border."""
    corners: Array
    classes: Array


@dataclass(frozen=True)
class Boxes:
    """Those of many images, one image after the other."""

    corners: Array
    classes: Array
    """Positions in the dataset's `class_names`."""
    starts: Array
    """Where each image's boxes start, and then where the last one's end."""

    @classmethod
    def none(cls, images: int) -> "Boxes":
        return cls(np.zeros((0, 4), np.float32), np.zeros(0, np.int64), np.zeros(images + 1, np.int64))

    @property
    def counts(self) -> Array:
        return np.diff(self.starts)

    def of_image(self, row: int) -> tuple[Array, Array]:
        """Return its corners and classes."""
        own = slice(self.starts[row], self.starts[row + 1])
        return self.corners[own], self.classes[own]


@dataclass(frozen=True)
class Scenes:
    """One split of a dataset, with a row for each image."""

    names: list[str]
    """The paths in the archive."""
    pixels: Array
    """Memory-mapped bytes, as rows, height, width and channels."""
    frames: Array
    sizes: Array
    """The height and width of each upright original."""
    boxes: Boxes
    crowds: Boxes
    """Regions of many objects that have no boxes of their own."""
    image_ids: list[int | str] | None = None
    """Those of a COCO file."""

    def __len__(self) -> int:
        return len(self.names)

    def scene(self, row: int) -> Scene:
        return Scene(self.pixels[row], self.frames[row], *self.boxes.of_image(row))

    def in_original_pixels(self, row: int, corners: Array) -> Array:
        left, top, right, bottom = self.frames[row]
        height, width = self.sizes[row]
        factors = [width / (right - left), height / (bottom - top)] * 2
        return np.asarray((corners - [left, top] * 2) * factors)


@dataclass(frozen=True)
class BoxDataset:
    training: Scenes
    held_out: Scenes | None
    """The validation part that the file itself sets aside."""
    class_names: list[str]
    """As the file lists them, also those without a box. Where it gives only numbers, they are "0", "1" and so on."""
    category_ids: list[int] | None = None
    """A COCO file's id of each class."""
