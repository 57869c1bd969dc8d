"""A convolution, its transpose and its weight gradient, all three through the CPU's NCHWc convolution kernel.

The runtime uses that kernel only for constant weights, so the graph calls it itself. It has three forms: dense,
depthwise, and one for fewer input channels than a block, which it reads in the plain layout.

Throughout, response = Conv(image, weight), so a ConvTranspose takes a response and gives an image.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import numpy as np

from onnxfit.compiler.backend import AnyKernel, GradientKernel
from onnxfit.compiler.gradients.conv import conv as conv_rule
from onnxfit.compiler.lowerings.windows import Window, explicit, windows
from onnxfit.compiler.tape import Gradients, TapeEntry
from onnxfit.compiler.tensor import Tensor
from onnxfit.core.arrays import Array, Shape
from onnxfit.kernels.nchwc.conv_groups import Groups
from onnxfit.kernels.nchwc.correlation import correlate, is_worth_a_loop
from onnxfit.kernels.nchwc.elementwise import Affine
from onnxfit.kernels.nchwc.filters import TransposedFilters, filters_of, gradient_from_filters
from onnxfit.kernels.nchwc.layout import (
    forward_kernel,
    has_nchwc,
    nchwc_op,
    numbered,
    pad_to_blocks,
    pick,
    pixels,
    place,
    round_up,
    twin_of,
    with_twin,
)

_FEW_CHANNELS = 4


def _suits(s: TapeEntry) -> bool:
    """In one or two dimensions, and wide enough to fill half a block."""
    if "group" not in s.attrs or s[1].rank not in (3, 4):
        return False
    outputs, inputs = s[1].shape[:2]
    is_known = s.attrs["group"] == 1 or _is_depthwise(s) or Groups.suit(s)
    return is_known and 2 * max(outputs, inputs) >= s.g.backend.block


def _is_depthwise(s: TapeEntry) -> bool:
    return s.attrs["group"] > 1 and s[1].shape[:2] == (s.attrs["group"], 1)


def _in_whole_groups(s: TapeEntry) -> tuple[Tensor, int]:
    """Return the weight and the number of groups as the dense form takes them."""
    if s.attrs["group"] == 1:
        return s[1], 1
    groups = Groups(s)
    return groups.merged_weight(), groups.count


def _windows(s: TapeEntry, image: Shape) -> list[Window]:
    """Return the windows down and across the image. One dimension becomes the width of a single row."""
    axes = windows(image[2:], s[1].shape[2:], s.attrs)
    if len(axes) == 1:
        return [Window(length=1, kernel=1, stride=1, dilation=1, before=0, after=0), *axes]
    return axes


def _plane(x: Tensor) -> Shape:
    """Return the height and the width."""
    return (1, *x.shape[2:])[-2:]


def _run(
    x: Tensor, filters: Tensor, axes: list[Window], group: int, bias: Tensor | None = None, plus: Tensor | None = None
) -> Tensor:
    """Add the runtime's kernel. The filters are in its layout already, and `plus` is added to the result."""
    x = x.reshape([*x.shape[:2], *(axis.length for axis in axes)])
    filters = filters.reshape([-1, x.shape[1] // group, *(axis.kernel for axis in axes)])
    if bias is not None:
        bias = pad_to_blocks(bias, 0)
    shape = [x.shape[0], filters.shape[0], *(axis.count for axis in axes)]
    return nchwc_op("Conv", [x, filters, bias, plus], shape, group=group, **explicit(axes))


def _has_few_inputs(s: TapeEntry) -> bool:
    return s.attrs["group"] == 1 and s[1].shape[1] <= _FEW_CHANNELS


def _conv(s: TapeEntry) -> Tensor:
    x, weight = s.given[:2]
    bias = s.optional(2)
    axes = _windows(s, x.shape)
    if _is_depthwise(s):
        twin = twin_of(x)
        y = _run(twin, filters_of(weight, lanes=1), axes, twin.shape[1], bias)
    elif _has_few_inputs(s):
        y = _run(x, filters_of(weight, lanes=1), axes, 1, bias)
    else:
        weight, groups = _in_whole_groups(s)
        y = _run(twin_of(x), filters_of(weight, s.g.backend.block), axes, groups, bias)
    return with_twin(y, s.y.shape)


@dataclass(frozen=True)
class _Phase:
    """The positions of the image that one set of taps reaches. Together they are a convolution of the response."""

    window: Window
    taps: list[int]
    positions: range


def _phases(axis: Window, responses: int) -> list[_Phase]:
    """Return the phases of an axis of the image, along which the response has this many positions."""
    phases = []
    for first in range(min(axis.stride, axis.length)):
        taps = [t for t in reversed(range(axis.kernel)) if (first + axis.before - t * axis.dilation) % axis.stride == 0]
        offsets = [(first + axis.before - t * axis.dilation) // axis.stride for t in taps]
        if not taps:
            continue
        # The q-th position reads the response at q + offset.
        start = min(-offsets[0], max(0, -offsets[-1]))
        count = len(range(first, axis.length, axis.stride))
        stop = max(responses - offsets[-1], min(count, responses - offsets[0]))
        dilation = offsets[1] - offsets[0] if len(taps) > 1 else 1
        window = Window(responses, len(taps), 1, dilation, -offsets[0] - start, stop + offsets[-1] - responses)
        phases.append(_Phase(window, taps, range(first + start * axis.stride, first + stop * axis.stride, axis.stride)))
    return phases


def _conv_transpose(s: TapeEntry) -> Tensor:
    image = _spread(s)
    if bias := s.optional(2):
        return Affine(image, shift=bias.reshape([1, -1])).build()
    return image


def _spread(s: TapeEntry) -> Tensor:
    """Run one convolution for each phase of the stride, so that nothing is multiplied by zero, and interleave them."""
    response, weight = s.given[:2]
    down, across = _windows(s, s.y.shape)
    block = s.g.backend.block
    twin = twin_of(response)
    taps = numbered(down.kernel, across.kernel)
    filters: Callable[[Array], Tensor]
    if _is_depthwise(s):
        group = twin.shape[1]
        filters = partial(pick, filters_of(weight, lanes=1), axis=2)
    else:
        weight, group = _in_whole_groups(s)
        filters = TransposedFilters(weight, group).of_taps

    parts: list[Tensor] = []
    sources = np.full((down.length, across.length), -1)
    for rows, columns in product(*map(_phases, (down, across), _plane(response))):
        chosen = taps[np.ix_(rows.taps, columns.taps)].ravel()
        part = _run(twin, filters(chosen), [rows.window, columns.window], group)
        _note_sources(sources, rows, columns, first=sum(earlier.shape[1] for earlier in parts))
        parts.append(pixels(part))
    batch, channels = s.y.shape[:2]
    if not parts:  # the padding crops away all that the taps reach
        parts = [s.g.zeros([batch * round_up(channels, block) // block, 1, block])]
    return with_twin(place(parts, sources.ravel()).reshape([batch, -1, 1, sources.size]), s.y.shape)


def _note_sources(sources: Array, rows: _Phase, columns: _Phase, first: int) -> None:
    """Number a phase's pixels from `first`, and write each number at its place in the image, if it has one."""
    height, width = sources.shape
    ys = np.array(rows.positions)
    xs = np.array(columns.positions)
    inside_y, inside_x = np.ix_((ys >= 0) & (ys < height), (xs >= 0) & (xs < width))
    sources[ys[inside_y], xs[inside_x]] = first + numbered(len(ys), len(xs))[inside_y, inside_x]


def _weight_gradient(s: TapeEntry, image: Tensor, response: Tensor) -> Tensor:
    """Convolve the image with the response, and sum over the batch."""
    axes = _windows(s, image.shape)
    weight, block = s[1], s.g.backend.block
    with s.g.without_kernels():
        if _is_depthwise(s):
            return gradient_from_filters(_correlate_depthwise(image, response, axes), weight, lanes=1)
        if _has_few_inputs(s):
            return gradient_from_filters(_correlate_dense(image, response, axes, lanes=1), weight, lanes=1)
        if s.attrs["group"] > 1:
            groups = Groups(s)
            sums = correlate(twin_of(image), twin_of(response), axes, _plane(response), groups.count)
            return groups.own_gradient(gradient_from_filters(sums, groups.merged_weight(), block))
        if is_worth_a_loop(weight, response):
            sums = correlate(twin_of(image), twin_of(response), axes, _plane(response), 1)
        else:
            sums = _correlate_dense(image, response, axes, block)
        return gradient_from_filters(sums, weight, block)


def _swapped(axes: list[Window], response: Tensor) -> list[Window]:
    """The response is the kernel, so stride and dilation change places."""
    return [
        replace(axis, kernel=size, stride=axis.dilation, dilation=axis.stride)
        for axis, size in zip(axes, _plane(response), strict=True)
    ]


def _correlate_depthwise(image: Tensor, response: Tensor, axes: list[Window]) -> Tensor:
    """The rows of the batch count as more channels, and are summed afterwards."""
    rows, channels = twin_of(image).shape[:2]
    planes = twin_of(image).reshape([1, rows * channels, 1, -1])
    each = _run(planes, twin_of(response), _swapped(axes, response), rows * channels)
    wanted = numbered(*each.shape[2:])[: axes[0].kernel, : axes[1].kernel]
    return pick(pixels(each.reshape([rows, channels, 1, -1]).sum([0])), wanted, 1)


def _correlate_dense(image: Tensor, response: Tensor, axes: list[Window], lanes: int) -> Tensor:
    """Use the form for few inputs, which are rows of the batch. Its filters are the response's twin as it is.

    A plane [H, W, B] is read as a plain one of width W·B, with the dilation B. Each output column is then one
    pair of a tap and an input channel, and neither operand is transposed or unfolded.
    """
    block = image.g.backend.block
    rows = image.shape[0]
    down, across = _swapped(axes, response)
    planes = (image if lanes == 1 else twin_of(image)).reshape([-1, down.length, across.length * lanes])
    planes = planes.pad([0, down.before, across.before * lanes], [0, down.after, across.after * lanes])
    geometry = [
        Window(planes.shape[1], down.kernel, down.stride, down.dilation, before=0, after=0),
        Window(planes.shape[2], across.kernel, 1, across.dilation * lanes, before=0, after=0),
    ]
    filters = twin_of(response).reshape([-1, block * response.count(range(2, response.rank))])
    input_blocks = planes.shape[0] // rows
    output_blocks = filters.shape[0] // rows

    total = None
    for some_rows in np.array_split(np.arange(rows), math.ceil(rows / (block - 1))):  # that form takes fewer than B
        x = pick(planes, numbered(rows, input_blocks)[some_rows].T, 0).reshape([input_blocks, len(some_rows), 1, -1])
        some_filters = pick(filters, numbered(rows, output_blocks)[some_rows].T, 0)
        total = _run(x, some_filters, geometry, 1, plus=total)
    assert total is not None

    found = numbered(input_blocks, output_blocks, total.shape[2], total.shape[3] // lanes, lanes)
    found = found[:, :, : axes[0].kernel, :: axes[1].dilation][:, :, :, : axes[1].kernel]
    return pick(total.reshape([-1, block]), found.swapaxes(0, 1), 0)


def _gradients(s: TapeEntry, dy: Tensor) -> Gradients:
    return conv_rule(s, dy, _weight_gradient)


KERNELS: list[AnyKernel] = [
    forward_kernel(["Conv"], _suits, _conv),
    forward_kernel(["ConvTranspose"], _suits, _conv_transpose),
    GradientKernel(ops=["Conv", "ConvTranspose"], runs_on=has_nchwc, matches=_suits, build=_gradients),
]
