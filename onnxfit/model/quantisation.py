"""What is quantised in a model, and which of that can be trained.

The QDQ form keeps float operators, and puts QuantizeLinear and DequantizeLinear nodes around them:

    code = clip(round(value / scale) + zero)      value = (code − zero) · scale

Its weights are floats in front of such a pair, or integer codes in front of a DequantizeLinear. Both are trained.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import onnx_ir as ir
from onnx.reference import ReferenceEvaluator

from onnxfit.core.arrays import Array, Shape
from onnxfit.model.edit import all_values, attribute, input_of, name_of, stored

QUANTISE = "QuantizeLinear"
DEQUANTISE = "DequantizeLinear"
QDQ_DOMAINS = ("", "com.microsoft")
"""ONNX Runtime has the same two operators in its own domain, for types that older opsets lack."""
CODE_RANGE = "code_range"
"""An attribute that only the compiler knows: the lowest and the highest code of a weight that is trained in float."""
KEEP_CODES = ("Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze", "Gather", "Slice")
"""These only move codes about, so they may stand between a tensor with one scale and its DequantizeLinear."""

_OTHER_FORMS = {
    "QLinear.*|QGemm|QAttention|QEmbedLayerNormalization|QOrdered.*": "in the QOperator form",
    "DynamicQuantize.*|.*Integer(16|ToFloat)?": "dynamically, for integer kernels",
    "MatMul(NBits|Bnb4|FpQ4)|GatherBlockQuantized|QMoE|DequantizePacked": "in packed blocks of a few bits",
}
# Quantisers leave codes unused on purpose: for a symmetric range, and for CPUs whose 8-bit products overflow.
_NARROW_RANGES = {"int8": [(-64, 63), (-64, 64), (-127, 127)], "uint8": [(0, 127)]}


@dataclass(frozen=True)
class Grid:
    """The values that a tensor's codes stand for. The scale and the zero broadcast against the tensor."""

    scale: Array
    zero: Array

    def values(self, codes: Array) -> Array:
        return np.asarray((codes.astype(np.float32) - self.zero) * self.scale)

    def nearest_codes(self, values: Array) -> Array:
        """Return the codes as floats, before any clipping."""
        return np.asarray(np.rint(values / self.scale).astype(np.float64) + self.zero)


@dataclass(frozen=True)
class QuantisedTensor:
    """Stored integer codes that the model reads only through DequantizeLinear."""

    codes: Array
    grid: Grid
    reader: ir.Node

    @property
    def values(self) -> Array:
        return self.grid.values(self.codes)

    @property
    def code_range(self) -> tuple[int, int]:
        """Return the range of the codes' type, or a narrower one that the quantiser evidently kept to."""
        lowest = int(self.codes.min())
        highest = int(self.codes.max())
        for low, high in _NARROW_RANGES.get(self.codes.dtype.name, []):
            if low <= lowest and highest <= high and max(-lowest, highest) >= high:
                return low, high
        return type_range(self.codes.dtype)


def is_integer(dtype: np.dtype) -> bool:
    return dtype.name.startswith(("int", "uint"))  # NumPy gives the types of 4 and 2 bits no kind


def type_range(dtype: np.dtype) -> tuple[int, int]:
    limits = ml_dtypes.iinfo(dtype)
    return int(limits.min), int(limits.max)


def is_qdq(node: ir.Node | None, op: str | None = None) -> bool:
    ops = (op,) if op else (QUANTISE, DEQUANTISE)
    return node is not None and node.op_type in ops and node.domain in QDQ_DOMAINS


def is_quantised(model: ir.Model) -> bool:
    return any(is_qdq(node) or untrainable_form(node) for node in model.graph.all_nodes())


def untrainable_form(node: ir.Node) -> str | None:
    """Say how the node is quantised, if that is in a form that cannot be trained."""
    if not is_qdq(node):
        return next((form for ops, form in _OTHER_FORMS.items() if re.fullmatch(ops, node.op_type)), None)
    code_holders = [input_of(node, 2), node.outputs[0] if node.op_type == QUANTISE else node.inputs[0]]
    types = [value.dtype for value in code_holders if value is not None]
    if declared := attribute(node, "output_dtype") if node.op_type == QUANTISE else None:
        types.append(ir.DataType(declared))
    return next((f"to {dtype.name.lower()}" for dtype in types if dtype and dtype.is_floating_point()), None)


