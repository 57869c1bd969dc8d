"""Seeded changes of the training images, and of the targets that have a value for each pixel."""

import math
from dataclasses import dataclass, field

import numpy as np

from onnxfit.config.data import AugmentConfig
from onnxfit.core.arrays import Array, Arrays, Shape
from onnxfit.core.errors import Notice, Refusal, Remedy
from onnxfit.data import remedies
from onnxfit.data.binding import Preparation
from onnxfit.data.colours import ColourChange, Levels
from onnxfit.data.examples import Column, Examples, chunks, first_offender

SHIFT_SHARE = 8
"""`crop` shifts an image by up to its side divided by this."""
_SMALLEST_AREA = 0.35
"""Of the part that `scale` takes. The images have the model's size already, so a smaller one would be a blur."""
_MOST_STRETCH = 4 / 3
_WHITES = (1, 255)
"""Those that arrays of floats may have."""


@dataclass(frozen=True)
class Augmentation:
    config: AugmentConfig
    size: tuple[int, int]
    height_axes: dict[str, int]
    """The axis of the height, for each column that is moved. The width is the next axis."""
    blended: list[str] = field(default_factory=list)
    """The columns that `scale` interpolates. The others hold labels, and take the nearest pixel's."""
    levels: dict[str, Levels] = field(default_factory=dict)
    """For each column whose colours change."""

    def apply(self, batch: Arrays, rng: np.random.Generator) -> Arrays:
        rows = len(next(iter(batch.values())))
        batch = batch | self._moved(batch, rows, rng)
        changes = [ColourChange.draw(rng) for _ in range(rows if self.levels else 0)]
        for name, levels in self.levels.items():
            batch[name] = _stacked(list(map(levels.changed, batch[name], changes)), batch[name].dtype)
        return batch

    def _moved(self, batch: Arrays, rows: int, rng: np.random.Generator) -> Arrays:
        height, width = self.size
        ys = self._positions(height, rows, rng)
        xs = self._positions(width, rows, rng)
        if self.config.flip:
            xs = np.where(rng.random((rows, 1)) < 0.5, xs[:, ::-1], xs)
        if self.config.scale:
            area = rng.uniform(_SMALLEST_AREA, 1, (rows, 1))
            stretch = _MOST_STRETCH ** rng.uniform(-1, 1, (rows, 1))
            ys = _within_a_part(ys, np.sqrt(area / stretch), rng)
            xs = _within_a_part(xs, np.sqrt(area * stretch), rng)
        moved = {}
        for name, axis in self.height_axes.items():
            read = _interpolated if name in self.blended else _nearest
            images = [read(read(image, y, axis - 1), x, axis) for image, y, x in zip(batch[name], ys, xs, strict=True)]
            moved[name] = _stacked(images, batch[name].dtype)
        return moved

    def _positions(self, side: int, rows: int, rng: np.random.Generator) -> Array:
        """Return for each row the pixels to read along one axis, mirrored at the edges."""
        reach = min(side - 1, max(1, side // SHIFT_SHARE)) if self.config.crop else 0
        shifted = np.arange(side) + rng.integers(-reach, reach + 1, (rows, 1))
        return np.asarray(side - 1 - np.abs(side - 1 - np.abs(shifted)))


def _within_a_part(positions: Array, shares: Array, rng: np.random.Generator) -> Array:
    """Return where each row's positions fall if a random part of the axis is stretched to the whole."""
    side = positions.shape[1]
    shares = np.minimum(shares, 1)
    starts = rng.random(shares.shape) * (1 - shares) * side
    return np.asarray(np.clip(starts + (positions + 0.5) * shares - 0.5, 0, side - 1))


def _nearest(image: Array, positions: Array, axis: int) -> Array:
    return np.asarray(image.take(np.rint(positions).astype(np.intp), axis))


def _interpolated(image: Array, positions: Array, axis: int) -> Array:
    below = positions.astype(np.intp)
    shares = (positions - below).astype(np.float32).reshape(-1, *[1] * (image.ndim - 1 - axis))
    return np.asarray(image.take(below, axis) * (1 - shares) + image.take(below + 1, axis, mode="clip") * shares)


def _stacked(images: list[Array], dtype: np.dtype) -> Array:
    batch = np.stack(images)
    needs_rounding = batch.dtype.kind == "f" and dtype.kind != "f"
    return np.ascontiguousarray(np.rint(batch) if needs_rounding else batch, dtype)


def plan_augmentation(
    config: AugmentConfig, examples: Examples, inputs: dict[str, Preparation], labels: list[str]
) -> tuple[Augmentation | None, list[Notice]]:
    """Decide what happens to each column. `labels` are the targets that stay true when their image is moved."""
    if not config.is_on:
        return None, []
    columns = examples.columns
    images = {name: preparation.image_axes[0] for name, preparation in inputs.items() if preparation.image_axes}
    if not images:
        raise _cannot_augment("`data.augment` needs a model that takes images.")
    if config.mosaic:
        raise _cannot(config, "mosaic", "is for detectors only.")
    first, axis = next(iter(images.items()))
    height, width = columns[first].row_shape[axis - 1 : axis + 1]
    axes, notices = _moved_columns(columns, (height, width), images, labels) if config.moves else ({}, [])

    blended = []
    if config.scale:
        pixels = [name for name in images if inputs[name].are_pixels]
        blended = [name for name in axes if name in pixels or (name not in labels and _has_amounts(columns[name]))]
    levels = {}
    if config.colour:
        pictures = [name for name in images if inputs[name].are_pixels or _has_amounts(columns[name])] or [first]
        levels = {name: _levels(config, columns[name], inputs[name]) for name in pictures}
        amounts = [column for name, column in columns.items() if name not in (*inputs, *labels)]
        _check_no_image_is_a_target(config, amounts, columns[first].row_shape, axis)
    return Augmentation(config, (height, width), axes, blended, levels), notices


def _moved_columns(
    columns: dict[str, Column], size: tuple[int, int], images: dict[str, int], labels: list[str]
) -> tuple[dict[str, int], list[Notice]]:
    usual_axis = next(iter(images.values()))
    axes = {}
    notices = []
    for name, column in columns.items():
        if found := _height_axis(column.row_shape, size, images.get(name, usual_axis)):
            axes[name] = found
        elif sum(size > 1 for size in column.row_shape) > 1:
            detail = f"`data.augment` cannot move {column.source!r} with the images, since it has another size."
            raise _cannot_augment(detail)
        elif name not in labels:
            notices.append(Notice("not_augmented", f"{column.source!r} stays as it is when its image is moved."))
    return axes, notices


def _height_axis(row_shape: Shape, size: tuple[int, int], usual: int) -> int | None:
    axes = [axis for axis in range(1, len(row_shape)) if row_shape[axis - 1 : axis + 1] == size]
    return usual if usual in axes else next(iter(axes), None)


def _has_amounts(column: Column) -> bool:
    """Tell them from ids, and from a mask of 0 and 1."""
    return column.dtype.kind == "f" and first_offender(column.array, lambda x: (x != 0) & (x != 1)) is not None


def _levels(config: AugmentConfig, column: Column, preparation: Preparation) -> Levels:
    channels = column.row_shape[preparation.channel_axis - 1] if preparation.channel_axis else 1
    if channels not in (1, 3):
        raise _cannot(config, "colour", f"needs grey or RGB images, but {column.source!r} has {channels} channels.")
    if preparation.are_pixels:
        return Levels.of(preparation, channels, np.iinfo(column.array.dtype).max)
    ranges = np.array([(chunk.min(), chunk.max()) for _, chunk in chunks(column.array)], float)
    lowest, highest = ranges.min(), ranges.max()
    white = next((white for white in _WHITES if white / 8 < highest <= white), math.inf)
    if lowest < 0 or white == math.inf:
        cause = f"cannot tell black and white in {column.source!r}, which runs from {lowest:.3g} to {highest:.3g}."
        raise _cannot(config, "colour", f"{cause} Save the images as uint8, and set `data.mean` and `data.std`.")
    return Levels.of(preparation, channels, white)


def _check_no_image_is_a_target(config: AugmentConfig, targets: list[Column], image: Shape, height_axis: int) -> None:
    """The model would learn to undo the change."""

    def channels(shape: Shape) -> Shape:
        return shape[: height_axis - 1] + shape[height_axis + 1 :]

    for target in targets:
        if len(target.row_shape) == len(image) and channels(target.row_shape) == channels(image):
            raise _cannot(config, "colour", f"changes only inputs, but the target {target.source!r} is an image too.")


def _cannot(config: AugmentConfig, name: str, cause: str) -> Refusal:
    remedy = Remedy.setting(f"Augment without {name}", "data.augment", config.model_dump() | {name: False})
    return Refusal("invalid_config", f"`data.augment.{name}` {cause}", remedies=[remedy], setting="data.augment")


def _cannot_augment(detail: str) -> Refusal:
    return Refusal("invalid_config", detail, remedies=[remedies.NO_AUGMENTING], setting="data.augment")
