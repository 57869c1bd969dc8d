"""MaxPool in the blocked layout. The runtime finds indices one element at a time, so the gradient does without them."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from onnxfit.compiler.lowerings.windows import explicit, windows
from onnxfit.compiler.tensor import Tensor
from onnxfit.core.arrays import Shape
from onnxfit.kernels.blocked import kernel, pick, pixels, place, twin_of, with_twin

_MOST_TAPS = 9


def suits(x: Tensor, attrs: Mapping[str, Any]) -> bool:
    is_small = math.prod(attrs["kernel_shape"]) <= _MOST_TAPS and set(attrs["dilations"]) == {1}
    return x.twin is not None and x.rank == 4 and is_small and min(attrs["strides"]) > 1


def max_pool(x: Tensor, attrs: Mapping[str, Any], shape: Shape) -> Tensor:
    twin, axes = twin_of(x), windows(x.shape[2:], attrs["kernel_shape"], dict(attrs))
    planes = twin.reshape([*twin.shape[:2], *x.shape[2:]])
    return with_twin(kernel("MaxPool", [planes], [*twin.shape[:2], *shape[2:]], **explicit(axes)), shape)


def max_pool_gradient(x: Tensor, y: Tensor, dy: Tensor, attrs: Mapping[str, Any]) -> Tensor:
    """Tap by tap, the gradient is passed on until it meets the window's first maximum."""
    axes = windows(x.shape[2:], attrs["kernel_shape"], dict(attrs))
    rows, columns = (axis.positions().clip(0, axis.length - 1).T for axis in axes)  # padding repeats the edge
    taps = np.array([(row[:, None] * x.shape[3] + column).ravel() for row in rows for column in columns])
    image, largest, rest = (pixels(twin_of(tensor)) for tensor in (x, y, dy))
    taken = []
    for positions in taps[:-1]:
        passed = rest * (largest - pick(image, positions, 1)).is_positive()
        taken.append(rest - passed)
        rest = passed

    order = np.argsort(taps, axis=None, kind="stable")
    targets = taps.ravel()[order]
    layers = np.arange(len(order)) - np.searchsorted(targets, targets)  # windows overlap
    sources = np.full((layers.max() + 1, image.shape[1]), -1)
    sources[layers, targets] = order
    return with_twin(place([*taken, rest], sources).reshape(twin_of(x).shape), x.shape)
