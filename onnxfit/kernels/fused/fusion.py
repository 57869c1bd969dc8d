"""Replaces the element-wise nodes of a finished graph for the CPU by generated loops."""

from importlib.resources import files
from pathlib import Path
from typing import Any

import onnx
from onnx import helper

from onnxfit.compiler.tensor import FLOAT
from onnxfit.kernels.fused.dataflow import Dataflow
from onnxfit.kernels.fused.rewriting import DOMAIN, Rewriting
from onnxfit.kernels.fused.source import loops_source
from onnxfit.kernels.nchwc.layout import channel_block
from onnxfit.runtime.native import compiler_fault, load_library
from onnxfit.runtime.sessions import Device, session_options

LEAST_ELEMENTS = 2**23
"""A graph whose element-wise nodes compute fewer would need a thousand steps to make up for the compiler's second."""


def is_worth_fusing(elements: int) -> bool:
    return elements >= LEAST_ELEMENTS and not compiler_fault()


def fused_options(model: onnx.ModelProto, device: Device, shares_memory: bool = False) -> Any:
    """Fuse the model where that pays, and return the options of its session."""
    options = session_options(device.threads, shares_memory)
    if library := device.kind == "cpu" and fuse(model):
        options.register_custom_ops_library(str(library))
    else:
        model.graph.ClearField("value_info")
    return options


def fuse(model: onnx.ModelProto) -> Path | None:
    """Rewrite the model, and return the library that its session needs. With None, the model is as it was.

    The graph must state the shapes of its values. Nodes may change places, as far as their data allows.
    """
    graph = model.graph
    if any(node.domain == DOMAIN or _has_subgraph(node) for node in graph.node):  # an upload must never call a loop
        return None
    flow = Dataflow(graph, channel_block())
    if not flow.elements or not is_worth_fusing(flow.elements):
        return None
    rewriting = Rewriting(graph, flow)
    fixed = [files(__package__).joinpath(name).read_text("utf-8") for name in ("operator.c", "functions.c")]
    library = load_library("\n".join([*fixed, loops_source(rewriting.bodies)]))

    returned = {output.name for output in graph.output}
    nodes = onnx.GraphProto(node=rewriting.nodes)
    for field in ("node", "value_info"):
        graph.ClearField(field)
    graph.node.extend(nodes.node)
    graph.initializer.extend(flow.tensors.added)
    _drop_unread_constants(graph)
    shapes = {name: shape for name, shape in rewriting.written.items() if name not in returned}
    graph.value_info.extend(helper.make_tensor_value_info(name, FLOAT, shape) for name, shape in shapes.items())
    model.opset_import.append(helper.make_opsetid(DOMAIN, 1))
    return library


def _has_subgraph(node: onnx.NodeProto) -> bool:
    return any(attribute.HasField("g") for attribute in node.attribute)


def _drop_unread_constants(graph: onnx.GraphProto) -> None:
    read = {name for node in graph.node for name in node.input} | {output.name for output in graph.output}
    for position in reversed(range(len(graph.initializer))):
        if graph.initializer[position].name not in read:
            del graph.initializer[position]
