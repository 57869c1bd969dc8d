"""Walks a model once and replays each node on a builder.

A node takes the first way that it has: a lowering, its ONNX function body, or its own operator.

A node that cannot be traced is refused only if the model or the data is to blame: one of our checks raised `Mismatch`
or `Unsupported`, or ONNX finds the node invalid. Any other exception is a fault of ours, and is left as it is.
"""

from collections.abc import Container, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, cast

import onnx
import onnx_ir as ir

from onnxfit.compiler import control_flow, opaque
from onnxfit.compiler.builder import Builder, Unsupported
from onnxfit.compiler.lowerings import CUSTOM_LOWERINGS, LOWERINGS, KeepAsIs, Lowering, why_not_lowered
from onnxfit.compiler.noise import Noise
from onnxfit.compiler.schemas import OPSET, default_attributes, infer_types, schema_of
from onnxfit.compiler.sequences import SEQUENCE_OPS, Traced, as_tensor
from onnxfit.compiler.tape import Origin
from onnxfit.compiler.tensor import DependsOnData, Mismatch, Tensor, as_list
from onnxfit.compiler.unrolling import Unrolling
from onnxfit.compiler.versions import ModelNode, modernise
from onnxfit.core.arrays import as_training_array
from onnxfit.core.errors import Problem, Refusal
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
    unrolling: Unrolling = field(default_factory=Unrolling)

    def trace(self, graph: ir.Graph | ir.Function, outputs: Sequence[ir.Value]) -> list[Traced]:
        for node in nodes_needed_for(graph, outputs, self.given):
            if self.caller is None:
                self.g.origin = Origin.of(node)
            try:
                results = self._trace_if_valid(node)
            except Mismatch as error:
                detail = f"{self.g.origin.label} does not fit the tensors that reach it: {error}"
                raise Refusal("shape_mismatch", detail) from error
            except (Unsupported, DependsOnData) as error:
                raise Refusal("unsupported_operator", f"{self.g.origin.label} cannot be compiled: {error}.") from error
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
            raise Refusal("shape_mismatch", f"No node computes {value.name!r}.", upload="model")
        return traced

    def _trace_if_valid(self, node: ir.Node) -> Sequence[Traced]:
        """Lowerings assume a valid node, so they can fail in any way on an invalid one.

        ONNX is asked only after a failure. That costs a sound model nothing, and accepts what runtimes tolerate.
        """
        try:
            return self._trace_node(node)
        except (Problem, Mismatch, Unsupported, DependsOnData):
            raise
        except Exception:
            self._validate(node)
            raise

    def _validate(self, node: ir.Node) -> None:
        """Raise `Mismatch` if ONNX finds the node invalid, in its own opset, for the tensors that reach it."""
        if not is_standard(node) or subgraphs_of(node):
            return  # ONNX cannot judge these alone
        inputs = self._tensors([self.lookup(value) for value in node.inputs])
        proto = onnx.helper.make_node(node.op_type, _names(inputs), [f"output{i}" for i in range(_output_count(node))])
        for name, attribute in node.attributes.items():
            if attribute.ref_attr_name is None:
                proto.attribute.append(ir.serde.serialize_attribute(attribute))
            elif self.caller and attribute.ref_attr_name in self.caller.attrs:
                proto.attribute.append(onnx.helper.make_attribute(name, self.caller.attrs[attribute.ref_attr_name]))
        infer_types(proto, [x for x in inputs if x is not None], self.opsets[""])

    def _trace_node(self, node: ir.Node) -> Sequence[Traced]:
        if not is_standard(node):
            return self._trace_custom(node)
        if node.op_type == "Constant":
            return [self._constant(node)]
        attrs = self._attributes(node)
        inputs = [self.lookup(value) for value in node.inputs]
        if subgraphs_of(node):
            try:
                return control_flow.unroll(self, node, inputs, attrs)
            except DependsOnData:
                return opaque.control_flow(self, node)
        if node.op_type in SEQUENCE_OPS:
            with suppress(DependsOnData):  # it then runs on a sequence in the graph
                return [SEQUENCE_OPS[node.op_type](self.g, attrs, *inputs)]
        if node.op_type == "Identity" and inputs[0] is not None:
            return [inputs[0]]
        return self._trace_operator(node, self._tensors(inputs), attrs)

    def _trace_custom(self, node: ir.Node) -> Sequence[Traced]:
        if why_not_lowered(node):
            return opaque.custom_operator(self, node)
        inputs = self._tensors([self.lookup(value) for value in node.inputs])
        source = ModelNode(self.g, node.op_type, inputs, self._attributes(node), OPSET, _output_count(node), self.noise)
        try:
            return as_list(CUSTOM_LOWERINGS[node.domain, node.op_type].lowering(source))
        except (DependsOnData, KeepAsIs) as declined:
            return opaque.custom_operator(self, node, str(declined))

    def _constant(self, node: ir.Node) -> Tensor:
        name = name_of(node.outputs[0])
        if name in self.bound:
            return self.bound[name]
        return self.g.constant(as_training_array(constant_value(self._attributes(node))))

    def _trace_operator(self, node: ir.Node, inputs: list[Tensor | None], attrs: dict[str, Any]) -> Sequence[Traced]:
        source = ModelNode(self.g, node.op_type, inputs, attrs, self.opsets[""], _output_count(node), self.noise)
        modernise(source)
        if lowering := self.overrides.get(node.name or "") or LOWERINGS.get(source.op):
            with suppress(DependsOnData, KeepAsIs):  # it then runs as it is, but passes no gradient
                return as_list(lowering(source))
        elif source.op in EXPANDED:
            return self._trace_function(source)
        return source.emit()

    def _trace_function(self, source: ModelNode) -> list[Traced]:
        proto = _function_body(source)
        del proto.output[source.outputs :]  # the body does not compute the optional outputs that nobody asked for
        function = ir.serde.deserialize_function(proto)
        body = Tracer(self.g, function.opset_imports or self.opsets, noise=self.noise, caller=source)
        body.values.update({value: source.optional(i) for i, value in enumerate(function.inputs)})
        return body.trace(function, list(function.outputs))

    def _tensors(self, inputs: Sequence[Traced | None]) -> list[Tensor | None]:
        return [None if item is None else as_tensor(self.g, item) for item in inputs]

    def _attributes(self, node: ir.Node) -> dict[str, Any]:
        attrs = dict(default_attributes(node.op_type, self.opsets[""])) if is_standard(node) else {}
        for name, attribute in node.attributes.items():
            if attribute.ref_attr_name is None:
                attrs[name] = _python_value(attribute)
            elif self.caller and attribute.ref_attr_name in self.caller.attrs:
                attrs[name] = self.caller.attrs[attribute.ref_attr_name]
        return attrs


