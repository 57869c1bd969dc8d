"""Other values for a model's weights, with which a probe shows what its rows will do once it is trained."""

from collections.abc import Callable

import numpy as np

from onnxfit.core.arrays import Array, Arrays
from onnxfit.model.edit import is_fill


def in_place_of_zeros(tensors: Arrays, rows: int) -> Arrays:
    """A layer that starts at zero hides what lies before it. The new values are alike along any axis of the rows."""
    if rows == 1:
        return {}
    rng = np.random.default_rng(0)
    awake = {}
    for name, x in tensors.items():
        if x.size and x.flat[0] == 0 and is_fill(x):
            values = rng.random([1 if size == rows else size for size in x.shape], np.float32) / 10
            awake[name] = np.broadcast_to(values, x.shape).astype(x.dtype)
    return awake


def find_repeated(tensors: Arrays, rows: int, tells_rows_apart: Callable[[Arrays], bool]) -> dict[str, int]:
    """Return the weights that hold one copy for each row of a fixed batch, with the axis of those copies.

    Trained apart, they would make a row's result depend on its position. `tells_rows_apart` probes for that.
    """
    candidates = [(name, axis) for name, x in tensors.items() for axis in range(x.ndim) if _repeats(x, axis, rows)]
    return {name: axis for name, axis in candidates if tells_rows_apart({name: _made_unequal(tensors[name], axis)})}


def _repeats(x: Array, axis: int, rows: int) -> bool:
    if x.ndim < 2 or rows == 1 or x.shape[axis] != rows:
        return False
    first, *others = np.moveaxis(x, axis, 0)
    return all(np.array_equal(first, other) for other in others)


def _made_unequal(x: Array, axis: int) -> Array:
    changed = np.array(x)
    first = np.moveaxis(changed, axis, 0)[0]
    first += np.random.default_rng(0).random(first.shape).astype(x.dtype)
    return changed
