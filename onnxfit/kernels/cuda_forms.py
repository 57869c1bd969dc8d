"""Operators that rules and lowerings use and a GPU package lacks, restated in those that both have.

A node without a CUDA kernel still runs, but on the CPU, with a copy each way at every step.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from onnxfit.compiler.tensor import FLOAT, INT64, Tensor, add_all

Inputs = Sequence[Tensor | None]
Attributes = Mapping[str, Any]
_MAX_RANK = 8


def restated_for_cuda(op: str, inputs: Inputs, attrs: Attributes) -> Tensor | None:
    """None if the node can stay as it is."""
    given = [tensor for tensor in inputs if tensor is not None]
    if op not in _FORMS or any(tensor.static_shape is None for tensor in given):
        return None
    return _FORMS[op](given, attrs)


def _cosh(inputs: list[Tensor], attrs: Attributes) -> Tensor:
    return (inputs[0].apply("Exp") + (-inputs[0]).apply("Exp")) * 0.5


def _sinh(inputs: list[Tensor], attrs: Attributes) -> Tensor:
    """The difference of the two exponentials would cancel near zero."""
    return inputs[0].apply("Tanh") * _cosh(inputs, attrs)


def _halves(attrs: Attributes) -> tuple[list[int], list[int]]:
    pads = list(attrs.get("pads", ()))
    return pads[: len(pads) // 2], pads[len(pads) // 2 :]


def _conv(inputs: list[Tensor], attrs: Attributes) -> Tensor | None:
    """cuDNN pads both sides alike, forwards and backwards. TensorFlow's SAME with a stride does not."""
    (x, *others), (before, after) = inputs, _halves(attrs)
    if before == after or x.dtype != FLOAT:
        return None
    both = list(map(min, before, after))
    front, back = ([0, 0, *(a - b for a, b in zip(side, both, strict=True))] for side in (before, after))
    return x.g.op("Conv", x.pad(front, back), *others, **{**attrs, "pads": both * 2})


def _conv_transpose(inputs: list[Tensor], attrs: Attributes) -> Tensor | None:
    """Its padding crops the output. Where cuDNN cannot do that, the whole output is computed and cut."""
    (x, weight, *bias), (before, after) = inputs, _halves(attrs)
    extra = list(attrs.get("output_padding") or [0] * len(before))
    fits = all(size < stride for size, stride in zip(extra, attrs.get("strides", ()), strict=False))
    if (before == after and fits) or not before or "output_shape" in attrs:
        return None
    none = [0] * len(before)
    y = x.g.op("ConvTranspose", x, weight, **{**attrs, "pads": none * 2, "output_padding": none})
    y = y.pad([0] * y.rank, [0, 0, *extra])
    for axis, (front, back) in enumerate(zip(before, after, strict=True), start=2):
        y = y.narrow(axis, front, y.shape[axis] - back)
    return y + bias[0].along(1, y.rank) if bias else y


def _reduce_sum(inputs: list[Tensor], attrs: Attributes) -> Tensor | None:
    """CUDA sums integers as float32, which rounds a position in a tensor of more than 2²⁴ elements."""
    x, *rest = inputs
    if x.dtype != INT64 or not rest or rest[0].value is None or rest[0].size != 1 or not attrs.get("keepdims", 1):
        return None
    (axis,) = rest[0].ints()
    return add_all(x.split([1] * x.shape[axis], axis)) if 1 < x.shape[axis] <= _MAX_RANK else None


_FORMS: dict[str, Callable[[list[Tensor], Attributes], Tensor | None]] = {
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "Cosh": _cosh,
    "ReduceSum": _reduce_sum,
    "Sinh": _sinh,
}