def why_untrainable(node: ir.Node) -> str | None:
    form = untrainable_form(node)
    return form and f"it is quantised {form}; only the QDQ form with integers can be trained"


def quantised_tensors(model: ir.Model) -> dict[str, QuantisedTensor]:
    found = {}
    for value in all_values(model):
        readers = list(_code_readers(value, may_move=True))
        if readers and all(readers) and (tensor := _quantised_tensor(value, list(filter(None, readers)))):
            found[name_of(value)] = tensor
    return found


def grid_of(node: ir.Node, shape: Shape) -> Grid | None:
    """Return the grid of a QuantizeLinear or DequantizeLinear node, or None if the data has a part in it."""
    scale = _constant(input_of(node, 1))
    zero = np.zeros(()) if input_of(node, 2) is None else _constant(input_of(node, 2))
    if scale is None or zero is None:
        return None
    axis = attribute(node, "axis", 1)
    block_size = attribute(node, "block_size", 0)
    return Grid(*(_spread(array.astype(np.float32), shape, axis, block_size) for array in (scale, zero)))


def _quantised_tensor(value: ir.Value, readers: list[ir.Node]) -> QuantisedTensor | None:
    codes = stored(value)
    if codes is None or not is_integer(codes.dtype) or not codes.size:
        return None
    is_moved = not all(_code_readers(value, may_move=False))
    try:
        grid, *others = (grid_of(node, () if is_moved else codes.shape) for node in readers)
    except ValueError:  # its scales fit another shape
        return None
    if grid is None or not np.isfinite(grid.scale).all() or not grid.scale.all():
        return None
    agree = all(o and np.array_equal(o.scale, grid.scale) and np.array_equal(o.zero, grid.zero) for o in others)
    return QuantisedTensor(codes, grid, readers[0]) if agree else None


def _code_readers(value: ir.Value, may_move: bool) -> Iterator[ir.Node | None]:
    """Yield each DequantizeLinear that takes the value as its codes, and None for any other use of its contents."""
    if value.is_graph_output():
        yield None
    for node, index in value.uses():
        keeps_type = node.op_type == "Identity" or (node.op_type == "Cast" and attribute(node, "to") == value.dtype)
        if index == 0 and is_qdq(node, DEQUANTISE):
            yield node
        elif index == 0 and (keeps_type or (may_move and node.op_type in KEEP_CODES)):
            yield from _code_readers(node.outputs[0], may_move)
        elif node.op_type != "Shape":
            yield None


def _constant(value: ir.Value | None) -> Array | None:
    """Return a value that is stored, or computed from what is stored. PyTorch computes the zeros of a bias."""
    array = stored(value)
    node = value.producer() if value else None
    if array is not None or node is None or node.op_type not in ("Identity", "Cast", "ConstantOfShape", *KEEP_CODES):
        return array
    feeds = {name_of(source): _constant(source) for source in node.inputs if source is not None}
    if any(array is None for array in feeds.values()) or node.graph is None:
        return None
    opsets = dict(node.graph.opset_imports) or None
    (result,) = ReferenceEvaluator(ir.serde.serialize_node(node), opsets=opsets).run(None, feeds)
    return np.asarray(result)


def _spread(array: Array, shape: Shape, axis: int, block_size: int) -> Array:
    """Shape a scale or a zero to broadcast against its tensor."""
    if array.size == 1:
        return array.reshape(())
    if not -len(shape) <= axis < len(shape):
        raise ValueError(f"a tensor of shape {list(shape)} has no axis {axis}")
    if block_size:
        return np.broadcast_to(array.repeat(block_size, axis).take(range(shape[axis]), axis, mode="clip"), shape)
    return array.reshape([size if i == axis % len(shape) else 1 for i, size in enumerate(shape)])
