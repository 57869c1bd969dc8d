"""If, Loop and Scan whose course is known while tracing: the branch is inlined, the loop unrolled."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import onnx_ir as ir

from onnxfit.compiler.builder import Unsupported
from onnxfit.compiler.sequences import Traced
from onnxfit.compiler.tensor import DependsOnData, stack

if TYPE_CHECKING:
    from onnxfit.compiler.tracer import Tracer

MAX_ITERATIONS = 10_000


def unroll(tracer: Tracer, node: ir.Node, inputs: list[Any], attrs: dict[str, Any]) -> list[Traced]:
    """Raises `DependsOnData` where the course is not known."""
    origin = tracer.g.origin
    try:
        if node.op_type == "If":
            return _call(tracer, attrs["then_branch" if inputs[0].known.all() else "else_branch"], [])
        if node.op_type == "Loop":
            return _loop(tracer, attrs["body"], inputs)
        if node.op_type == "Scan" and tracer.opsets[""] >= 9:
            return _scan(tracer, attrs, inputs)
        raise DependsOnData(node.op_type)
    finally:
        tracer.g.origin = origin


def _call(tracer: Tracer, body: ir.Graph, arguments: list[Any]) -> list[Any]:
    tracer.values.update(zip(body.inputs, arguments, strict=True))
    return tracer.trace(body, list(body.outputs))


def _loop(tracer: Tracer, body: ir.Graph, inputs: list[Any]) -> list[Traced]:
    g = tracer.g
    limit, condition, *state = inputs
    go_on = condition or g.constant(np.bool_(True))
    rows: list[list[Any]] = []
    while (limit is None or len(rows) < limit.ints()[0]) and (condition is None or go_on.known.all()):
        if len(rows) == MAX_ITERATIONS:
            raise Unsupported(f"it repeats more than {MAX_ITERATIONS:,} times")
        go_on, *results = _call(tracer, body, [g.constant(np.int64(len(rows))), go_on, *state])
        state, row = results[: len(state)], results[len(state) :]
        rows.append(row)
    if not rows and len(body.outputs) > 1 + len(state):
        raise DependsOnData("the shape of an empty loop's outputs is unknown")
    return [*state, *(stack(column, 0) for column in zip(*rows, strict=True))]


def _scan(tracer: Tracer, attrs: dict[str, Any], inputs: list[Any]) -> list[Traced]:
    def setting(name: str, index: int) -> int:
        return int(attrs[name][index]) if name in attrs else 0

    def ordered(items: Any, name: str, index: int) -> Any:
        return items[::-1] if setting(name, index) else items

    carried = len(inputs) - attrs["num_scan_inputs"]
    state = inputs[:carried]
    scanned = [
        ordered(tensor.unstack(setting("scan_input_axes", i)), "scan_input_directions", i)
        for i, tensor in enumerate(inputs[carried:])
    ]
    rows = []
    for items in zip(*scanned, strict=True):
        results = _call(tracer, attrs["body"], [*state, *items])
        state = results[:carried]
        rows.append(results[carried:])
    columns = [ordered(column, "scan_output_directions", i) for i, column in enumerate(zip(*rows, strict=True))]
    return [*state, *(stack(column, setting("scan_output_axes", i)) for i, column in enumerate(columns))]
