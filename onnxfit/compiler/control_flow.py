"""If, Loop and Scan whose course is known while tracing: the branch is inlined, the loop unrolled."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import onnx_ir as ir

from onnxfit.compiler.builder import Unsupported
from onnxfit.compiler.sequences import Traced
from onnxfit.compiler.tensor import DependsOnData, Mismatch, Tensor, index_into, stack

if TYPE_CHECKING:
    from onnxfit.compiler.tracer import Tracer

MAX_ITERATIONS = 10_000


def unroll(tracer: Tracer, node: ir.Node, inputs: list[Any], attrs: dict[str, Any]) -> list[Traced]:
    """Trace the node's subgraphs in its place. Raise `DependsOnData` if its course is not known."""
    origin = tracer.g.origin
    try:
        if node.op_type == "If":
            return _if(tracer, attrs, inputs)
        if node.op_type == "Loop":
            return _loop(tracer, _required(attrs, "body"), inputs)
        if node.op_type == "Scan" and tracer.opsets[""] >= 9:
            return _scan(tracer, attrs, inputs)
        raise DependsOnData(node.op_type)
    finally:
        tracer.g.origin = origin


def _required(attrs: dict[str, Any], name: str) -> Any:
    if name not in attrs:
        raise Mismatch(f"it has no {name!r}")
    return attrs[name]


def _tensor(inputs: list[Any], index: int) -> Tensor:
    item = inputs[index] if index < len(inputs) else None
    if not isinstance(item, Tensor):
        raise Mismatch(f"input {index} must be a tensor")
    return item


def _call(tracer: Tracer, body: ir.Graph, arguments: list[Any], least_outputs: int = 0) -> list[Any]:
    if len(body.inputs) != len(arguments):
        raise Mismatch(f"its subgraph takes {len(body.inputs)} inputs, and gets {len(arguments)}")
    if len(body.outputs) < least_outputs:
        raise Mismatch(f"its subgraph has {len(body.outputs)} outputs, and needs {least_outputs}")
    tracer.values.update(zip(body.inputs, arguments, strict=True))
    return tracer.trace(body, list(body.outputs))


def _if(tracer: Tracer, attrs: dict[str, Any], inputs: list[Any]) -> list[Traced]:
    branch = "then_branch" if _tensor(inputs, 0).known.all() else "else_branch"
    return _call(tracer, _required(attrs, branch), [])


def _loop(tracer: Tracer, body: ir.Graph, inputs: list[Any]) -> list[Traced]:
    if len(inputs) < 2:
        raise Mismatch("it needs a place for a trip count and one for a condition")
    g = tracer.g
    limit, condition, *state = inputs
    carried = len(state)
    go_on = condition or g.constant(np.bool_(True))
    rows: list[list[Any]] = []
    while (limit is None or len(rows) < limit.first_int()) and (condition is None or go_on.known.all()):
        if len(rows) == MAX_ITERATIONS:
            raise Unsupported(f"it repeats more than {MAX_ITERATIONS:,} times")
        iteration = g.constant(np.int64(len(rows)))
        go_on, *results = _call(tracer, body, [iteration, go_on, *state], least_outputs=1 + carried)
        state = results[:carried]
        rows.append(results[carried:])
    if not rows and len(body.outputs) > 1 + carried:
        raise DependsOnData("the shape of an empty loop's outputs is unknown")
    return [*state, *(stack(column, 0) for column in zip(*rows, strict=True))]


def _scan(tracer: Tracer, attrs: dict[str, Any], inputs: list[Any]) -> list[Traced]:
    def setting(name: str, index: int) -> int:
        values = attrs.get(name)
        return 0 if values is None else int(values[index_into(index, len(values))])

    carried = len(inputs) - _required(attrs, "num_scan_inputs")
    if not 0 <= carried < len(inputs):
        raise Mismatch(f"it cannot scan {attrs['num_scan_inputs']} of its {len(inputs)} inputs")
    sequences = []
    for i in range(len(inputs) - carried):
        items = _tensor(inputs, carried + i).unstack(setting("scan_input_axes", i))
        sequences.append(items[::-1] if setting("scan_input_directions", i) else items)
    if len({len(items) for items in sequences}) > 1:
        raise Mismatch("the inputs that it scans differ in length")

    state = inputs[:carried]
    rows = []
    for step in zip(*sequences, strict=True):
        results = _call(tracer, _required(attrs, "body"), [*state, *step], least_outputs=carried)
        state = results[:carried]
        rows.append(results[carried:])

    stacked = []
    for i, column in enumerate(zip(*rows, strict=True)):
        ordered = column[::-1] if setting("scan_output_directions", i) else column
        stacked.append(stack(ordered, setting("scan_output_axes", i)))
    return [*state, *stacked]
