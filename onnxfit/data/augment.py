"""Seeded flips and crops of the training images, and of the targets that have a value for each pixel."""

from dataclasses import dataclass

import numpy as np

from onnxfit.config.data import AugmentConfig
from onnxfit.core.arrays import Array, Arrays, Shape
from onnxfit.core.errors import Notice, Refusal
from onnxfit.data import remedies
from onnxfit.data.examples import Examples

_CROP_SHARE = 8
"""A crop shifts an image by up to its side divided by this."""


@dataclass(frozen=True)
class Augmentation:
    config: AugmentConfig
    size: tuple[int, int]
    height_axes: dict[str, int]
    """The axis of the height, for each column that is moved. The width is the next axis."""

    def apply(self, batch: Arrays, rng: np.random.Generator) -> Arrays:
        rows = len(next(iter(batch.values())))
        height, width = self.size
        ys = self._positions(height, rows, rng)
        xs = self._positions(width, rows, rng)
        if self.config.flip:
            xs = np.where(rng.random((rows, 1)) < 0.5, xs[:, ::-1], xs)
        moved = {}
        for name, axis in self.height_axes.items():
            images = zip(batch[name], ys, xs, strict=True)
            moved[name] = np.stack([image.take(y, axis - 1).take(x, axis) for image, y, x in images])
        return batch | moved

    def _positions(self, side: int, rows: int, rng: np.random.Generator) -> Array:
        """Return for each row the pixels to read along one axis, mirrored at the edges."""
        reach = min(side - 1, max(1, side // _CROP_SHARE)) if self.config.crop else 0
        shifted = np.arange(side) + rng.integers(-reach, reach + 1, (rows, 1))
        return np.asarray(side - 1 - np.abs(side - 1 - np.abs(shifted)))


def plan_augmentation(
    config: AugmentConfig, examples: Examples, images: dict[str, int], labels: list[str]
) -> tuple[Augmentation | None, list[Notice]]:
    """Decide which columns move with the images.

    `images` gives the height axis of each input that takes images. `labels` are the targets that stay true when
    their image is moved.
    """
    if not (config.flip or config.crop):
        return None, []
    if not images:
        raise _cannot_augment("`data.augment` needs a model that takes images.")
    first, axis = next(iter(images.items()))
    height, width = examples.columns[first].row_shape[axis - 1 : axis + 1]
    axes = {}
    notices = []
    for name, column in examples.columns.items():
        if found := _height_axis(column.row_shape, (height, width), images.get(name, axis)):
            axes[name] = found
        elif sum(size > 1 for size in column.row_shape) > 1:
            detail = f"`data.augment` cannot move {column.source!r} with the images, since it has another size."
            raise _cannot_augment(detail)
        elif name not in labels:
            notices.append(Notice("not_augmented", f"{column.source!r} stays as it is when its image is moved."))
    return Augmentation(config, (height, width), axes), notices


def _cannot_augment(detail: str) -> Refusal:
    return Refusal("invalid_config", detail, remedies=[remedies.NO_AUGMENTING], setting="data.augment")


def _height_axis(row_shape: Shape, size: tuple[int, int], usual: int) -> int | None:
    axes = [axis for axis in range(1, len(row_shape)) if row_shape[axis - 1 : axis + 1] == size]
    return usual if usual in axes else next(iter(axes), None)
