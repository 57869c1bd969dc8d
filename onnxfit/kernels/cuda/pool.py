"""MaxPool without the faults of the CUDA kernel that finds indices, which also serves every dilated pool.

That kernel starts its search from a window's first value less 1, so it finds nothing where that is a mask's −10⁹. And
it moves a window that starts in the padding to the edge, which puts dilated taps on the wrong pixels.

So the values come from cuDNN, or from the taps. The indices are a node of their own, which evaluation leaves out.
"""

import math
from dataclasses import replace

import numpy as np

from onnxfit.compiler.backend import AnyKernel, ForwardKernel
from onnxfit.compiler.lowerings.windows import Window, explicit, windows
from onnxfit.compiler.tape import TapeEntry
from onnxfit.compiler.tensor import FLOAT, Tensor

_LARGEST = 2.0**23
"""In the search for indices, the values beyond this tie. Up to here, a float still changes when 1 is taken from it."""
_SCALE = 2.0**-40
"""A power of two keeps the order exactly, and with this one only values beyond 2⁶³ tie."""


def _padded(x: Tensor, axes: list[Window], fill: float) -> tuple[Tensor, list[Window]]:
    """Return the tensor with its padding, and the windows on that."""
    padded = x.pad([0, 0, *(axis.before for axis in axes)], [0, 0, *(axis.after for axis in axes)], fill)
    lengths = padded.shape[2:]
    return padded, [replace(axis, length=n, before=0, after=0) for axis, n in zip(axes, lengths, strict=True)]


def _values(x: Tensor, axes: list[Window]) -> Tensor:
    is_dilated = any(axis.dilation > 1 for axis in axes)
    if is_dilated or any(axis.before != axis.after for axis in axes):  # cuDNN pads both sides alike
        x, axes = _padded(x, axes, -math.inf)
    if not is_dilated:
        return x.apply("MaxPool", **explicit(axes))
    for position, axis in enumerate(axes, start=2):
        x = x.g.op("ReduceMax", x.take(axis.positions(), position), [position + 1], keepdims=0)
    return x


def _indices(x: Tensor, axes: list[Window], storage_order: int) -> Tensor:
    g = x.g
    clipped = g.op("Clip", x * _SCALE, x.like(-_LARGEST), x.like(_LARGEST))
    if not any(axis.dilation > 1 and axis.before for axis in axes):
        return g.ops("MaxPool", [clipped], explicit(axes) | {"storage_order": storage_order}, outputs=2)[1]

    padded, padded_axes = _padded(clipped, axes, -_LARGEST - 1)
    _, found = g.ops("MaxPool", [padded], explicit(padded_axes), outputs=2)
    plane = x.shape[2:]
    pixels = np.arange(math.prod(plane)).reshape(plane, order="F" if storage_order else "C")
    unpadded = np.pad(pixels, [(axis.before, axis.after) for axis in axes], "edge").ravel()
    return found / unpadded.size * pixels.size + g.constant(unpadded).take(found % unpadded.size, 0)


def _max_pool(s: TapeEntry) -> list[Tensor]:
    axes = windows(s.x.shape[2:], s.attrs["kernel_shape"], s.attrs)
    return [_values(s.x, axes), _indices(s.x, axes, s.attrs.get("storage_order", 0))]


def _is_lowered(s: TapeEntry) -> bool:
    """The lowering asks for both outputs, and has turned `ceil_mode` into padding."""
    is_static = s.x.static_shape is not None
    return s.x.dtype == FLOAT and is_static and len(s.outputs) == 2 and not s.attrs.get("ceil_mode")


KERNELS: list[AnyKernel] = [
    ForwardKernel(ops=["MaxPool"], runs_on=lambda backend: backend.cuda, matches=_is_lowered, build=_max_pool)
]
