"""The CPU kernels' layout: [N, C, H, W] lies in memory as [N, C/B, H, W, B], for a block of B channels.

A tensor may have a *twin* in that layout, shaped [N, C, 1, H·W] with C rounded up to whole blocks. What the extra
channels hold is finite, and is never read into a result. Whichever of the two nothing reads is left out of the graph,
so a run of operators that all have blocked forms converts only at its ends.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from onnxfit.compiler.tensor import Tensor, concat
from onnxfit.core.arrays import Array, Shape

_DOMAIN = "com.microsoft.nchwc"


def kernel(op: str, inputs: Sequence[Tensor | None], shape: Iterable[int], **attrs: Any) -> Tensor:
    x, last = inputs[0], max(i for i, tensor in enumerate(inputs) if tensor)
    assert x is not None
    return x.g.special(op, _DOMAIN, inputs[: last + 1], [shape], **attrs)[0]


def rounded(x: Tensor, channels: int) -> int:
    """Up to whole blocks."""
    return -(-channels // x.g.backend.block) * x.g.backend.block


def widened(x: Tensor, axis: int) -> Tensor:
    """With zeros up to whole blocks."""
    return x.pad([0] * x.rank, [(rounded(x, size) - size) * (i == axis) for i, size in enumerate(x.shape)])


def to_blocks(x: Tensor) -> Tensor:
    rows, channels = x.shape[:2]
    whole = widened(x.reshape([rows, channels, 1, -1]), 1)
    return whole if whole.shape[3] == 1 else kernel("ReorderInput", [whole], whole.shape)


def from_blocks(twin: Tensor, shape: Shape) -> Tensor:
    if twin.shape[3] == 1:
        return twin.narrow(1, 0, shape[1]).reshape(shape)
    return kernel("ReorderOutput", [twin], [*shape[:2], *twin.shape[2:]], channels=shape[1]).reshape(shape)


def twin_of(x: Tensor) -> Tensor:
    if x.twin is None and (twin := to_blocks(x)).shape[3] > 1:  # of a single pixel it may be the tensor itself
        x.twin = twin
    return x.twin or twin


def with_twin(twin: Tensor, shape: Shape) -> Tensor:
    twin = twin.reshape([*twin.shape[:2], 1, -1])
    x = from_blocks(twin, shape)
    if twin.shape[3] > 1:
        x.twin = twin
    return x


def pixels(twin: Tensor) -> Tensor:
    """As [N·C/B, H·W, B], to pick pixels along axis 1."""
    return twin.reshape([-1, twin.count([2, 3]), twin.g.backend.block])


def pick(x: Tensor, positions: Array, axis: int) -> Tensor:
    if np.array_equal(positions.ravel(), np.arange(x.shape[axis])):
        return x
    return x.take(positions.ravel().astype(np.int32), axis)


def place(parts: Sequence[Tensor], positions: Array) -> Tensor:
    """Picks from the pixels of all parts, with −1 for zero. Where `positions` has layers, they are summed."""
    zero = [parts[0].g.zeros([parts[0].shape[0], 1, parts[0].shape[2]])] if (positions < 0).any() else []
    joined = concat([*parts, *zero], 1)
    layers = [pick(joined, layer, 1) for layer in np.atleast_2d(positions)]
    return sum(layers[1:], start=layers[0])
