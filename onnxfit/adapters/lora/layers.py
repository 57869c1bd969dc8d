"""Finds the layers that can take a low-rank update, and the stored weight behind each."""

import math
import re
from dataclasses import dataclass

import onnx_ir as ir

from onnxfit.core.arrays import Shape
from onnxfit.model.edit import attribute, input_of, name_of, root, stored
from onnxfit.model.flow import content_inputs, data_inputs, downstream
from onnxfit.model.names import aliases, is_anonymous
from onnxfit.model.packed import is_packed_product
from onnxfit.model.quantisation import is_qdq
from onnxfit.model.slots import CONTRIB

_CONVOLUTIONS = {("", "Conv"), (CONTRIB, "FusedConv")}
_PRODUCTS = {("", "MatMul"), ("", "Gemm"), (CONTRIB, "FusedGemm"), (CONTRIB, "FusedMatMul")}
_FUSED_PRODUCTS = {(CONTRIB, "Attention"), (CONTRIB, "GemmFastGelu")}
_ON_THE_WAY = ("Identity", "Cast", "Transpose")


@dataclass(frozen=True)
class Use:
    """A node that multiplies activations with a stored weight."""

    node: ir.Node
    slot: int
    """The input at which the weight arrives."""
    weight: ir.Value
    shape: Shape
    """As PyTorch has it: [out, in], or [out, in / groups, *kernel]."""
    is_stored_transposed: bool
    arrives_transposed: bool
    dtype: ir.DataType
    """The type that the node computes in."""
    is_quantised: bool


@dataclass(frozen=True)
class Layer:
    """All uses of one weight in one direction. They share an update, as the calls of one module do."""

    uses: tuple[Use, ...]

    @property
    def first(self) -> Use:
        return self.uses[0]

    @property
    def weight_name(self) -> str:
        return name_of(self.first.weight)

    @property
    def size(self) -> int:
        return math.prod(self.first.shape)

    @property
    def is_convolution(self) -> bool:
        return len(self.first.shape) > 2

    @property
    def aliases(self) -> list[str]:
        """Every name that a glob may match to mean this layer."""
        return [self.module, self.weight_name, *(name for use in self.uses for name in aliases(use.node))]

    @property
    def module(self) -> str:
        """The layer's path in the source model, as far as the exporter's names tell it."""
        if named := re.fullmatch(r"(.+)\.weight(_\w+)?", self.weight_name):
            return named[1]
        node_name, *paths = aliases(self.first.node)
        if paths:
            return paths[-1]
        adders = [node for node in self.first.node.outputs[0].consumers() if node.op_type == "Add"]
        addends = [name_of(value) for node in adders for value in node.inputs if value]
        if bias := next((name for name in addends if name.endswith(".bias")), None):
            return bias.removesuffix(".bias")
        return node_name if is_anonymous(self.weight_name) else self.weight_name

    @property
    def is_only_reader(self) -> bool:
        """Whether a change to the stored weight would change nothing else in the model."""
        return _readers(self.first.weight) == {(use.node, use.slot) for use in self.uses}


def find_layers(model: ir.Model) -> list[Layer]:
    """Return the layers in the order of their first use. Those in subgraphs count too."""
    varying = downstream(model.graph, data_inputs(model.graph))
    grouped: dict[tuple[ir.Value, bool], list[Use]] = {}
    for node in model.graph.all_nodes():
        if any(value in varying for value in node.outputs) and (use := use_of(node)):
            grouped.setdefault((use.weight, use.is_stored_transposed), []).append(use)
    return [Layer(tuple(uses)) for uses in grouped.values()]


def use_of(node: ir.Node) -> Use | None:
    kind = node.domain, node.op_type
    if is_packed_product(node):
        return _packed_use(node)
    if kind in _CONVOLUTIONS or kind in _FUSED_PRODUCTS:
        return _use(node, 1, arrives_transposed=kind in _FUSED_PRODUCTS)
    if kind not in _PRODUCTS:
        return None
    on_the_right = _use(node, 1, arrives_transposed=not attribute(node, "transB", 0))
    return on_the_right or _use(node, 0, arrives_transposed=bool(attribute(node, "transA", 0)))


def source_of(value: ir.Value) -> tuple[ir.Value, list[ir.Node]]:
    """Return the value behind any casts, transposes and quantisation, and those nodes, the last one first."""
    nodes = []
    while (node := value.producer()) and _passes_a_weight_on(node) and node.inputs[0] is not None:
        nodes.append(node)
        value = node.inputs[0]
    return value, nodes


def _use(node: ir.Node, slot: int, arrives_transposed: bool) -> Use | None:
    arriving = input_of(node, slot)
    if arriving is None:
        return None
    weight, way = source_of(arriving)
    array = stored(weight)
    is_kernel = (node.domain, node.op_type) in _CONVOLUTIONS
    if array is None or not array.size or (array.ndim < 3 if is_kernel else array.ndim != 2):
        return None
    flips = sum(step.op_type == "Transpose" and tuple(attribute(step, "perm", ())) != (0, 1) for step in way)
    dtype = _type_after(way) or ir.DataType.from_numpy(array.dtype)
    if (is_kernel and flips) or not dtype.is_floating_point():
        return None
    is_transposed = arrives_transposed != bool(flips % 2)
    shape = array.shape[::-1] if is_transposed else array.shape
    is_quantised = any(map(is_qdq, way)) or not ir.DataType.from_numpy(array.dtype).is_floating_point()
    return Use(node, slot, weight, shape, is_transposed, arrives_transposed, dtype, is_quantised)


def _packed_use(node: ir.Node) -> Use | None:
    codes = input_of(node, 1)
    dtype = _stored_type(input_of(node, 2))
    shape = attribute(node, "N"), attribute(node, "K")
    if codes is None or dtype is None or not all(isinstance(size, int) and size > 0 for size in shape):
        return None
    return Use(node, 1, root(codes), shape, False, False, dtype, is_quantised=True)


def _type_after(way: list[ir.Node]) -> ir.DataType | None:
    for node in way:
        if node.op_type == "Cast":
            return ir.DataType(attribute(node, "to"))
        if is_qdq(node):
            declared = attribute(node, "output_dtype")
            return ir.DataType(declared) if declared else _stored_type(input_of(node, 1))
    return None


def _stored_type(value: ir.Value | None) -> ir.DataType | None:
    if value is None:
        return None
    source, way = source_of(value)
    array = stored(source)
    return None if array is None else _type_after(way) or ir.DataType.from_numpy(array.dtype)


def _passes_a_weight_on(node: ir.Node) -> bool:
    return is_qdq(node) or (node.domain == "" and node.op_type in _ON_THE_WAY)


def _readers(value: ir.Value) -> set[tuple[ir.Node | None, int]]:
    """Return the nodes that read the contents, with the input's position. None stands for an output of the graph."""
    readers: set[tuple[ir.Node | None, int]] = {(None, 0)} if value.is_graph_output() else set()
    for node, index in value.uses():
        if index == 0 and _passes_a_weight_on(node):
            readers |= _readers(node.outputs[0])
        elif value in content_inputs(node):
            readers.add((node, index))
    return readers
