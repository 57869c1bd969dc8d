"""NumPy data, and the one float type that is trained."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Arrays = dict[str, Array]
Shape = tuple[int, ...]

_OTHER_FLOATS = ("float16", "bfloat16", "float64")


def as_training_array(array: Array) -> Array:
    """Return floats as float32, and anything else as it is."""
    if array.dtype.name not in _OTHER_FLOATS:
        return array
    if array.dtype == np.float64:  # masks are filled with the type's lowest number, which must stay finite
        largest = np.finfo(np.float32).max
        array = np.where(np.isfinite(array), np.clip(array, -largest, largest), array)
    return array.astype(np.float32)
