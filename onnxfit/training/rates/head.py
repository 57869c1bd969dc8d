"""Finds a model's head: the layers whose results no other layer reads."""

from collections.abc import Sequence
from dataclasses import dataclass

import onnx_ir as ir

from onnxfit.model.edit import name_of, values_by_name
from onnxfit.model.flow import content_inputs, data_inputs, downstream, nodes_needed_for
from onnxfit.model.network import Network
from onnxfit.model.parameters import Parameter


@dataclass(frozen=True)
class Head:
    parameters: list[str]
    """Those of the last layers, and of what follows them. One that is tied to an earlier layer belongs to that."""
    features: dict[str, int]
    """The values that the last layers read, each with the axis of its features."""


def is_convolution(op: str) -> bool:
    return "Conv" in op


def _is_product(op: str) -> bool:
    """The fused forms have the plain one in their name."""
    return is_convolution(op) or "Gemm" in op or "MatMul" in op


def is_matrix(parameter: Parameter) -> bool:
    """Return whether it is a layer's weight or a table, as opposed to a bias or a scale."""
    if _is_product(parameter.op):
        return len(parameter.shape) > 1
    return sum(size > 1 for size in parameter.shape) > 1


def find_head(network: Network, outputs: Sequence[str]) -> Head:
    graph = network.model.graph
    values = values_by_name(network.model)
    varying = downstream(graph, data_inputs(graph))
    learned = downstream(graph, [values[name] for name in network.parameters if name in values]) - varying
    with_matrix = {parameter.node for parameter in network.parameters.values() if is_matrix(parameter)}

    def is_layer(node: ir.Node) -> bool:
        reads_weights = _is_product(node.op_type) and any(value in learned for value in node.inputs)
        return (reads_weights or node.name in with_matrix) and any(value in varying for value in node.outputs)

    needed = nodes_needed_for(graph, [values[name] for name in outputs])
    layers = list(filter(is_layer, needed))
    read = [value for node in layers for value in content_inputs(node)]
    body = set(nodes_needed_for(graph, read))
    head = {node.name for node in needed if node not in body}
    features = {
        name_of(value): 1 if is_convolution(node.op_type) else -1
        for node in layers
        for value in content_inputs(node)
        if node not in body and value in varying
    }
    return Head([name for name, parameter in network.parameters.items() if parameter.node in head], features)
