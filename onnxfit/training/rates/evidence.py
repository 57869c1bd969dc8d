"""Tells trained weights from those that were only just drawn, by their values.

Every usual initialisation draws the rows of a matrix independently, or makes them orthogonal. The squared cosine of two
independent rows of n values is 1/n on average. Training makes rows alike, which raises it.
"""

import math
from collections.abc import Sequence

import numpy as np

from onnxfit.core.arrays import Array

_ROWS, _COLUMNS = 128, 512
"""All that is read of a matrix, so that a large one stays on the disk."""
_LEAST_EXCESS = 0.05
_DEVIATIONS = 4


def corner(matrix: Array) -> Array:
    """Return some of the rows, each cut short. A kernel has a row for each filter."""
    matrix = np.squeeze(matrix)
    rows = matrix.reshape(len(matrix) if matrix.ndim > 1 else 1, -1)
    return rows[:: math.ceil(len(rows) / _ROWS), :_COLUMNS].astype(np.float64)


def root_mean_square(values: Array) -> float:
    return float(np.sqrt(np.mean(np.square(values, dtype=np.float64))))


def has_alike_rows(matrix: Array) -> bool:
    """Return whether the rows are more alike than chance makes them."""
    rows = corner(matrix)
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    alive = lengths[:, 0] > 0
    rows = rows[alive] / lengths[alive]
    count, width = rows.shape
    if count < 2:
        return False
    pairs = count * (count - 1) / 2
    squared_cosines = (np.square(rows @ rows.T).sum() - count) / 2
    excess = squared_cosines / pairs * width - 1
    return bool(excess > max(_LEAST_EXCESS, _DEVIATIONS * math.sqrt(2 / pairs)))


def is_untrained_layer(matrices: Sequence[Array], vectors: Sequence[Array]) -> bool:
    """A last layer has too few rows for their likeness to clear it, so it must also show how it was started.

    Keras, timm and transformers start a bias at one value. PyTorch draws the weights evenly from ±1/√inputs.
    """
    if not matrices or any(map(has_alike_rows, matrices)):
        return False
    has_even_bias = bool(vectors) and all(np.ptp(v) == 0 and (v.size > 1 or not v.any()) for v in vectors)
    return has_even_bias or all(map(_fills_pytorchs_range, matrices))


def _fills_pytorchs_range(matrix: Array) -> bool:
    """The inputs lie on the first axis, or on the others. A few steps would take some weight past the bound."""
    values = corner(matrix)
    largest = np.abs(values).max()
    nearly = 1 - 10 / values.size
    return any(nearly < largest * math.sqrt(inputs) < 1.001 for inputs in (len(matrix), matrix.size / len(matrix)))
