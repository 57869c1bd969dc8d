"""MaxPool in the NCHWc layout. The runtime finds indices one element at a time, so the gradient does without them."""

import math

import numpy as np

from onnxfit.compiler.backend import AnyKernel, GradientKernel
from onnxfit.compiler.lowerings.windows import Window, explicit, windows
from onnxfit.compiler.tape import TapeEntry
from onnxfit.compiler.tensor import Tensor
from onnxfit.core.arrays import Array
from onnxfit.kernels.native.calls import is_worth_compiling
from onnxfit.kernels.nchwc.layout import forward_kernel, has_nchwc, nchwc_op, pick, pixels, place, twin_of, with_twin
from onnxfit.kernels.nchwc.pool_loop import unpool

LEAST_READS = 2**20
"""The values that a layer's windows read, for its loop to be worth compiling."""
_MOST_TAPS = 9


def _pools_a_twin(s: TapeEntry) -> bool:
    return s.x.twin is not None and s.x.rank == 4 and set(s.attrs["dilations"]) == {1}


def _is_worth_a_loop(s: TapeEntry) -> bool:
    if not _pools_a_twin(s) or any(max(axis.before, axis.after) >= axis.kernel for axis in _windows(s)):
        return False
    return is_worth_compiling(s.g.backend, s.y.size * math.prod(s.attrs["kernel_shape"]), LEAST_READS)


def _is_small_and_strided(s: TapeEntry) -> bool:
    is_small = math.prod(s.attrs["kernel_shape"]) <= _MOST_TAPS
    return _pools_a_twin(s) and is_small and min(s.attrs["strides"]) > 1


def _windows(s: TapeEntry) -> list[Window]:
    return windows(s.x.shape[2:], s.attrs["kernel_shape"], s.attrs)


def _max_pool(s: TapeEntry) -> list[Tensor]:
    twin = twin_of(s.x)
    planes = twin.reshape([*twin.shape[:2], *s.x.shape[2:]])
    pooled = nchwc_op("MaxPool", [planes], [*twin.shape[:2], *s.y.shape[2:]], **explicit(_windows(s)))
    return [with_twin(pooled, s.y.shape), *s.outputs[1:]]


def _taps(s: TapeEntry) -> Array:
    """Return the pixel that each tap reads in each window, as [taps, windows]. Padding repeats the edge."""
    rows, columns = (axis.positions().clip(0, axis.length - 1).T for axis in _windows(s))
    width = s.x.shape[3]
    return np.array([(row[:, None] * width + column).ravel() for row in rows for column in columns])


def _readers(taps: Array, count: int) -> Array:
    """Invert `taps`: a column for each pixel lists who reads it, filled up with −1. Windows may overlap."""
    order = np.argsort(taps, axis=None, kind="stable")
    read = taps.ravel()[order]
    repeat = np.arange(len(order)) - np.searchsorted(read, read)
    readers = np.full((repeat.max() + 1, count), -1)
    readers[repeat, read] = order
    return readers


def _max_pool_gradient(s: TapeEntry, dy: Tensor) -> Tensor:
    """Tap by tap, the gradient is passed on until it meets the window's first maximum."""
    taps = _taps(s)
    with s.g.without_kernels():
        image = pixels(twin_of(s.x))
        largest = pixels(twin_of(s.y))
        rest = pixels(twin_of(dy))
        taken = []
        for positions in taps[:-1]:
            passed = rest * (largest - pick(image, positions, 1)).is_positive()
            taken.append(rest - passed)
            rest = passed
        dx = place([*taken, rest], _readers(taps, image.shape[1]))
        return with_twin(dx.reshape(twin_of(s.x).shape), s.x.shape)


def _gradient_by_loop(s: TapeEntry, dy: Tensor) -> Tensor:
    with s.g.without_kernels():
        return with_twin(unpool(twin_of(s.x), twin_of(dy), _windows(s)), s.x.shape)


KERNELS: list[AnyKernel] = [
    forward_kernel(["MaxPool"], lambda s: _is_small_and_strided(s) or _is_worth_a_loop(s), _max_pool),
    GradientKernel(ops=["MaxPool"], runs_on=has_nchwc, matches=_is_worth_a_loop, build=_gradient_by_loop),
    GradientKernel(ops=["MaxPool"], runs_on=has_nchwc, matches=_is_small_and_strided, build=_max_pool_gradient),
]
