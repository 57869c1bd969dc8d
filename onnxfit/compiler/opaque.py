"""Nodes that are carried over whole: custom operators, and control flow that depends on the data.

They run, but pass no gradient. Shape inference knows little of them, so each is run once, alone, to see its outputs.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import onnx
import onnx_ir as ir
from onnx import helper, numpy_helper, version_converter

from onnxfit.compiler.builder import Unsupported
from onnxfit.compiler.lowerings import why_not_lowered
from onnxfit.compiler.schemas import OPSET
from onnxfit.compiler.sequences import as_tensor
from onnxfit.compiler.tape import Origin, TapeEntry
from onnxfit.compiler.tensor import Tensor
from onnxfit.core.errors import one_line
from onnxfit.model.flow import captured_by
from onnxfit.runtime.sessions import IR_VERSION, run_once

if TYPE_CHECKING:
    from onnxfit.compiler.tracer import Tracer


REASON = "onnxfit.reason"
"""The attribute of an opaque node's tape entry that says why it passes no gradient."""


def is_opaque(entry: TapeEntry) -> bool:
    return REASON in entry.attrs


def custom_operator(tracer: Tracer, node: ir.Node, reason: str = "") -> list[Tensor]:
    tracer.g.domains[node.domain] = tracer.opsets.get(node.domain, 1)
    return _carry_over(tracer, node, OPSET, reason or why_not_lowered(node) or "this form of it has no gradient")


def control_flow(tracer: Tracer, node: ir.Node, reason: str = "its course depends on the data") -> list[Tensor]:
    inner_domains = {inner.domain for inner in ir.traversal.RecursiveGraphIterator([node])} - {""}  # type: ignore[arg-type]
    tracer.g.domains.update({domain: tracer.opsets.get(domain, 1) for domain in inner_domains})
    return _carry_over(tracer, node, tracer.opsets[""], reason)


def _carry_over(tracer: Tracer, node: ir.Node, opset: int, reason: str) -> list[Tensor]:
    g = tracer.g
    captured = {value.name or "": as_tensor(g, tracer.require(value)) for value in captured_by(node)}
    inputs = [as_tensor(g, tracer.require(value)) if value else None for value in node.inputs]
    proto = ir.serde.serialize_node(node)
    _rename(proto, {name: tensor.name for name, tensor in captured.items()})
    proto.input[:] = [tensor.name if tensor else "" for tensor in inputs]
    proto.output[:] = [g.fresh_name() for _ in node.outputs]

    read = list(dict.fromkeys(tensor for tensor in (*inputs, *captured.values()) if tensor))
    model = _alone(proto, read, g.domains | {"": opset})
    if opset != OPSET:
        model = _converted(model)
    outputs = g.append(model.graph.node[-1], inputs, _output_types(model, read), list(captured.values()))
    g.record(Origin.of(node).op, read, outputs, {REASON: reason})
    return outputs


def _converted(model: onnx.ModelProto) -> onnx.ModelProto:
    try:
        return version_converter.convert_version(model, OPSET)
    except (version_converter.ConvertError, onnx.shape_inference.InferenceError, RuntimeError) as error:
        raise Unsupported(f"it has no form in opset {OPSET}: {one_line(error)}") from error


def _rename(node: onnx.NodeProto, names: dict[str, str]) -> None:
    """Rename what the node's subgraphs read from outside."""
    for attribute in node.attribute:
        for inner in attribute.g.node:
            inner.input[:] = [names.get(name, name) for name in inner.input]
            _rename(inner, names)


def _alone(node: onnx.NodeProto, inputs: list[Tensor], domains: dict[str, int]) -> onnx.ModelProto:
    graph = helper.make_graph(
        [node],
        "alone",
        [helper.make_value_info(tensor.name, tensor.type) for tensor in inputs if tensor.value is None],
        [onnx.ValueInfoProto(name=name) for name in node.output],
        [numpy_helper.from_array(tensor.value, tensor.name) for tensor in inputs if tensor.value is not None],
    )
    opsets = [helper.make_opsetid(domain, version) for domain, version in domains.items()]
    return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)


def _output_types(model: onnx.ModelProto, inputs: list[Tensor]) -> list[onnx.TypeProto]:
    """Run the model on two different inputs. An axis that differs between the runs depends on the data."""
    variables = [tensor for tensor in inputs if tensor.value is None]
    if any(tensor.static_shape is None for tensor in variables):
        return [output.type for output in onnx.shape_inference.infer_shapes(model).graph.output]
    runs = []
    for fill in (np.ones, np.zeros):
        feeds = {t.name: fill(t.shape, helper.tensor_dtype_to_np_dtype(t.dtype)) for t in variables}
        try:
            runs.append(run_once(model, feeds).values())
        except Exception as error:  # the runtime's errors share no base class
            if not runs:
                raise Unsupported(f"ONNX Runtime cannot run it: {one_line(error)}") from error
    types = []
    for results in zip(*runs, strict=True):
        if not isinstance(results[0], np.ndarray):
            raise Unsupported("its output is not a tensor")
        sizes = zip(*(result.shape for result in results), strict=False)
        shape = [seen[0] if len(set(seen)) == 1 else None for seen in sizes]
        types.append(helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(results[0].dtype), shape))
    return types
