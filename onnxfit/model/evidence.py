"""What a tensor's values tell: whether a formula gave them, or training did."""

import numpy as np

from onnxfit.core.arrays import Array
from onnxfit.model.edit import blocks, is_fill

_MASK_VALUE = -1e4
_CORNER = 32  # positions along each axis; enough to recognise a table, however large it is
_LEAST_NOISE = 8  # elements; fewer could be anything


def looks_learned(array: Array) -> bool:
    """Masks, grids and tables of sines hold a 0, a 1 or another round number. Trained weights hardly ever do."""
    if array.size == 1 or is_fill(array):
        return False
    round_numbers = sum(np.count_nonzero(block * 2 == np.round(block * 2)) for block in blocks(array))
    if not round_numbers:
        return True
    # In 16 bits, a few trained weights are round by chance.
    return bool(array.dtype.itemsize < 4 and round_numbers / array.size < 0.1 and array.all())


def is_noise(array: Array) -> bool:
    """Return whether the array has enough values to judge, and nothing but chance or training explains them."""
    return array.size >= _LEAST_NOISE and not is_fill(array) and not follows_a_formula(array)


def follows_a_formula(array: Array) -> bool:
    """Return whether the array is a mask, a grid, a ramp or a table of sines."""
    if array.size < 2 or is_fill(array):
        return False
    return is_mask(array) or _has_few_levels(array) or _is_ramp(array) or is_sine_table(array)


def is_mask(array: Array) -> bool:
    return bool(array.min() <= _MASK_VALUE)


def is_vector(array: Array) -> bool:
    return bool(array.size == max(array.shape))


def are_frequencies(array: Array) -> bool:
    """Return whether the array falls from 1 towards 0, as a rotary embedding's frequencies do."""
    if not is_vector(array) or array.size < 2:
        return False
    values = array.ravel().astype(float)
    return bool(values[0] == 1 and values[-1] > 0 and (np.diff(values) < 0).all())


def is_sine_table(array: Array) -> bool:
    """Return whether the array holds sines of positions, to its type's precision. Any training would spoil that."""
    table = np.squeeze(array)
    if table.ndim < 2:
        return False
    tolerance = {"float16": 4e-3, "bfloat16": 2e-2}.get(array.dtype.name, 2e-5)
    for axis in (0, table.ndim - 1):
        corner = np.moveaxis(table, axis, -1)[(slice(_CORNER),) * (table.ndim - 1)].astype(np.float64)
        rows = corner.reshape(-1, corner.shape[-1])
        if not np.isfinite(rows).all() or (rows == rows[-1]).all():
            continue
        if _pairs_sines_with_cosines(rows, tolerance) or (table.ndim == 2 and _oscillates(rows, tolerance)):
            return True
    return False


def _pairs_sines_with_cosines(rows: Array, tolerance: float) -> bool:
    """sin² + cos² = 1, so a row's mean square is a half. A row of zeros stands for padding or a class token."""
    filled = rows[rows.any(axis=1)]
    if len(filled) < 3 or rows.shape[1] < 4 or np.abs(rows).max() > 1 or np.isin(rows, (-1, 0, 1)).all():
        return False
    return bool(np.abs(np.square(filled).mean(axis=1) - 0.5).max() < tolerance)


def _oscillates(rows: Array, tolerance: float) -> bool:
    """A column of any frequency ω, phase and amplitude has x[t−1] + x[t+1] = 2·cos(ω)·x[t]."""
    if len(rows) < 5:
        return False
    middle = rows[1:-1]
    neighbours = rows[:-2] + rows[2:]
    factor = (middle * neighbours).sum(axis=0) / np.maximum(np.square(middle).sum(axis=0), 1e-30)
    # Rows that are all but empty would fit as well.
    is_filled = np.count_nonzero(middle) > middle.size / 2
    return bool(is_filled and np.abs(neighbours - factor * middle).max() < tolerance * np.abs(rows).max())


def _has_few_levels(array: Array) -> bool:
    """Masks, grids and windows repeat their values, or hold only round ones."""
    sample = next(blocks(array)).astype(np.float64)
    levels = np.unique(sample)
    # A 16-bit type has so few numbers that trained weights repeat too.
    most = sample.size // 2 if array.dtype.itemsize >= 4 else min(sample.size // 2, 32)
    return len(levels) <= most or bool((levels * 16 == np.round(levels * 16)).all())


def _is_ramp(array: Array) -> bool:
    """Frequencies, bin edges and schedules only rise or only fall."""
    if not is_vector(array) or array.size < _LEAST_NOISE:
        return are_frequencies(array)
    steps = np.diff(array.ravel().astype(np.float64))
    return bool((steps >= 0).all() or (steps <= 0).all())
