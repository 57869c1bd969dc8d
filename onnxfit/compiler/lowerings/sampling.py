"""Operators that read an image between its pixels, as weighted gathers. Gradients reach the coordinates too."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from onnxfit.compiler.lowerings.registry import lowers
from onnxfit.compiler.lowerings.windows import windows
from onnxfit.compiler.tensor import INT64, Mismatch, Tensor, add_all
from onnxfit.compiler.versions import ModelNode

Tap = tuple[Tensor, Tensor]
"""Positions along one axis, and their weights."""


def sample(
    image: Tensor, pixels: Sequence[Tensor], mode: str = "linear", padding: str = "zeros", margin: float = 0
) -> Tensor:
    """Read an image [N, C, …] at P points, and return [N, C, P]. `pixels` has a coordinate [N, 1, P] for each axis.

    Padding by reflection turns back at `margin` past the centres of the edge pixels.
    """
    rows, channels, *sizes = image.shape
    flat_image = image.reshape([rows, channels, -1])
    taps = [_taps(at, size, mode, padding, margin) for at, size in zip(pixels, sizes, strict=True)]
    terms = []
    for corner in itertools.product(*taps):
        flat = add_all([position * math.prod(sizes[i + 1 :]) for i, (position, _) in enumerate(corner)])
        term = image.g.op("GatherElements", flat_image, flat.broadcast_to([rows, channels, flat.shape[2]]), axis=2)
        for _, weight in corner:
            term *= weight
        terms.append(term)
    return add_all(terms)


def _taps(at: Tensor, size: int, mode: str, padding: str, margin: float) -> list[Tap]:
    """Return the pixels along one axis that are mixed for the coordinates `at`."""
    low = -margin
    high = size - 1 + margin

    def padded(t: Tensor) -> Tensor:
        if padding == "reflection" and high > low:
            period = 2 * (high - low)
            phase = t - low - ((t - low) / period).apply("Floor") * period
            t = high - (phase - (high - low)).apply("Abs")
        return t.g.op("Clip", t, t.like(0), t.like(size - 1))

    def tap(position: Tensor, weight: Tensor) -> Tap:
        if padding == "zeros":
            weight *= ((position > -0.5) & (position < size - 0.5)).cast()
        return padded(position).apply("Round").cast(INT64), weight

    if padding != "zeros" and "cubic" not in mode:
        at = padded(at)
    if mode == "nearest":
        return [tap(at.apply("Round"), at.like(1))]
    left = at.apply("Floor")
    t = at - left
    if "linear" in mode:
        return [tap(left, 1 - t), tap(left + 1, t)]
    near = [(1.25 * d - 2.25) * d * d + 1 for d in (t, 1 - t)]  # Keys' kernel with a = -0.75
    far = [((-0.75 * d + 3.75) * d - 6) * d + 3 for d in (t + 1, 2 - t)]
    return [tap(left - 1, far[0]), tap(left, near[0]), tap(left + 1, near[1]), tap(left + 2, far[1])]


@lowers("GridSample")
def grid_sample(n: ModelNode) -> Tensor:
    rows, channels, *sizes = n.x.shape
    grid = n[1]
    margin = 0 if n.attrs["align_corners"] else 0.5
    units = grid.reshape([rows, 1, -1, len(sizes)]).unstack(3)[::-1]
    pixels = [(unit + 1) * ((size - 1) / 2 + margin) - margin for unit, size in zip(units, sizes, strict=True)]
    y = sample(n.x, pixels, n.attrs["mode"], n.attrs["padding_mode"], margin)
    return y.reshape([rows, channels, *grid.shape[1:-1]])


@lowers("AffineGrid")
def affine_grid(n: ModelNode) -> Tensor:
    n.x.require_rank(3)
    sizes = n[1].ints()[2:]
    if min(sizes) < 1:
        raise Mismatch(f"a grid cannot have the sizes {sizes}")
    edges = [1 if n.attrs["align_corners"] else 1 - 1 / size for size in sizes]
    axes = np.meshgrid(*(np.linspace(-e, e, size) for e, size in zip(edges, sizes, strict=True)), indexing="ij")
    points = np.stack([*axes[::-1], np.ones(sizes)], axis=-1).reshape(-1, len(sizes) + 1)
    return (n.x.like(points) @ n.x.swap(1, 2)).reshape([n.x.shape[0], *sizes, len(sizes)])


@lowers("DeformConv")
def deformable_conv(n: ModelNode) -> Tensor:
    """Sample each kernel element at its shifted place, and weight the samples by a 1×1 convolution."""
    rows, _, *sizes = n.x.shape
    weight = n[1]
    rank = len(sizes)
    axes = windows(sizes, weight.shape[2:], n.attrs)
    images = rows * n.attrs["offset_group"]
    counts = [window.count for window in axes]
    cells = weight.count(range(2, weight.rank))
    indices = np.indices([*weight.shape[2:], *counts]).reshape(2 * rank, -1)
    shifts = n[2].reshape([images, cells, rank, -1]).unstack(2)
    pixels = [
        shift.reshape([images, 1, -1]) + window.positions()[indices[rank + i], indices[i]]
        for i, (shift, window) in enumerate(zip(shifts, axes, strict=True))
    ]
    samples = sample(n.x.reshape([images, -1, *sizes]), pixels)
    if mask := n.optional(4):
        samples *= mask.reshape([images, 1, -1])
    kernel = weight.reshape([weight.shape[0], -1, 1])
    pointwise = {"group": n.attrs["group"], "kernel_shape": [1], "strides": [1], "dilations": [1], "pads": [0, 0]}
    y = n.g.op("Conv", samples.reshape([rows, -1, math.prod(counts)]), kernel, n.optional(3), **pointwise)
    return y.reshape([rows, -1, *counts])
