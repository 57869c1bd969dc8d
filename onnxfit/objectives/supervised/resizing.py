"""Scores that are smaller than their mask, as SegFormer's are. They are resized bilinearly, with half-pixel centres."""

import math

import numpy as np

from onnxfit.compiler.lowerings.axis_map import map_axis
from onnxfit.compiler.tensor import Tensor
from onnxfit.core.arrays import Array, Shape

_LONGEST_STRIDE = 64


def shape_at_the_mask(output: Shape, target: Shape, channels_last: bool) -> Shape | None:
    """Return the output's shape at the target's height and width, if a stride is all that lies between them.

    Any other difference may be a crop, as in a U-Net without padding. Both shapes are those of a row.
    `channels_last` decides where the sizes leave it open.
    """
    if len(output) not in (2, 3) or len(target) not in (2, 3):
        return None
    if _sizes(target) in (_sizes(output), _sizes(output[1:]), _sizes(output[:-1])):
        return None
    for start in sorted(range(len(output) - 1), reverse=not channels_last):
        size = output[start : start + 2]
        channels = math.prod(output[:start] + output[start + 2 :])
        for mask in (target[:2], target[-2:]):
            if min(size) > 1 and is_strided(size, mask) and math.prod(target) // math.prod(mask) in (1, channels):
                return (*output[:start], *mask, *output[start + 2 :])
    return None


def _sizes(shape: Shape) -> list[int]:
    return sorted(size for size in shape if size != 1)


def is_strided(size: Shape, mask: Shape) -> bool:
    return any(
        all(small in (large // stride, math.ceil(large / stride)) for small, large in zip(size, mask, strict=True))
        for stride in range(2, _LONGEST_STRIDE + 1)
    )


def resized_tensor(scores: Tensor, row_shape: Shape) -> Tensor:
    for axis, size in enumerate(row_shape, start=1):
        if size != scores.shape[axis]:
            scores = map_axis(scores, axis, *_taps(scores.shape[axis], size))
    return scores


def resized_array(scores: Array, row_shape: Shape) -> Array:
    for axis, size in enumerate(row_shape, start=1):
        if size != scores.shape[axis]:
            positions, weights = _taps(scores.shape[axis], size)
            below, above = (scores.take(x, axis) for x in positions.T)
            below *= weights[:, 0].reshape(-1, *[1] * (len(row_shape) - axis))
            above *= weights[:, 1].reshape(-1, *[1] * (len(row_shape) - axis))
            scores = np.add(below, above, out=below)
    return scores


def _taps(length: int, size: int) -> tuple[Array, Array]:
    """Return for each new position its two neighbours among the old ones, and their weights."""
    centres = np.clip((np.arange(size) + 0.5) * length / size - 0.5, 0, length - 1)
    below = centres.astype(np.int64)
    shares = (centres - below).astype(np.float32)
    return np.stack([below, np.minimum(below + 1, length - 1)], axis=1), np.stack([1 - shares, shares], axis=1)
