"""An If whose condition depends on the data: both branches are computed, and a Where chooses between their results.

The condition is one element, so such a model takes one row at a time. vmap replays the Where with a condition for
each row. `gradients/masking.py` keeps the branch that is not taken out of the gradients.
"""

from collections.abc import Callable, Container

import onnx_ir as ir
from onnx import TensorProto

from onnxfit.compiler.opaque import is_opaque
from onnxfit.compiler.sequences import Traced
from onnxfit.compiler.tensor import FLOAT, INT64, DependsOnData, Mismatch, Tensor
from onnxfit.core.errors import Refusal
from onnxfit.model.edit import nodes_of
from onnxfit.model.flow import downstream

Branch = Callable[[], list[Traced]]
"""Traces a branch, and returns its results."""


def branches_on(model: ir.Model, inputs: Container[str], outputs: Container[str]) -> bool:
    """Say whether these inputs decide an If on the way to these outputs.

    Rows that run together then share one branch. No probe can rule that out, as all of its rows may take the same.
    """
    graph = model.graph
    varying = downstream(graph, [value for value in graph.inputs if value.name in inputs])
    results = [y for node in nodes_of(model, "If") if node.inputs[0] in varying for y in node.outputs]
    return any(value.name in outputs for value in downstream(graph, results))


def select(condition: Tensor, then_branch: Branch, else_branch: Branch) -> list[Traced]:
    """Return the results of the If. Raise `DependsOnData` with the reason if only one branch may run."""
    if condition.static_shape is None:
        raise _declined("has a shape that does too")
    if condition.size != 1:
        raise Mismatch(f"its condition has shape {list(condition.shape)}, and must be one element")
    g = condition.g
    origin = g.origin
    taken = condition.reshape([])
    first = _traced(then_branch, taken)
    second = _traced(else_branch, ~taken)
    g.origin = origin
    if len(first) != len(second):
        raise Mismatch(f"its branches have {len(first)} and {len(second)} outputs")
    return [_choose(taken, a, b) for a, b in zip(first, second, strict=True)]


def _declined(why: str) -> DependsOnData:
    return DependsOnData(f"its condition depends on the data, and {why}")


def _traced(branch: Branch, taken: Tensor) -> list[Traced]:
    g = taken.g
    start = len(g.tape)
    try:
        with g.only_if(taken):
            results = branch()
    except Refusal as refusal:
        if refusal.code not in ("shape_mismatch", "unsupported_operator"):
            raise
        raise _declined(f"one branch cannot run for every row ({refusal.detail.rstrip('.')})") from refusal
    for entry in g.tape[start:]:
        if is_opaque(entry) or any(y.static_shape is None for y in entry.outputs):
            node = f"{entry.origin.name!r} ({entry.origin.op})"
            raise _declined(f"node {node} cannot be run on the rows that do not take its branch")
    return results


def _choose(taken: Tensor, a: Traced, b: Traced) -> Tensor:
    if not (isinstance(a, Tensor) and isinstance(b, Tensor) and a.dtype and b.dtype):
        raise _declined("its branches give sequences")
    if a.static_shape is None or a.static_shape != b.static_shape:
        raise _declined("its branches give different shapes")
    if a is b:
        return a
    if a.dtype in (FLOAT, TensorProto.STRING):
        return taken.where(a, b)
    return taken.where(a.cast(INT64), b.cast(INT64)).cast(a.dtype)  # the runtime's Where takes few types
