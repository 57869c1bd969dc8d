"""Restates a node as formulas in C, each for one element. Within loops, a truth value is the float 0 or 1."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
import onnx

from onnxfit.compiler.schemas import default_attributes
from onnxfit.compiler.tensor import BOOL, FLOAT
from onnxfit.core.arrays import Shape
from onnxfit.kernels.fused.access import Access, strides_of
from onnxfit.kernels.fused.tensors import Tensors
from onnxfit.kernels.nchwc import layout

_EXPRESSIONS = {
    "Abs": "__builtin_fabsf({0})",
    "Add": "{0} + {1}",
    "And": "{0} * {1}",
    "Div": "{0} / {1}",
    "Equal": "truth({0} == {1})",
    "Erf": "error_function({0})",
    "Exp": "exponential({0})",
    "Greater": "truth({0} > {1})",
    "GreaterOrEqual": "truth({0} >= {1})",
    "HardSigmoid": "at_most(at_least({0} * {alpha} + {beta}, 0.f), 1.f)",
    "LeakyRelu": "{0} * ({0} < 0.f ? {alpha} : 1.f)",
    "Less": "truth({0} < {1})",
    "LessOrEqual": "truth({0} <= {1})",
    "Mul": "{0} * {1}",
    "Neg": "-{0}",
    "Not": "1.f - {0}",
    "Or": "at_least({0}, {1})",
    "Reciprocal": "1.f / {0}",
    "Relu": "at_least({0}, 0.f)",
    "Sigmoid": "sigmoid({0})",
    "Sqrt": "__builtin_sqrtf({0})",
    "Sub": "{0} - {1}",
    "Tanh": "hyperbolic_tangent({0})",
    "Where": "{0} != 0.f ? {1} : {2}",
}
_POWERS = {1: "{0}", 2: "{0} * {0}", 3: "{0} * {0} * {0}", -1: "1.f / {0}"}
_SHORTEST_COPY = 8
"""The runtime's own kernels are better at moving shorter runs."""


@dataclass(frozen=True, eq=False)
class Formula:
    output: str
    size: int
    """The number of elements that it is computed for."""
    expression: str
    """In C, with `{0}` for the first operand."""
    operands: tuple[Access, ...]
    total: Access | None = None
    """If the results are summed: where each goes in the output."""
    origin: str = ""
    """The model's node that it comes from."""


@dataclass(frozen=True)
class _Node:
    proto: onnx.NodeProto
    tensors: Tensors
    block: int

    @property
    def attrs(self) -> dict[str, Any]:
        given = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in self.proto.attribute}
        return given if self.proto.domain else {**default_attributes(self.proto.op_type), **given}

    @property
    def x(self) -> Shape:
        return self.tensors.shapes[self.proto.input[0]]

    @property
    def y(self) -> Shape:
        return self.tensors.shapes[self.proto.output[0]]

    def input(self, position: int) -> str:
        return self.proto.input[position] if position < len(self.proto.input) else ""

    def numbers(self, position: int) -> list[Any] | None:
        value = self.tensors.value(self.input(position))
        return None if value is None else list(value.ravel().tolist())

    def each(self, expression: str, *names: str) -> list[Formula]:
        operands = tuple(self.tensors.broadcast(name, self.y) for name in names)
        return [Formula(self.proto.output[0], math.prod(self.y), expression, operands)]

    def copy(self, output: str, strides: list[int], offset: int = 0) -> list[Formula]:
        shape = self.tensors.shapes[output]
        source = Access.strided(self.tensors.memory(self.input(0)), shape, strides, offset)
        is_quick = source.runs and source.runs[0][1] == 1 and source.runs[0][0] >= _SHORTEST_COPY
        return [Formula(output, math.prod(shape), "{0}", (source,))] if is_quick else []


def formulas_of(node: onnx.NodeProto, tensors: Tensors, block: int) -> list[Formula]:
    """Return nothing for a node that no loop can compute. `block` is that of the NCHWc layout."""
    restate = _OPERATORS.get((node.domain, node.op_type))
    outputs = [name for name in node.output if name in tensors.shapes]
    if restate is None or not outputs or not tensors.are_known(*node.input):
        return []
    if not all(tensors.types[name] in (FLOAT, BOOL) for name in (node.input[0], *outputs)):
        return []
    if node.domain and (not block or tensors.shapes[node.input[0]][1] % block):
        return []
    origin = node.name.rpartition("/")[0]
    return [replace(formula, origin=origin) for formula in restate(_Node(node, tensors, block))]


def _by_table(n: _Node) -> list[Formula]:
    numbers = {name: value for name, value in n.attrs.items() if isinstance(value, float)}
    if not all(map(math.isfinite, numbers.values())):
        return []
    literals = {name: f"({float(np.float32(value)).hex()}f)" for name, value in numbers.items()}
    return n.each(_EXPRESSIONS[n.proto.op_type].format("{0}", "{1}", "{2}", **literals), *n.proto.input)


def _cast(n: _Node) -> list[Formula]:
    return n.each("truth({0} != 0.f)" if n.attrs["to"] == BOOL else "{0}", n.input(0))


def _clip(n: _Node) -> list[Formula]:
    return n.each("at_most(at_least({0}, {1}), {2})", *n.proto.input) if n.input(1) and n.input(2) else []


def _extreme(n: _Node) -> list[Formula]:
    function = "larger" if n.proto.op_type == "Max" else "smaller"
    operands = [f"{{{position}}}" for position in range(len(n.proto.input))]
    return n.each(reduce(lambda a, b: f"{function}({a}, {b})", operands), *n.proto.input)


