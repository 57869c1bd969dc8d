"""Replaces the element-wise nodes of a finished graph for the CPU by generated loops."""

import math
from importlib.resources import files

import onnx
from onnx import helper

from onnxfit.compiler.tensor import FLOAT
from onnxfit.kernels.fused.dataflow import Dataflow
from onnxfit.kernels.fused.recomputing import with_recomputation
from onnxfit.kernels.fused.rewriting import Rewriting
from onnxfit.kernels.native.calls import OPERATOR, load_loops
from onnxfit.kernels.nchwc.layout import channel_block
from onnxfit.runtime.native import compiler_fault
from onnxfit.runtime.sessions import Device

LEAST_ELEMENTS = 2**23
"""A graph whose element-wise nodes compute fewer would need a thousand steps to make up for the compiler's second."""


def is_worth_fusing(elements: int) -> bool:
    return elements >= LEAST_ELEMENTS and not compiler_fault()


def fuse(model: onnx.ModelProto, device: Device) -> None:
    """Rewrite the model where that pays. Nodes may change places, as far as their data allows.

    The graph must state the shapes of its values.
    """
    graph = model.graph
    if device.kind != "cpu" or any(map(_has_subgraph, graph.node)) or not _may_be_worth_it(graph):
        return
    flow = Dataflow(graph, channel_block())
    if not flow.elements or not is_worth_fusing(flow.elements):
        return
    rewriting = Rewriting(graph, flow)
    functions = files(__package__).joinpath("functions.c").read_text("utf-8")
    domain = load_loops(functions, rewriting.bodies, contract=False)  # a value that two loops compute must be one
    for node in rewriting.calls:
        node.domain = domain

    returned = [output.name for output in graph.output]
    nodes = with_recomputation(rewriting.nodes, flow.tensors, returned)
    for field in ("node", "value_info"):
        graph.ClearField(field)
    graph.node.extend(nodes)
    graph.initializer.extend(flow.tensors.added)
    _drop_unread_constants(graph)
    # The runtime cannot infer what a loop gives.
    written = {name: None for node in nodes if node.op_type == OPERATOR for name in node.output}
    for name in returned:
        written.pop(name, None)
    graph.value_info.extend(helper.make_tensor_value_info(x, FLOAT, flow.tensors.shapes[x]) for x in written)
    model.opset_import.append(helper.make_opsetid(domain, 1))


def _may_be_worth_it(graph: onnx.GraphProto) -> bool:
    """A quick bound, which spares small jobs the analysis."""
    values = (*graph.value_info, *graph.output)
    sizes = (math.prod(dim.dim_value for dim in value.type.tensor_type.shape.dim) for value in values)
    return 2 * sum(sizes) >= LEAST_ELEMENTS


def _has_subgraph(node: onnx.NodeProto) -> bool:
    return any(attribute.HasField("g") for attribute in node.attribute)


def _drop_unread_constants(graph: onnx.GraphProto) -> None:
    read = {name for node in graph.node for name in node.input} | {output.name for output in graph.output}
    for position in reversed(range(len(graph.initializer))):
        if graph.initializer[position].name not in read:
            del graph.initializer[position]
