"""Pools. `ceil_mode` follows PyTorch and opset 22: a window that would start in the padding is dropped."""

import math
from dataclasses import replace

import numpy as np

from onnxfit.compiler.lowerings.arithmetic import reduce
from onnxfit.compiler.lowerings.axis_map import map_axis
from onnxfit.compiler.lowerings.registry import lowers
from onnxfit.compiler.lowerings.windows import Window, explicit, windows
from onnxfit.compiler.tensor import FLOAT, Mismatch, Tensor
from onnxfit.compiler.versions import ModelNode


def _windows(n: ModelNode) -> list[Window]:
    return windows(n.x.shape[2:], n.attrs["kernel_shape"], n.attrs)


def _spatial(x: Tensor) -> list[int]:
    return list(range(2, x.rank))


@lowers("MaxPool")
def max_pool(n: ModelNode) -> list[Tensor]:
    x = n.x
    axes = [replace(window, after=max(0, window.overhang), ceil_mode=False) for window in _windows(n)]
    if x.dtype == FLOAT and n.outputs == 1 and any(max(w.before, w.after) >= w.kernel for w in axes):
        # The runtime refuses padding as wide as the kernel, which dilated pools need.
        x = x.pad([0, 0, *(w.before for w in axes)], [0, 0, *(w.after for w in axes)], -math.inf)
        axes = [replace(window, before=0, after=0) for window in axes]
    attrs = explicit(axes) | {"storage_order": n.attrs.get("storage_order", 0)}
    return n.g.ops("MaxPool", [x], attrs, outputs=2)


@lowers("AveragePool")
def average_pool(n: ModelNode) -> Tensor:
    y = n.x
    for axis, window in enumerate(_windows(n), start=2):
        positions = window.positions()
        if n.attrs.get("count_include_pad"):
            counted = positions < window.length + window.after
        else:
            counted = (positions >= 0) & (positions < window.length)
        y = map_axis(y, axis, positions, counted / np.maximum(1, counted.sum(axis=1, keepdims=True)))
    return y


@lowers("LpPool")
def lp_pool(n: ModelNode) -> Tensor:
    y = n.x.apply("Abs") ** n.attrs["p"]
    for axis, window in enumerate(_windows(n), start=2):
        y = map_axis(y, axis, window.positions(), np.ones((window.count, window.kernel)))
    return _root(y, n.attrs["p"])


@lowers("GlobalAveragePool", "GlobalMaxPool")
def global_pool(n: ModelNode) -> Tensor:
    return reduce("Max" if n.op == "GlobalMaxPool" else "Mean", n.x, _spatial(n.x))


@lowers("GlobalLpPool")
def global_lp_pool(n: ModelNode) -> Tensor:
    return _root((n.x.apply("Abs") ** n.attrs["p"]).sum(_spatial(n.x)), n.attrs["p"])


def _root(x: Tensor, p: int) -> Tensor:
    """Return the p-th root, with a zero gradient at zero, where a window of ReLU outputs often lies."""
    if p == 0:
        raise Mismatch("p cannot be 0")
    positive = x > 0
    return positive.where(positive.where(x, 1) ** (1 / p), 0)


@lowers("MaxUnpool")
def max_unpool(n: ModelNode) -> Tensor:
    sizes = [(w.length - 1) * w.stride + w.kernel - w.before - w.after for w in _windows(n)]
    shape = n[2].ints() if n.optional(2) else [*n.x.shape[:2], *sizes]
    flat = n.g.op("ScatterElements", n.g.zeros([math.prod(shape)]), n[1].reshape([-1]), n.x.reshape([-1]))
    return flat.reshape(shape)