def _power(n: _Node) -> list[Formula]:
    exponent = n.numbers(1) if n.tensors.size(n.input(1)) == 1 else None
    return n.each(_POWERS[exponent[0]], n.input(0)) if exponent and exponent[0] in _POWERS else []


def _transpose(n: _Node) -> list[Formula]:
    order = n.attrs.get("perm") or reversed(range(len(n.x)))
    return n.copy(n.proto.output[0], [strides_of(n.x)[axis] for axis in order])


def _slice(n: _Node) -> list[Formula]:
    starts, axes = n.numbers(1), n.numbers(3)
    if n.input(4) or starts is None or axes is None or min(starts) < 0:
        return []
    strides = strides_of(n.x)
    return n.copy(n.proto.output[0], strides, sum(s * strides[axis] for s, axis in zip(starts, axes, strict=True)))


def _split(n: _Node) -> list[Formula]:
    if (sizes := n.numbers(1)) is None or 0 in sizes:
        return []
    strides = strides_of(n.x)
    starts = np.cumsum([0, *sizes[:-1]]) * strides[n.attrs["axis"]]
    parts = [(name, int(start)) for name, start in zip(n.proto.output, starts, strict=True)]
    copies = [n.copy(name, strides, start) for name, start in parts if n.tensors.are_known(name)]
    return [formula for (formula,) in copies] if all(copies) else []


def _gather(n: _Node) -> list[Formula]:
    indices = n.tensors.value(n.input(1))
    axis = n.attrs["axis"] % len(n.x)
    length, run = n.x[axis], math.prod(n.x[axis + 1 :])
    if indices is None or indices.size < 2 or run < _SHORTEST_COPY or length * run >= 2**31:
        return []
    if indices.min() < -length or indices.max() >= length:
        return []
    shape = math.prod(n.x[:axis]), indices.size, run
    starts = n.tensors.constant((indices.ravel() % length * run).astype(np.int32))
    source = Access.strided(n.tensors.memory(n.input(0)), shape, [length * run, 0, 1])
    lookup = Access.strided(starts, shape, [0, 1, 0])
    return [Formula(n.proto.output[0], math.prod(shape), "{0}", (replace(source, lookup=lookup),))]


def _summed(n: _Node, output: str, expression: str, names: list[str], shape: Shape, axes: set[int]) -> Formula:
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(shape))
    operands = tuple(n.tensors.broadcast(name, shape, own=shape) for name in names)
    total = Access.broadcast(output, kept, shape) if kept != shape else None
    return Formula(output, math.prod(shape), expression, operands, total)


def _reduce_sum(n: _Node) -> list[Formula]:
    if not (axes := n.numbers(1)):
        return []
    return [_summed(n, n.proto.output[0], "{0}", [n.input(0)], n.x, {axis % len(n.x) for axis in axes})]


def _planes(n: _Node) -> Shape:
    """Return the NCHWc input's shape as it lies in memory."""
    rows, channels, *plane = n.x
    return rows, channels // n.block, math.prod(plane), n.block


def _mean_of_planes(n: _Node) -> list[Formula]:
    sums = n.tensors.new(n.y)
    count = n.tensors.constant(np.float32(_planes(n)[2]))
    return [_summed(n, sums, "{0}", [n.input(0)], _planes(n), {2}), *n.each("{0} / {1}", sums, count)]


def _depthwise(n: _Node) -> list[Formula]:
    """`nchwc/` has two uses for it that are no true convolution: a gain for each channel, and a sum of products."""
    attrs = n.attrs
    if attrs.get("group", 1) == 1 or attrs["group"] != n.x[1] or any(attrs.get("pads", ())) or "activation" in attrs:
        return []
    shape = _planes(n)
    kernel = n.tensors.shapes[n.input(1)][2:]
    if kernel == (1, 1) and n.x == n.y:
        by_channel = 1, shape[1], 1, n.block
        owns = {0: shape, 1: by_channel, 2: by_channel, 3: shape}
        operands = [n.tensors.broadcast(n.input(at), shape, own) for at, own in owns.items() if n.input(at)]
        expressions = ["{0} * {1}", "multiply_add({0}, {1}, {2})", "multiply_add({0}, {1}, {2}) + {3}"]
        return [Formula(n.proto.output[0], math.prod(shape), expressions[len(operands) - 2], tuple(operands))]
    if kernel == n.x[2:] and n.x[0] == 1 and len(n.proto.input) == 2:
        return [_summed(n, n.proto.output[0], "{0} * {1}", list(n.proto.input), shape, {2})]
    return []


_OPERATORS: dict[tuple[str, str], Callable[[_Node], list[Formula]]] = {
    **{("", op): _by_table for op in _EXPRESSIONS},
    ("", "Cast"): _cast,
    ("", "Clip"): _clip,
    ("", "Expand"): lambda n: n.each("{0}", n.input(0)),
    ("", "Gather"): _gather,
    ("", "Max"): _extreme,
    ("", "Min"): _extreme,
    ("", "Pow"): _power,
    ("", "ReduceSum"): _reduce_sum,
    ("", "Slice"): _slice,
    ("", "Split"): _split,
    ("", "Transpose"): _transpose,
    (layout.DOMAIN, "Conv"): _depthwise,
    (layout.DOMAIN, "GlobalAveragePool"): _mean_of_planes,
}
