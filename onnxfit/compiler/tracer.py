"""Walks a model once and replays each node on a builder.

A node takes the first way that it has: a lowering, its own operator, or its ONNX function body.
"""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

import onnx
import onnx_ir as ir

from onnxfit.compiler import control_flow, opaque
from onnxfit.compiler.builder import Builder, Unsupported, default_attributes, schema_of
from onnxfit.compiler.lowerings import LOWERINGS, KeepAsIs, Lowering
from onnxfit.compiler.noise import Noise
from onnxfit.compiler.sequences import SEQUENCE_OPS, Traced, as_tensor
from onnxfit.compiler.tape import Origin
from onnxfit.compiler.tensor import DependsOnData, Tensor
from onnxfit.compiler.versions import ModelNode, modernise
from onnxfit.core.arrays import as_training_array
from onnxfit.core.errors import Problem, Refusal, one_line
from onnxfit.model.edit import constant_value, is_standard, name_of, subgraphs_of
from onnxfit.model.flow import nodes_needed_for

# Composite operators that are traced through their ONNX function bodies.
EXPANDED = frozenset(
    """Attention CausalConvWithState CenterCropPad GeGLU Gelu GroupedMatMul LinearAttention LogCumSumExp
    MeanVarianceNormalization Mish NegativeLogLikelihoodLoss RMSNormalization RotaryEmbedding SoftmaxCrossEntropyLoss
    SwiGLU Swish""".split()
)


@dataclass
class Tracer:
    g: Builder
    opsets: Mapping[str, int]
    bound: Mapping[str, Tensor] = field(default_factory=dict)
    """The inputs, and the stored tensors that are not constants, by name."""
    overrides: Mapping[str, Lowering] = field(default_factory=dict)
    """Lowerings for single nodes, by node name."""
    noise: Noise | None = None
    caller: ModelNode | None = None
    """The node whose function body is being traced."""
    values: dict[ir.Value, Traced | None] = field(default_factory=dict)
    given: Container[ir.Value] = ()
    """Those among `values` that are fed, so that what computes them is left out."""

    def trace(self, graph: ir.Graph | ir.Function, outputs: Sequence[ir.Value]) -> list[Traced]:
        for node in nodes_needed_for(graph, outputs, self.given):
            if self.caller is None:
                self.g.origin = Origin(node.name or "", f"{node.domain}.{node.op_type}".lstrip("."))
            try:
                results = self._trace_node(node)
            except Problem:
                raise
            except Exception as error:  # shape inference and NumPy raise many kinds on an inconsistent model
                raise self._refusal(error) from error
            self.values.update(zip(node.outputs, results, strict=False))
        return [self.require(value) for value in outputs]

    def lookup(self, value: ir.Value | None) -> Traced | None:
        if value is None:
            return None
        if value not in self.values:
            if value.name in self.bound:
                return self.bound[name_of(value)]
            if value.const_value is not None:
                self.values[value] = self.g.constant(as_training_array(value.const_value.numpy()))
        return self.values.get(value)

    def require(self, value: ir.Value) -> Traced:
        traced = self.lookup(value)
        if traced is None:
            raise ValueError(f"nothing computes {value.name!r}")
        return traced

    def _trace_node(self, node: ir.Node) -> Sequence[Traced]:
        if not is_standard(node):
            return opaque.custom_operator(self, node)
        if node.op_type == "Constant" and (name := name_of(node.outputs[0])) in self.bound:
            return [self.bound[name]]
        attrs = self._attributes(node)
        if node.op_type == "Constant":
            return [self.g.constant(as_training_array(constant_value(attrs)))]
        inputs = [self.lookup(value) for value in node.inputs]
        try:
            if subgraphs_of(node):
                return control_flow.unroll(self, node, inputs, attrs)
            if node.op_type in SEQUENCE_OPS:
                return [SEQUENCE_OPS[node.op_type](self.g, attrs, *inputs)]
        except DependsOnData:
            if subgraphs_of(node):
                return opaque.control_flow(self, node)
        if node.op_type == "Identity" and inputs[0] is not None:
            return [inputs[0]]
        tensors = [None if item is None else as_tensor(self.g, item) for item in inputs]
        return self._trace_operator(node, tensors, attrs)

    def _trace_operator(self, node: ir.Node, inputs: list[Tensor | None], attrs: dict[str, Any]) -> Sequence[Traced]:
        outputs = max((i + 1 for i, value in enumerate(node.outputs) if value.name), default=1)
        source = ModelNode(self.g, node.op_type, inputs, attrs, self.opsets[""], outputs, self.noise)
        modernise(source)
        if lowering := self.overrides.get(node.name or "") or LOWERINGS.get(source.op):
            try:
                result = lowering(source)
                return [result] if isinstance(result, Tensor) else result
            except (DependsOnData, KeepAsIs):
                pass  # it still runs as it is, but passes no gradient
        elif source.op in EXPANDED:
            return self._trace_function(source)
        return source.emit()

    def _trace_function(self, source: ModelNode) -> list[Traced]:
        proto = _function_body(source)
        del proto.output[source.outputs :]  # the body does not compute the optional outputs that nobody asked for
        function = ir.serde.deserialize_function(proto)
        padded = [*source.inputs, *[None] * len(function.inputs)]
        body = Tracer(self.g, function.opset_imports or self.opsets, noise=self.noise, caller=source)
        body.values.update(zip(function.inputs, padded, strict=False))
        return body.trace(function, list(function.outputs))

    def _attributes(self, node: ir.Node) -> dict[str, Any]:
        attrs = dict(default_attributes(node.op_type, self.opsets[""]))
        for name, attribute in node.attributes.items():
            if attribute.ref_attr_name is None:
                attrs[name] = _plain(attribute)
            elif self.caller and attribute.ref_attr_name in self.caller.attrs:
                attrs[name] = self.caller.attrs[attribute.ref_attr_name]
        return attrs

    def _refusal(self, error: Exception) -> Refusal:
        node = f"Node {self.g.origin.name!r} ({self.g.origin.op})"
        if isinstance(error, Unsupported | DependsOnData):
            return Refusal("unsupported_operator", f"{node} cannot be compiled: {error}.")
        return Refusal("shape_mismatch", f"{node} does not fit the tensors that reach it: {one_line(error)}")


def _plain(attribute: ir.Attr) -> Any:
    if attribute.type == ir.AttributeType.TENSOR:
        return onnx.numpy_helper.from_array(as_training_array(attribute.as_tensor().numpy()))
    return list(attribute.value) if isinstance(attribute.value, tuple) else attribute.value


def _function_body(source: ModelNode) -> onnx.FunctionProto:
    schema: Any = schema_of(source.op, source.opset)
    if not schema.has_context_dependent_function:
        return cast(onnx.FunctionProto, schema.function_body)
    names = [tensor.name if tensor else "" for tensor in source.inputs]
    node = onnx.helper.make_node(source.op, names, [f"output{i}" for i in range(source.outputs)], **source.attrs)
    types = [(tensor.type if tensor else onnx.TypeProto()).SerializeToString() for tensor in source.inputs]
    version = max(schema.context_dependent_function_opset_versions)
    text = schema.get_context_dependent_function_with_opset_version(version, node.SerializeToString(), types)
    return cast(onnx.FunctionProto, onnx.FunctionProto.FromString(text))
