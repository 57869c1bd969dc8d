"""Which operators pass a gradient, and why the others do not."""

from dataclasses import dataclass

import onnx_ir as ir

from onnxfit.compiler.gradients import RULES, ZERO_GRADIENT
from onnxfit.compiler.lowerings import LOWERINGS, why_not_lowered
from onnxfit.compiler.sequences import SEQUENCE_OPS
from onnxfit.compiler.tape import Origin
from onnxfit.compiler.tracer import EXPANDED
from onnxfit.compiler.versions import RENAMED
from onnxfit.model.edit import input_of, is_standard, name_of, subgraphs_of
from onnxfit.model.flow import content_inputs, data_inputs, downstream
from onnxfit.model.ml.obstacles import why_no_gradient
from onnxfit.model.parameters import Parameter
from onnxfit.model.quantisation import is_qdq, untrainable_form, why_untrainable

CONTROL_FLOW = ("If", "Loop", "Scan")
TRAINABLE = frozenset({*RULES, *LOWERINGS, *EXPANDED, *RENAMED, *SEQUENCE_OPS, *CONTROL_FLOW}) - ZERO_GRADIENT
_DATA_SHAPED = ("NonZero", "NonMaxSuppression", "Unique")


@dataclass(frozen=True)
class Blocker:
    name: str
    op: str
    reason: str


def find_blockers(model: ir.Model, parameters: dict[str, Parameter]) -> list[Blocker]:
    """Return every node that a gradient could reach but not pass."""
    data = downstream(model.graph, data_inputs(model.graph))
    weights = [value for node in model.graph.all_nodes() for value in content_inputs(node) if value.name in parameters]
    varying = data | downstream(model.graph, weights)
    blockers = []
    for node in model.graph.all_nodes():
        if not any(value in varying for value in node.outputs):
            continue
        if reason := _why_not(node, varying):
            blockers.append(Blocker(name_of(node), Origin.of(node).op, reason))
    return blockers


def _why_not(node: ir.Node, varying: set[ir.Value]) -> str | None:
    op = node.op_type
    if is_qdq(node) or untrainable_form(node):
        return why_untrainable(node)
    if not is_standard(node):
        return why_no_gradient(node) or why_not_lowered(node)
    if op in _DATA_SHAPED or (op in ("Compress", "TopK") and input_of(node, 1) in varying):
        return "the shape of its output depends on the data"
    if op == "If" and node.inputs[0] in varying:
        return "its condition depends on the data"
    if op == "Loop" and any(value in varying for value in (*node.inputs[:2], subgraphs_of(node)[0].outputs[0])):
        return "its number of iterations depends on the data"
    return None if op in TRAINABLE or op in ZERO_GRADIENT else "onnxfit has no gradient for this operator"
