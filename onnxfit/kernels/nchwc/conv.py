"""A convolution, its transpose and its weight gradient, all three through the CPU's blocked convolution kernel.

The runtime uses that kernel only for constant weights, which it reorders once. Here the graph reorders them each step.
The kernel has three forms, with these layouts of the weights (i and o run within a block):

    dense        [O/B, I/B, taps, i, o]
    depthwise    [C/B, taps, c]
    few inputs   [O/B, I, taps, o]      for fewer than B input channels, which it reads in the plain layout
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from onnxfit.compiler.backend import AnyKernel, GradientKernel
from onnxfit.compiler.gradients.conv import conv as conv_rule
from onnxfit.compiler.lowerings.windows import Window, explicit, windows
from onnxfit.compiler.tape import Gradients, TapeEntry
from onnxfit.compiler.tensor import Tensor
from onnxfit.core.arrays import Array, Shape
from onnxfit.kernels.nchwc.elementwise import Affine
from onnxfit.kernels.nchwc.layout import (
    forward_kernel,
    from_blocks,
    has_nchwc,
    nchwc_op,
    pad_to_blocks,
    pick,
    pixels,
    place,
    round_up,
    to_blocks,
    twin_of,
    with_twin,
)

_FEW_CHANNELS = 4


def _suits(s: TapeEntry) -> bool:
    """Dense or depthwise, in one or two dimensions, and wide enough to fill half a block."""
    if "group" not in s.attrs or s[1].rank not in (3, 4):
        return False
    outputs, inputs = s[1].shape[:2]
    is_dense = s.attrs["group"] == 1
    is_depthwise = s.attrs["group"] == outputs and inputs == 1
    return (is_dense or is_depthwise) and 2 * max(outputs, inputs) >= s.g.backend.block


def planar(image: Shape, weight: Tensor, attrs: Mapping[str, Any]) -> list[Window]:
    """The windows of a convolution of this image. One dimension becomes the width of a single row."""
    axes = windows(image[2:], weight.shape[2:], dict(attrs))
    return [Window(1, 1, 1, 1, 0, 0)] * (2 - len(axes)) + axes


def _run(
    x: Tensor, filters: Tensor, axes: list[Window], group: int, bias: Tensor | None = None, plus: Tensor | None = None
) -> Tensor:
    x = x.reshape([*x.shape[:2], *(axis.length for axis in axes)])
    filters = filters.reshape([-1, x.shape[1] // group, *(axis.kernel for axis in axes)])
    shape = [x.shape[0], filters.shape[0], *(axis.count for axis in axes)]
    return nchwc_op("Conv", [x, filters, bias and pad_to_blocks(bias, 0), plus], shape, group=group, **explicit(axes))


def _rows(x: Tensor, order: Array) -> Tensor:
    """Rearranges runs of one block, which the runtime copies far more quickly than it transposes."""
    return pick(x.reshape([-1, x.g.backend.block]), order, 0)


def _numbered(*shape: int) -> Array:
    return np.arange(math.prod(shape)).reshape(shape)


def convolve(x: Tensor, weight: Tensor, bias: Tensor | None, attrs: Mapping[str, Any], shape: Shape) -> Tensor:
    axes, block, taps = planar(x.shape, weight, attrs), x.g.backend.block, weight.count(range(2, weight.rank))
    if attrs["group"] > 1:
        twin = twin_of(x)
        return with_twin(_run(twin, to_blocks(weight.reshape([1, -1, taps])), axes, twin.shape[1], bias), shape)
    if x.shape[1] <= _FEW_CHANNELS:
        return with_twin(_run(x, to_blocks(weight.reshape([1, weight.shape[0], -1])), axes, 1, bias), shape)
    by_output = to_blocks(pad_to_blocks(weight, 1).reshape([1, weight.shape[0], -1]))  # [O/B, I, taps, o]
    filters = pick(by_output.reshape([-1, block * taps, block]), _numbered(block, taps).T, 1)
    return with_twin(_run(twin_of(x), filters, axes, 1, bias), shape)


@dataclass(frozen=True)
class _Phase:
    """The positions of the image that one set of taps reaches. Together they are a convolution of the response."""

    window: Window
    taps: list[int]
    positions: range


def _phases(axis: Window, responses: int) -> list[_Phase]:
    phases = []
    for first in range(min(axis.stride, axis.length)):
        taps = [t for t in reversed(range(axis.kernel)) if (first + axis.before - t * axis.dilation) % axis.stride == 0]
        offsets = [(first + axis.before - t * axis.dilation) // axis.stride for t in taps]
        if not taps:
            continue
        # The q-th position reads the response at q + offset.
        start, stop = min(-offsets[0], max(0, -offsets[-1])), len(range(first, axis.length, axis.stride))
        stop = max(responses - offsets[-1], min(stop, responses - offsets[0]))
        dilation = offsets[1] - offsets[0] if len(taps) > 1 else 1
        window = Window(responses, len(taps), 1, dilation, -offsets[0] - start, stop + offsets[-1] - responses)
        phases.append(_Phase(window, taps, range(first + start * axis.stride, first + stop * axis.stride, axis.stride)))
    return phases


def spread(response: Tensor, weight: Tensor, attrs: Mapping[str, Any], shape: Shape) -> Tensor:
    """ConvTranspose, as one convolution for each phase of the stride, so that nothing is multiplied by zero."""
    axes, block, twin = planar(shape, weight, attrs), weight.g.backend.block, twin_of(response)
    taps, (height, width) = _numbered(axes[0].kernel, axes[1].kernel), (axis.length for axis in axes)
    depthwise, sizes = attrs["group"] > 1, [1, *response.shape[2:]][-2:]
    by_input = to_blocks(
        weight.reshape([1, -1, taps.size]) if depthwise else pad_to_blocks(weight, 0)
    )  # [O, I/B, taps, i]
    parts: list[Tensor] = []
    sources = np.full((height, width), -1)
    for rows, columns in product(*map(_phases, axes, sizes)):
        chosen = taps[np.ix_(rows.taps, columns.taps)].ravel()
        if depthwise:
            filters = pick(pixels(by_input), chosen, 1)
        else:
            order = _numbered(twin.shape[1] // block, block, by_input.shape[1] // block, taps.size)[..., chosen]
            filters = _rows(by_input, order.transpose(2, 0, 3, 1))
        part = _run(twin, filters, [rows.window, columns.window], twin.shape[1] if depthwise else 1)
        ys, xs = np.array(rows.positions), np.array(columns.positions)
        inside = np.ix_((ys >= 0) & (ys < height), (xs >= 0) & (xs < width))
        sources[ys[inside[0]], xs[inside[1]]] = _numbered(len(ys), len(xs))[inside] + sum(p.shape[1] for p in parts)
        parts.append(pixels(part))
    parts = parts or [weight.g.zeros([shape[0] * round_up(shape[1], block) // block, 1, block])]
    return with_twin(place(parts, sources.ravel()).reshape([shape[0], -1, 1, height * width]), shape)


def correlate(image: Tensor, response: Tensor, weight: Tensor, attrs: Mapping[str, Any]) -> Tensor:
    """The gradient of the weight: the image convolved with the response, summed over the batch."""
    axes, sizes = planar(image.shape, weight, attrs), [1, *response.shape[2:]][-2:]
    # The response is the kernel, so stride and dilation change places.
    swapped = [
        Window(a.length, size, a.dilation, a.stride, a.before, a.after) for a, size in zip(axes, sizes, strict=True)
    ]
    if attrs["group"] == 1:
        return _correlate_dense(image, response, weight, axes, swapped)
    rows, channels = image.shape[0], round_up(image.shape[1], image.g.backend.block)
    each = _run(twin_of(image).reshape([1, rows * channels, 1, -1]), twin_of(response), swapped, rows * channels)
    wanted = _numbered(*each.shape[2:])[: axes[0].kernel, : axes[1].kernel]
    total = pick(pixels(each.reshape([rows, channels, 1, -1]).sum([0])), wanted, 1)
    return from_blocks(total.reshape([1, channels, 1, -1]), (1, weight.shape[0], wanted.size)).reshape(weight.shape)


def _correlate_dense(
    image: Tensor, response: Tensor, weight: Tensor, axes: list[Window], swapped: list[Window]
) -> Tensor:
    """In the form for few inputs, which are rows of the batch. Its filters are the blocked response as it is.

    A blocked plane [H, W, B] is read as a plain one of width W·B, with the dilation B. Each output column is then one
    pair of a tap and an input channel, and neither operand is transposed or unfolded.
    """
    block, rows, (down, across) = weight.g.backend.block, image.shape[0], swapped
    lanes = 1 if image.shape[1] <= _FEW_CHANNELS else block
    planes = (image if lanes == 1 else twin_of(image)).reshape([-1, down.length, across.length * lanes])
    planes = planes.pad([0, down.before, across.before * lanes], [0, down.after, across.after * lanes])
    geometry = [
        Window(planes.shape[1], down.kernel, down.stride, down.dilation, 0, 0),
        Window(planes.shape[2], across.kernel, 1, across.dilation * lanes, 0, 0),
    ]
    filters = twin_of(response).reshape([-1, block * response.count(range(2, response.rank))])
    groups, outputs = planes.shape[0] // rows, filters.shape[0] // rows
    total = None
    for some in np.array_split(np.arange(rows), -(-rows // (block - 1))):
        x = pick(planes, _numbered(rows, groups)[some].T, 0).reshape([groups, len(some), 1, -1])
        total = _run(x, pick(filters, _numbered(rows, outputs)[some].T, 0), geometry, 1, plus=total)
    assert total is not None
    found = _numbered(groups, outputs, total.shape[2], total.shape[3] // lanes, lanes)
    found = found[:, :, : axes[0].kernel, :: axes[1].dilation][:, :, :, : axes[1].kernel]
    order = found.transpose(1, 0, 4, 2, 3).reshape(outputs, groups * lanes, -1)[:, : weight.shape[1]]
    by_output = _rows(total, order).reshape([1, outputs * block, 1, -1])
    return from_blocks(by_output, (1, weight.shape[0], by_output.shape[3])).reshape(weight.shape)


def _conv(s: TapeEntry) -> Tensor:
    return convolve(s.x, s[1], s.optional(2), s.attrs, s.y.shape)


def _conv_transpose(s: TapeEntry) -> Tensor:
    image = spread(s.x, s[1], s.attrs, s.y.shape)
    if bias := s.optional(2):
        return Affine(image, shift=bias.reshape([1, -1])).build()
    return image


def _weight_gradient(s: TapeEntry, image: Tensor, response: Tensor) -> Tensor:
    with s.g.without_kernels():
        return correlate(image, response, s[1], s.attrs)


def _gradients(s: TapeEntry, dy: Tensor) -> Gradients:
    return conv_rule(s, dy, _weight_gradient)


KERNELS: list[AnyKernel] = [
    forward_kernel(["Conv"], _suits, _conv),
    forward_kernel(["ConvTranspose"], _suits, _conv_transpose),
    GradientKernel(ops=["Conv", "ConvTranspose"], runs_on=has_nchwc, matches=_suits, build=_gradients),
]
