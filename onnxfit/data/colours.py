"""Seeded changes of an image's colours, and the way to make them in a batch that is scaled already."""

import math
from dataclasses import dataclass

import numpy as np

from onnxfit.core.arrays import Array
from onnxfit.core.decided import Decided
from onnxfit.data.binding import Preparation

LUMA = np.array([0.299, 0.587, 0.114])
_MOST_CHANGE = 0.3
"""Of the brightness, the contrast and the saturation."""
_MOST_TURN = math.radians(10)
_CROSS_WITH_GREY = np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]]) / math.sqrt(3)


@dataclass(frozen=True)
class ColourChange:
    """An affine map of RGB or grey values, on any scale where black is 0."""

    brightness: float
    contrast: float
    saturation: float
    hue: float
    """An angle around the axis of greys."""

    @classmethod
    def draw(cls, rng: np.random.Generator) -> "ColourChange":
        brightness, contrast, saturation = rng.uniform(1 - _MOST_CHANGE, 1 + _MOST_CHANGE, 3)
        return cls(brightness, contrast, saturation, rng.uniform(-_MOST_TURN, _MOST_TURN))

    def affine(self, means: Array) -> tuple[Array, float]:
        """Return the matrix and the offset for an image whose channels have these means."""
        is_rgb = len(means) == 3
        grey = LUMA @ means if is_rgb else means.mean()
        mixing = self._mixing() if is_rgb else np.eye(len(means))
        return self.brightness * self.contrast * mixing, float(self.brightness * (1 - self.contrast) * grey)

    def _mixing(self) -> Array:
        cos, sin = math.cos(self.hue), math.sin(self.hue)
        turning = cos * np.eye(3) + sin * _CROSS_WITH_GREY + (1 - cos) / 3
        saturating = self.saturation * np.eye(3) + (1 - self.saturation) * LUMA
        return np.asarray(turning @ saturating)


class Levels(Decided):
    """What black and white have become in each channel of an input."""

    channel_axis: int | None
    is_bgr: bool
    black: list[float]
    white: list[float]

    @classmethod
    def of(cls, preparation: Preparation, channels: int, white: float) -> "Levels":
        """`white` is the dataset's own."""
        mean = np.resize(preparation.mean or 0, channels)
        std = np.resize(preparation.std or 1, channels)
        return cls(
            channel_axis=preparation.channel_axis,
            is_bgr=preparation.to_bgr,
            black=(-mean / std).tolist(),
            white=((white / preparation.divide_by - mean) / std).tolist(),
        )

    def changed(self, image: Array, change: ColourChange) -> Array:
        """Return a row of the input in other colours, as floats."""
        planes = np.moveaxis(image, self.channel_axis - 1, 0) if self.channel_axis else image[None]
        black = np.array(self.black, np.float32)[:, None]
        span = np.array(self.white, np.float32)[:, None] - black
        order = slice(None, None, -1 if self.is_bgr else 1)
        shares = (planes.reshape(len(planes), -1) - black) / span
        matrix, offset = change.affine(shares.mean(axis=1)[order])
        # Without BLAS, whose threads would take the step's cores.
        shares = np.einsum("oc,cp->op", matrix[order, order].astype(np.float32), shares) + np.float32(offset)
        planes = (shares.clip(0, 1) * span + black).reshape(planes.shape)
        return np.asarray(np.moveaxis(planes, 0, self.channel_axis - 1) if self.channel_axis else planes[0])
