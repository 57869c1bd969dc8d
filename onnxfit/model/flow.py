"""What depends on what in a graph, subgraphs included."""

from collections.abc import Container, Iterable, Sequence

import onnx_ir as ir

from onnxfit.model.edit import subgraphs_of

_READS_ONLY_SHAPE = ("Shape", "Size", "EyeLike", "RandomUniformLike", "RandomNormalLike")


def captured_by(node: ir.Node) -> list[ir.Value]:
    """Return the outer values that the node's subgraphs read."""
    captured: dict[ir.Value, None] = {}
    for graph in subgraphs_of(node):
        read = [value for inner in graph for value in (*inner.inputs, *captured_by(inner))]
        captured |= {value: None for value in read if value is not None and value.graph is not graph}
    return list(captured)


def body_arguments(graph: ir.Graph) -> dict[ir.Value, ir.Value]:
    """Return, for each input of a loop's body, the outer value that it starts from."""
    arguments: dict[ir.Value, ir.Value] = {}
    for node in graph.all_nodes():
        for body in subgraphs_of(node):
            pairs = zip(body.inputs, node.inputs, strict=False)
            arguments |= {inner: outer for inner, outer in pairs if outer is not None}
    return arguments


def content_inputs(node: ir.Node) -> list[ir.Value]:
    """Return the inputs whose contents, and not just their shape or type, decide the outputs."""
    if node.op_type in _READS_ONLY_SHAPE:
        return []
    inputs = node.inputs[:1] if node.op_type == "CastLike" else node.inputs
    return [value for value in inputs if value is not None]


def nodes_needed_for(
    graph: ir.Graph | ir.Function, outputs: Iterable[ir.Value], given: Container[ir.Value] = ()
) -> list[ir.Node]:
    """Return the nodes that compute the outputs from the `given` values and the inputs, in the graph's order."""
    needed: set[ir.Value | None] = set(outputs)
    nodes = []
    for node in reversed(graph):
        if any(value in needed and value not in given for value in node.outputs):
            nodes.append(node)
            needed.update(node.inputs, captured_by(node))
    return nodes[::-1]


def data_inputs(graph: ir.Graph) -> list[ir.Value]:
    return [value for value in graph.inputs if not value.is_initializer()]


def inputs_needed_for(graph: ir.Graph, outputs: Sequence[ir.Value]) -> list[ir.Value]:
    read: set[ir.Value | None] = set(outputs)
    for node in nodes_needed_for(graph, outputs):
        read.update(node.inputs, captured_by(node))
    return [value for value in data_inputs(graph) if value in read]


def downstream(graph: ir.Graph, sources: Iterable[ir.Value]) -> set[ir.Value]:
    """Return the sources, and every value whose contents depend on theirs."""
    reached = set(sources)
    _spread(graph, reached)
    return reached


def _spread(graph: ir.Graph, reached: set[ir.Value]) -> None:
    for node in graph:
        bodies = subgraphs_of(node)
        for body in bodies:
            _spread_through_body(node, body, reached)
        results = [value for body in bodies for value in body.outputs]
        if any(value in reached for value in (*content_inputs(node), *results)):
            reached.update(node.outputs)


def _spread_through_body(node: ir.Node, body: ir.Graph, reached: set[ir.Value]) -> None:
    """Repeat until no result that is carried into the next iteration reaches anything new."""
    reached.update(inner for outer, inner in zip(node.inputs, body.inputs, strict=False) if outer in reached)
    carried = body.inputs[1:] if node.op_type == "Loop" else body.inputs
    while True:
        _spread(body, reached)
        fed_back = {inner for inner, result in zip(carried, body.outputs, strict=False) if result in reached}
        if fed_back <= reached:
            return
        reached |= fed_back
