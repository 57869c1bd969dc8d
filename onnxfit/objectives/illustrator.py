"""How an objective shows its rows: the image that the model gets, and what is true or predicted about it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from onnxfit.core.arrays import Array, Arrays
from onnxfit.data.binding import InputBinding, Preparation
from onnxfit.data.images.pictures import DEEP_STEP
from onnxfit.pictures.annotation import Annotation


@dataclass(frozen=True)
class ImageInput:
    """The way back from one of the model's inputs to pixels."""

    column: str
    preparation: Preparation
    shape: tuple[int, ...]
    """Of a row, with an axis for its channels."""
    channel_axis: int
    step: int | None
    """The raw values for each of a byte's. None if they are not known to be pixels."""

    @classmethod
    def among(cls, inputs: Mapping[str, InputBinding]) -> "ImageInput | None":
        """Return the first input that takes images."""
        for name, binding in inputs.items():
            if found := _image_layout(binding):
                step = DEEP_STEP if binding.source_bits == 16 else 1
                return cls(name, binding.preparation, *found, step if binding.preparation.are_pixels else None)
        return None

    def pixels(self, batch: Arrays) -> Array:
        """Return RGB bytes, as rows, height, width and channels."""
        values = self._unscaled(batch[self.column])
        values = np.moveaxis(values.reshape(len(values), *self.shape), self.channel_axis, -1)
        if self.preparation.to_bgr:
            values = values[..., ::-1]
        return as_rgb(values, *((0, 255 * self.step) if self.step else shown_range(values)))

    def _unscaled(self, values: Array) -> Array:
        steps = self.preparation
        along_axis = (-1,) + (1,) * (values.ndim - 1 - (steps.channel_axis or values.ndim - 1))
        std, mean = (np.array(x, np.float32).reshape(along_axis) for x in (steps.std or [1], steps.mean or [0]))
        return np.asarray((values.astype(np.float32) * std + mean) * steps.divide_by)


class Illustrator(Protocol):
    """`observed` is what the objective's meter reads. What is returned must not keep a batch's arrays alive."""

    @property
    def image(self) -> ImageInput: ...

    def truth(self, batch: Arrays, row: int) -> Annotation: ...

    def errors(self, observed: Arrays, batch: Arrays, rows: int) -> Array:
        """Return how badly each of the first rows is predicted. A row with nothing to compare gets NaN."""

    def comparison(self, observed: Arrays, batch: Arrays, row: int) -> Annotation:
        """Return a row's truth beside its prediction."""


@dataclass(frozen=True)
class ImagesOnly:
    """For rows without a truth."""

    image: ImageInput

    def truth(self, batch: Arrays, row: int) -> Annotation:
        return Annotation()

    def errors(self, observed: Arrays, batch: Arrays, rows: int) -> Array:
        return np.full(rows, np.nan)

    def comparison(self, observed: Arrays, batch: Arrays, row: int) -> Annotation:
        return Annotation()


def shown_range(values: Array) -> tuple[float, float]:
    """Return the values that become black and white."""
    finite = values[np.isfinite(values)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0, 0)
    return (low, high) if high > low else (0, max(high, 1))


def as_rgb(values: Array, black: float, white: float) -> Array:
    """The channels come last. Three are colours and a fourth is left out; of any other number, the first is shown."""
    values = values[..., :3] if values.shape[-1] in (3, 4) else values[..., :1]
    scaled = np.nan_to_num((values - black) * (255 / (white - black)), copy=False)
    return np.ascontiguousarray(np.broadcast_to(scaled.round().clip(0, 255).astype(np.uint8), (*values.shape[:-1], 3)))


def _image_layout(binding: InputBinding) -> tuple[tuple[int, ...], int] | None:
    """Return a row's shape with an axis for its channels, and that axis in a batch."""
    steps, shape = binding.preparation, binding.row_shape
    if steps.image_axes and len(shape) == 3:
        axis = 3 if steps.image_axes == (1, 2) else 1
        is_image = shape[axis - 1] in (1, 3) and min(shape[side - 1] for side in steps.image_axes) > 1
        return (shape, axis) if steps.are_pixels or is_image else None
    if not steps.are_pixels:  # rows of two axes are as often sequences
        return None
    if len(shape) == 1 and (side := math.isqrt(shape[0])) ** 2 == shape[0]:  # a flat, grey square
        shape = (side, side)
    return ((*shape, 1), 3) if len(shape) == 2 else None