def _output_count(node: ir.Node) -> int:
    """Count the outputs up to the last one that has a name."""
    return max((i + 1 for i, value in enumerate(node.outputs) if value.name), default=1)


def _names(inputs: Sequence[Tensor | None]) -> list[str]:
    return [x.name if x else "" for x in inputs]


def _python_value(attribute: ir.Attr) -> Any:
    if attribute.type == ir.AttributeType.TENSOR:
        return onnx.numpy_helper.from_array(as_training_array(attribute.as_tensor().numpy()))
    return list(attribute.value) if isinstance(attribute.value, tuple) else attribute.value


def _function_body(source: ModelNode) -> onnx.FunctionProto:
    schema: Any = schema_of(source.op, source.opset)
    if not schema.has_context_dependent_function:
        return cast(onnx.FunctionProto, schema.function_body)
    outputs = [f"output{i}" for i in range(source.outputs)]
    node = onnx.helper.make_node(source.op, _names(source.inputs), outputs, **source.attrs)
    types = [(x.type if x else onnx.TypeProto()).SerializeToString() for x in source.inputs]
    version = max(schema.context_dependent_function_opset_versions)
    body = schema.get_context_dependent_function_with_opset_version(version, node.SerializeToString(), types)
    return cast(onnx.FunctionProto, onnx.FunctionProto.FromString(body))
