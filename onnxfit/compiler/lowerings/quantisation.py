"""QuantizeLinear and DequantizeLinear. A pair of them is one fake quantisation, with a straight-through gradient:

y = scale · clip(round(x / scale), low, high)      dx = dy where nothing was clipped, and 0 elsewhere

Codes that reach any other operator are integers, and pass no gradient.
"""

import math
from dataclasses import dataclass, field, replace

import numpy as np
import onnx

from onnxfit.compiler.builder import Unsupported
from onnxfit.compiler.lowerings.registry import lowers, lowers_custom
from onnxfit.compiler.tape import TapeEntry
from onnxfit.compiler.tensor import FLOAT, Mismatch, Tensor
from onnxfit.compiler.versions import ModelNode
from onnxfit.model.quantisation import CODE_RANGE, DEQUANTISE, QUANTISE, is_integer, type_range

FAKE_QUANTIZE = "FakeQuantize"
_T = onnx.TensorProto
_MOVING = ("Reshape", "Transpose", "Gather", "Slice", "Split", "MaxPool")
"""These give the same on the codes of one scale as on their values."""


@dataclass(frozen=True)
class _Quantised:
    values: Tensor
    """What the codes stand for."""
    scale: Tensor
    zero: Tensor


@dataclass
class _Codes:
    made: dict[Tensor, _Quantised] = field(default_factory=dict)


def fake_quantize(x: Tensor, scale: Tensor, low: Tensor, high: Tensor, recovers: bool = False) -> Tensor:
    """`low` and `high` count steps from zero. With `recovers`, a clipped x gets the gradients that lead it back."""
    g = x.g
    with g.off_tape():
        steps = (x / scale).apply("Round")
        kept = g.op("Clip", steps, low, high) if low.rank == 0 else g.op("Min", g.op("Max", steps, low), high)
        y = kept * scale

    def backward(_: TapeEntry, dy: Tensor) -> Tensor:
        excess = steps - kept
        blocked = -excess * dy if recovers else excess.apply("Abs")
        return dy * (1 - blocked.is_positive())

    if y.value is None:
        g.record(FAKE_QUANTIZE, [x, scale, low, high], [y], {"recovers": recovers}, backward)
    return y


@lowers_custom("com.microsoft", QUANTISE)
@lowers(QUANTISE)
def quantize(n: ModelNode) -> Tensor:
    dtype = n[2].dtype if n.optional(2) else n.attrs.get("output_dtype") or _T.UINT8
    code_type = onnx.helper.tensor_dtype_to_np_dtype(dtype)
    if not is_integer(code_type):
        raise Unsupported(f"it is quantised to {code_type.name}; only the QDQ form with integers can be trained")
    scale, zero = _grid(n)
    low, high = n.attrs.get(CODE_RANGE) or type_range(code_type)
    values = fake_quantize(n.x.cast(), scale, low - zero, high - zero, recovers=CODE_RANGE in n.attrs)

    if dtype in (_T.INT8, _T.UINT8) and not n.attrs.get("block_size"):
        flat_scale = n[1].reshape([] if n[1].size == 1 else [-1])
        flat_zero = n[2].reshape(flat_scale.shape) if n.optional(2) else np.zeros(flat_scale.shape, code_type)
        codes = n.g.op(QUANTISE, values, flat_scale, flat_zero, axis=n.attrs.get("axis", 1))
    else:  # opset 18 lacks this form
        codes = ((values / scale).apply("Round") + zero).cast(dtype if code_type.isbuiltin == 1 else _T.INT8)
    if codes.value is None:
        n.g.notes(_Codes).made[codes] = _Quantised(values, scale, zero)
    return codes


@lowers_custom("com.microsoft", DEQUANTISE)
@lowers(DEQUANTISE)
def dequantize(n: ModelNode) -> Tensor:
    scale, zero = _grid(n)
    source = _behind(n.x)
    if source is None:
        return (_as_float(n.x) - zero) * scale
    if _same(source.scale, scale) and _same(source.zero, zero):
        return source.values
    return (source.values / source.scale + (source.zero - zero)) * scale


def _behind(codes: Tensor) -> _Quantised | None:
    """Find the QuantizeLinear that made the codes, and move its values as they were moved since."""
    g = codes.g
    if source := g.notes(_Codes).made.get(codes):
        return source
    if codes.value is not None or codes.dtype == FLOAT:
        return None
    step = next((entry for entry in reversed(g.tape) if codes in entry.outputs), None)
    source = _behind(step.x) if step and step.op in (*_MOVING, "Clip") else None
    if step is None or source is None:
        return None
    if step.op == "Clip":  # PyTorch writes a range of 7 bits this way
        low = _as_float(step[1]) if step.optional(1) else source.zero.like(-math.inf)
        high = _as_float(step[2]) if step.optional(2) else source.zero.like(math.inf)
        return replace(source, values=fake_quantize(source.values, source.scale, low - source.zero, high - source.zero))
    if source.scale.rank:
        return None
    moved = g.ops(step.op, [source.values, *step.inputs[1:]], step.attrs, len(step.outputs))
    return replace(source, values=moved[step.outputs.index(codes)])


def _grid(n: ModelNode) -> tuple[Tensor, Tensor]:
    """Return the scale and the zero point as floats that broadcast against the input."""
    zero = _as_float(n[2]) if n.optional(2) else n.g.constant(np.float32(0))
    return _spread(n, _as_float(n[1])), _spread(n, zero)


def _spread(n: ModelNode, setting: Tensor) -> Tensor:
    if setting.size == 1:
        return setting.reshape([])
    axis = n.x.axis(n.attrs.get("axis", 1))
    length = n.x.shape[axis]
    if block_size := n.attrs.get("block_size"):
        return setting.take(np.arange(length) // block_size, axis)
    if setting.size != length:
        raise Mismatch(f"it has {setting.size} scales or zero points for an axis of {length}")
    return setting.along(axis, n.x.rank)


def _as_float(x: Tensor) -> Tensor:
    """Opset 18 cannot cast from the types of 4 bits or from float8, so constants are converted here."""
    return x.cast() if x.value is None else x.g.constant(x.value.astype(np.float32))


def _same(a: Tensor, b: Tensor) -> bool:
    return a is b or (a.value is not None and b.value is not None and np.array_equal(a.value, b.value))
