"""A fixed linear map along one axis. Averaging and resizing are one such map for each spatial axis."""

import numpy as np

from onnxfit.compiler.tensor import FLOAT, Tensor
from onnxfit.core.arrays import Array

DENSE_LIMIT = 1 << 20  # matrix entries; up to here a matrix product beats a gather, forwards and backwards


def map_axis(x: Tensor, axis: int, positions: Array, weights: Array) -> Tensor:
    """y[i] = Σₖ weights[i, k] · x[positions[i, k]] along the axis. Positions outside it count as zero."""
    x.require_elements([axis])
    length = x.shape[axis]
    count = len(positions)
    weights = np.where((positions >= 0) & (positions < length), weights, 0).astype(np.float32)
    positions = np.clip(positions, 0, length - 1)
    picks_one = positions.shape[1] == 1 and (weights == 1).all()
    if picks_one and np.array_equal(positions[:, 0], np.arange(length)):
        return x
    is_large = length * count > DENSE_LIMIT
    if picks_one and (x.dtype != FLOAT or is_large):
        return x.take(positions[:, 0], axis)

    shape = [*x.shape[:axis], count, *x.shape[axis + 1 :]]
    if is_large:
        taps = x.take(positions, axis) * weights.reshape([*weights.shape, *[1] * (x.rank - axis - 1)])
        return taps.sum([axis + 1]).reshape(shape)
    matrix = np.zeros((count, length), np.float32)
    np.add.at(matrix, (np.arange(count)[:, None], positions), weights)
    if axis == x.rank - 1:
        return (x.reshape([-1, length]) @ matrix.T.copy()).reshape(shape)
    return (x.like(matrix) @ x.reshape([-1, length, x.count(range(axis + 1, x.rank))])).reshape(shape)
