"""Operators that a GPU package lacks, restated in those that both packages have.

A node without a CUDA kernel still runs, but on the CPU, with a copy each way at every step.
"""

from collections.abc import Callable

from onnxfit.compiler.backend import Rewrite
from onnxfit.compiler.tape import Call
from onnxfit.compiler.tensor import FLOAT, INT64, Tensor, add_all

_MAX_RANK = 8


def _cosh(call: Call) -> Tensor:
    return (call.x.apply("Exp") + (-call.x).apply("Exp")) * 0.5


def _sinh(call: Call) -> Tensor:
    """tanh·cosh, since the difference of the two exponentials would cancel near zero."""
    return call.x.apply("Tanh") * _cosh(call)


def _pads(call: Call) -> tuple[list[int], list[int]]:
    """Return the padding before and after each spatial axis."""
    pads = list(call.attrs.get("pads", ()))
    rank = len(pads) // 2
    return pads[:rank], pads[rank:]


def _pads_unevenly(call: Call) -> bool:
    """cuDNN pads both sides alike, forwards and backwards. TensorFlow's SAME with a stride does not."""
    before, after = _pads(call)
    return before != after and call.x.dtype == FLOAT


def _pad_then_conv(call: Call) -> Tensor:
    before, after = _pads(call)
    even = list(map(min, before, after))
    more_before = [pad - common for pad, common in zip(before, even, strict=True)]
    more_after = [pad - common for pad, common in zip(after, even, strict=True)]
    padded = call.x.pad([0, 0, *more_before], [0, 0, *more_after])
    return call.g.op("Conv", padded, *call.given[1:], **call.attrs | {"pads": even * 2})


def _output_padding(call: Call) -> list[int]:
    return list(call.attrs.get("output_padding") or [0] * (call.x.rank - 2))


def _crops_beyond_cudnn(call: Call) -> bool:
    """The padding of a ConvTranspose crops its output. cuDNN crops both sides alike, and adds less than a stride."""
    before, after = _pads(call)
    if not before or "output_shape" in call.attrs:
        return False
    strides = call.attrs.get("strides", ())
    return before != after or any(
        extra >= stride for extra, stride in zip(_output_padding(call), strides, strict=False)
    )


def _conv_transpose_then_crop(call: Call) -> Tensor:
    before, after = _pads(call)
    zeros = [0] * len(before)
    y = call.g.op("ConvTranspose", call.x, call[1], **call.attrs | {"pads": zeros * 2, "output_padding": zeros})
    y = y.pad([0] * y.rank, [0, 0, *_output_padding(call)])
    for axis, (front, back) in enumerate(zip(before, after, strict=True), start=2):
        y = y.narrow(axis, front, y.shape[axis] - back)
    if bias := call.optional(2):
        return y + bias.along(1, y.rank)
    return y


def _sums_coordinates(call: Call) -> bool:
    """CUDA sums integers as float32, which rounds a position in a tensor of more than 2²⁴ elements."""
    axes = call.optional(1)
    if call.x.dtype != INT64 or not call.attrs.get("keepdims", 1):
        return False
    if axes is None or axes.value is None or axes.size != 1:
        return False
    return 1 < call.x.shape[axes.ints()[0]] <= _MAX_RANK


def _add_slices(call: Call) -> Tensor:
    (axis,) = call[1].ints()
    return add_all(call.x.split([1] * call.x.shape[axis], axis))


def _rewrite(op: str, build: Callable[[Call], Tensor], needed: Callable[[Call], bool] = lambda call: True) -> Rewrite:
    def matches(call: Call) -> bool:
        return all(x.static_shape is not None for x in call.given) and needed(call)

    return Rewrite(ops=[op], runs_on=lambda backend: backend.cuda, matches=matches, build=build)


KERNELS = [
    _rewrite("Conv", _pad_then_conv, _pads_unevenly),
    _rewrite("ConvTranspose", _conv_transpose_then_crop, _crops_beyond_cudnn),
    _rewrite("Cosh", _cosh),
    _rewrite("ReduceSum", _add_slices, _sums_coordinates),
    _rewrite("Sinh", _sinh),
]
