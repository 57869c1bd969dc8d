"""The range that a value of the graph stays in, whatever the data: interval arithmetic from the last layers on.

A layer can give any number. Squashing, clipping and arithmetic with constants narrow that exactly. Where two computed
values meet, or an operator is not known, the range is only a bound.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from onnxfit.model.edit import attribute, input_of, stored, stored_input

MOVING = frozenset(
    """Identity Cast CastLike Dropout Reshape Transpose Flatten Squeeze Unsqueeze Expand Tile Gather GatherElements
    GatherND Slice Split DepthToSpace SpaceToDepth ArrayFeatureExtractor QuantizeLinear DequantizeLinear""".split()
)
"""They give values of their first input."""
_BLENDING = frozenset(
    """ReduceMean ReduceMax ReduceMin AveragePool GlobalAveragePool MaxPool GlobalMaxPool Resize Upsample""".split()
)
_LAYERS = ("Gemm", "MatMul", "MatMulInteger", "MatMulNBits", "Conv", "ConvInteger", "ConvTranspose", "Regressor")
_NORMS = ("BatchNormalization", "LayerNormalization", "InstanceNormalization", "GroupNormalization")
_MOST_DEPTH = 64


@dataclass(frozen=True)
class Range:
    low: float = -math.inf
    high: float = math.inf
    is_tight: bool = True
    """Some weights would reach its ends."""

    def is_within(self, low: float, high: float, slack: float = 0) -> bool:
        return self.low >= low - slack and self.high <= high + slack

    def mapped(self, monotone: Callable[[np.ndarray], np.ndarray]) -> "Range":
        with np.errstate(all="ignore"):
            ends = monotone(np.array([self.low, self.high]))
        return UNKNOWN if np.isnan(ends).any() else Range(float(ends.min()), float(ends.max()), self.is_tight)


FREE = Range()
UNKNOWN = Range(is_tight=False)

_MONOTONE: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "Neg": np.negative,
    "Exp": np.exp,
    "Log": np.log,
    "Sqrt": np.sqrt,
    "Tanh": np.tanh,
    "Atan": np.arctan,
    "Erf": np.vectorize(math.erf),
    "Relu": lambda x: np.maximum(x, 0),
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Softsign": lambda x: np.sign(x) * (1 - 1 / (1 + np.abs(x))),
}
_SQUASHED = {"LogSoftmax": Range(-math.inf, 0), "Softmax": Range(0, 1), "Sigmoid": Range(0, 1)}
"""By the end of the operator's name, so that HardSigmoid and QLinearSoftmax count."""


def range_of(value: ir.Value) -> Range:
    return _Ranges().of(value, depth=0)


class _Ranges:
    def __init__(self) -> None:
        self._found: dict[ir.Value, Range] = {}

    def of(self, value: ir.Value | None, depth: int) -> Range:
        if value is None or depth > _MOST_DEPTH:
            return UNKNOWN
        if value not in self._found:
            self._found[value] = self._find(value, depth)
        return self._found[value]

    def _find(self, value: ir.Value, depth: int) -> Range:
        if (array := stored(value)) is not None:
            is_numbers = array.size and array.dtype != object
            return Range(float(array.min()), float(array.max())) if is_numbers else UNKNOWN
        node = value.producer()
        if node is None:
            return FREE
        if squashed := next((found for name, found in _SQUASHED.items() if node.op_type.endswith(name)), None):
            return squashed
        if _is_layer(node):
            return FREE
        count = 1 if node.op_type in (*MOVING, *_BLENDING) else len(node.inputs)
        return _through(node, [self.of(source, depth + 1) for source in node.inputs[:count]] or [UNKNOWN])


def _is_layer(node: ir.Node) -> bool:
    """A product of two computed values may be a weighted mean of chances, and a fused layer may end in anything."""
    if node.op_type == "MatMul":
        return any(stored_input(node, index) is not None for index in (0, 1))
    has_activation = "activation" in node.attributes or attribute(node, "post_transform", "NONE") != "NONE"
    return node.op_type.endswith((*_LAYERS, *_NORMS)) and not has_activation


