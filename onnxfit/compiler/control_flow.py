"""If, Loop and Scan: a branch is inlined, and a loop unrolled. Where that cannot be, the node is carried over whole."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx_ir as ir

from onnxfit.compiler import branches, opaque
from onnxfit.compiler.builder import Unsupported
from onnxfit.compiler.sequences import Traced
from onnxfit.compiler.tensor import DependsOnData, Mismatch, Tensor, index_into, stack
from onnxfit.model.edit import root, stored

if TYPE_CHECKING:
    from onnxfit.compiler.tracer import Tracer

MAX_ITERATIONS = 10_000


def unroll(tracer: Tracer, node: ir.Node, inputs: list[Any], attrs: dict[str, Any]) -> list[Traced]:
    """Trace the node's subgraphs in its place."""
    origin = tracer.g.origin
    try:
        if node.op_type == "If":
            return _if(tracer, attrs, inputs)
        if node.op_type == "Loop":
            return _loop(tracer, _required(attrs, "body"), inputs)
        if node.op_type == "Scan":
            return _scan(tracer, attrs, inputs) if tracer.opsets[""] >= 9 else _scan_each_row(tracer, attrs, inputs)
        raise DependsOnData("onnxfit has no gradient for this operator")
    except DependsOnData as error:
        tracer.g.origin = origin
        return list(opaque.control_flow(tracer, node, reason=str(error)))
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
    tracer.unrolling.count(body)
    tracer.values.update(zip(body.inputs, arguments, strict=True))
    return tracer.trace(body, list(body.outputs))


def _if(tracer: Tracer, attrs: dict[str, Any], inputs: list[Any]) -> list[Traced]:
    def branch(name: str) -> branches.Branch:
        return lambda: _call(tracer, _required(attrs, name), [])

    condition = _tensor(inputs, 0)
    if condition.value is None:
        return branches.select(condition, branch("then_branch"), branch("else_branch"))
    return branch("then_branch" if condition.value.all() else "else_branch")()


def _known_to_the_loop(x: Tensor) -> Tensor:
    if x.value is None:
        raise DependsOnData("its number of iterations depends on the data")
    return x


def _keeps_its_condition(body: ir.Graph) -> bool:
    if not body.outputs or len(body.inputs) < 2:
        return False
    condition = root(body.outputs[0])
    constant = stored(condition)
    return condition is body.inputs[1] if constant is None else bool(constant.all())


def _loop(tracer: Tracer, body: ir.Graph, inputs: list[Any]) -> list[Traced]:
    if len(inputs) < 2:
        raise Mismatch("it needs a place for a trip count and one for a condition")
    g = tracer.g
    limit, condition, *state = inputs
    carried = len(state)
    go_on = condition or g.constant(np.bool_(True))
    rows: list[list[Any]] = []
    trips = math.inf if limit is None else _known_to_the_loop(limit).first_int()
    runs_to_its_end = condition is None or (_known_to_the_loop(go_on).known.all() and _keeps_its_condition(body))
    with tracer.unrolling.repeating(body, int(min(trips, MAX_ITERATIONS)) if runs_to_its_end else 1):
        while len(rows) < trips and (condition is None or _known_to_the_loop(go_on).known.all()):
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


def _scan_each_row(tracer: Tracer, attrs: dict[str, Any], inputs: list[Any]) -> list[Traced]:
    """Opset 8's Scan has a batch axis in front of every tensor, and takes the rows' lengths first."""
    if inputs[0] is not None:
        raise Unsupported("opset 8's `sequence_lens` has no later form")
    attrs = attrs | {"scan_input_directions": attrs.get("directions")}
    rows = zip(*(_tensor(inputs, i).unstack(0) for i in range(1, len(inputs))), strict=True)
    results: list[list[Any]] = [_scan(tracer, attrs, list(row)) for row in rows]
    return [stack(column, 0) for column in zip(*results, strict=True)]
