"""Convolutions with their padding spelled out."""

import math

import numpy as np

from onnxfit.compiler.lowerings.registry import lowers
from onnxfit.compiler.lowerings.windows import explicit, windows, with_padding
from onnxfit.compiler.tensor import Mismatch, Tensor
from onnxfit.compiler.versions import ModelNode


@lowers("Conv")
def conv(n: ModelNode) -> Tensor:
    x = n.x
    weight = n[1]
    group = n.attrs["group"]
    if x.shape[1] != weight.shape[1] * group:
        raise Mismatch(f"it takes {weight.shape[1] * group} channels, and gets {x.shape[1]}")
    axes = windows(x.shape[2:], weight.shape[2:], n.attrs)
    if not all(window.count for window in axes):
        raise Mismatch("its output is empty")
    return n.g.op("Conv", *n.inputs, group=group, **explicit(axes))


@lowers("ConvTranspose")
def conv_transpose(n: ModelNode) -> Tensor:
    """With `output_shape` or a SAME `auto_pad`, the padding is whatever crops the output to the wanted size."""
    auto_pad = n.attrs["auto_pad"]
    given = {name: value for name, value in n.attrs.items() if name != "auto_pad"}
    axes = windows(n.x.shape[2:], n[1].shape[2:], given)
    extra = list(n.attrs.get("output_padding") or [0] * len(axes))
    wanted = n.attrs.get("output_shape", [])[-len(axes) :]
    if not wanted and auto_pad.startswith("SAME"):
        wanted = [window.length * window.stride for window in axes]
    for i, size in enumerate(wanted):
        surplus = (axes[i].length - 1) * axes[i].stride + axes[i].span + extra[i] - size
        axes[i] = with_padding(axes[i], max(0, surplus), auto_pad)
        if "output_shape" in n.attrs:
            extra[i] += max(0, -surplus)
    return n.g.op("ConvTranspose", *n.inputs, group=n.attrs["group"], output_padding=extra, **explicit(axes))


@lowers("Col2Im")
def col2im(n: ModelNode) -> Tensor:
    """A transposed convolution whose kernels each place one element of the block."""
    image = n[1].ints()
    block = n[2].ints()
    axes = windows(image, block, n.attrs)
    cells = math.prod(block)
    columns = n.x.reshape([-1, cells, *(window.count for window in axes)])
    kernels = np.eye(cells, dtype=np.float32).reshape([cells, 1, *block])
    extra = [window.after - window.overhang for window in axes]
    placed = n.g.op("ConvTranspose", columns, kernels, output_padding=extra, **explicit(axes))
    return placed.reshape([n.x.shape[0], -1, *image])