def _through(node: ir.Node, inputs: list[Range]) -> Range:
    op = node.op_type
    x = inputs[0]
    if op in _MONOTONE:
        return x.mapped(_MONOTONE[op])
    if op in (*MOVING, *_BLENDING):
        is_rescaled = op == "DequantizeLinear" and not _is_requantised(node)
        may_overshoot = attribute(node, "mode") == "cubic"
        return UNKNOWN if (is_rescaled or may_overshoot) and x != FREE else x
    match op:
        case "Concat":
            return _union(inputs)
        case "Where":
            return _union(inputs[1:])
        case "Mean":
            return FREE if FREE in inputs else replace(_union(inputs), is_tight=False)
        case "Clip":
            return _clipped(node, inputs)
        case "Max" | "Min":
            pick = max if op == "Max" else min
            return Range(pick(r.low for r in inputs), pick(r.high for r in inputs), _is_exact(inputs))
        case "Add" | "Sum":
            return _sum(inputs)
        case "Sub":
            return _sum([x, inputs[1].mapped(np.negative)])
        case "Mul" if node.inputs[0] is node.inputs[1]:
            return _magnitude(x).mapped(np.square)
        case "Pow" if inputs[1].low == inputs[1].high == 2:
            return _magnitude(x).mapped(np.square)
        case "Mul":
            return _product(x, inputs[1])
        case "Div":
            return _quotient(x, inputs[1])
        case "Reciprocal":
            return _quotient(Range(1, 1), x)
        case "ReduceSum" if x.low >= 0:
            return Range(0, math.inf, is_tight=_grows_freely(x))
        case "ReduceSum" | "MatMul" | "Einsum" | "LeakyRelu" | "PRelu" if FREE in inputs:
            return FREE
    return UNKNOWN


def _is_requantised(dequantise: ir.Node) -> bool:
    source = input_of(dequantise, 0)
    node = source.producer() if source else None
    return node is not None and node.op_type.startswith(("Quantize", "QLinearSigmoid", "QLinearSoftmax"))


def _is_exact(operands: Sequence[Range]) -> bool:
    """Two values that vary may do so together, as p and 1 - p do."""
    return all(r.is_tight for r in operands) and sum(r.low < r.high for r in operands) <= 1


def _union(parts: Sequence[Range]) -> Range:
    return Range(min(r.low for r in parts), max(r.high for r in parts), all(r.is_tight for r in parts))


def _clipped(node: ir.Node, inputs: list[Range]) -> Range:
    x = inputs[0]
    low = inputs[1].low if input_of(node, 1) else attribute(node, "min", -math.inf)
    high = inputs[2].high if input_of(node, 2) else attribute(node, "max", math.inf)
    return x.mapped(lambda ends: np.clip(ends, low, high))


def _sum(terms: Sequence[Range]) -> Range:
    if FREE in terms:
        return FREE
    low = sum(r.low for r in terms)
    high = sum(r.high for r in terms)
    is_tight = _is_exact(terms) or (low > -math.inf and any(map(_grows_freely, terms)))
    return UNKNOWN if math.isnan(low) or math.isnan(high) else Range(low, high, is_tight)


def _grows_freely(x: Range) -> bool:
    return x.is_tight and x.high == math.inf


def _magnitude(x: Range) -> Range:
    return Range(max(x.low, -x.high, 0), max(-x.low, x.high), x.is_tight)


def _product(a: Range, b: Range) -> Range:
    if FREE in (a, b):
        return FREE
    corners = [x * y if x and y else 0 for x in (a.low, a.high) for y in (b.low, b.high)]
    return Range(min(corners), max(corners), _is_exact([a, b]))


def _quotient(a: Range, b: Range) -> Range:
    if b.low < 0 <= b.high or b.low == b.high == 0:
        return UNKNOWN
    if a == FREE and b.high == math.inf:  # as in z / (1 + |z|)
        return UNKNOWN
    return _product(a, b.mapped(np.reciprocal))
