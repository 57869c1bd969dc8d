"""Runs a model itself in ONNX Runtime, with none of the compiler's rewriting."""

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from onnxfit.core.arrays import Arrays
from onnxfit.core.ports import Port
from onnxfit.model.edit import remove_unused, subgraphs_of, values_by_name
from onnxfit.model.flow import data_inputs, inputs_needed_for, nodes_needed_for
from onnxfit.model.ml.text import text_restorer
from onnxfit.model.outline import to_outline
from onnxfit.model.two_files import write_with_sidecar
from onnxfit.model.weights import release_pages
from onnxfit.runtime.errors import runtime_errors_refused
from onnxfit.runtime.sessions import IR_VERSION, Device, deployment_options, newest_opset, open_session


def open_model(
    model: ir.Model, outputs: Sequence[str], device: Device, scratch: Path | None = None
) -> Callable[[Arrays], dict[str, Any]]:
    """Return a function that computes the named values as a deployment would.

    It casts its feeds to the declared types, and reads only those that the values need. A result is an array, or
    a list for a sequence such as ZipMap's dictionaries.
    """
    names = list(dict.fromkeys(outputs))
    part = part_for(model, names)
    ports = [Port.of(value) for value in data_inputs(part.graph)]
    with_texts = text_restorer(part)
    outline = to_outline(part)
    label_for_runtime(outline.proto)
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        path = Path(folder) / "model.onnx"
        write_with_sidecar(outline, path)  # the runtime maps a sidecar, instead of parsing and copying the weights
        release_pages(part)
        with runtime_errors_refused("ONNX Runtime does not load the model"):
            session = open_session(path, device, options=deployment_options(device.threads))

    def run(feeds: Arrays) -> dict[str, Any]:
        typed = in_declared_types(with_texts(feeds), ports)
        with runtime_errors_refused():
            results = session.run(names, typed)
        return dict(zip(names, results, strict=True))

    return run


def part_for(model: ir.Model, outputs: Sequence[str]) -> ir.Model:
    """Return a clone that has these outputs, and only the nodes, weights and inputs that they need."""
    model = model.clone()
    graph = model.graph
    values = values_by_name(model)
    wanted = [values[name] for name in outputs]
    graph.outputs.clear()
    graph.outputs.extend(wanted)
    needed_nodes = set(nodes_needed_for(graph, wanted))
    for node in reversed(list(graph)):
        if node not in needed_nodes:
            _disconnect(node)
            graph.remove(node)
    remove_unused(model, list(graph.initializers.values()))
    for value in set(data_inputs(graph)) - set(inputs_needed_for(graph, wanted)):
        graph.inputs.remove(value)
    for node in graph.all_nodes():
        for value in node.outputs:
            value.shape = None  # A shape that was noted at export may be for another batch size.
    return model


def in_declared_types(feeds: Arrays, ports: Sequence[Port]) -> Arrays:
    """Return the feeds of these inputs, each cast to its input's type."""
    return {port.name: np.asarray(feeds[port.name], port.dtype.numpy() if port.dtype else None) for port in ports}


def label_for_runtime(proto: onnx.ModelProto) -> None:
    """Give a model that is too new for the runtime an older label. Most newer opsets only add types."""
    proto.ir_version = min(proto.ir_version, IR_VERSION)
    for entry in proto.opset_import:
        if not entry.domain:
            entry.version = min(entry.version, newest_opset())


def _disconnect(node: ir.Node) -> None:
    """Stop the node and its subgraphs from counting as readers of their inputs."""
    for index in range(len(node.inputs)):
        node.replace_input_with(index, None)
    for graph in subgraphs_of(node):
        for inner in graph:
            _disconnect(inner)
