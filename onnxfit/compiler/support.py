"""Which operators pass a gradient, and why the others do not."""

from collections.abc import Iterable
from dataclasses import dataclass

import onnx_ir as ir

from onnxfit.compiler.gradients import RULES, ZERO_GRADIENT
from onnxfit.compiler.gradients.blame import DATA_SHAPED, NO_RULE
from onnxfit.compiler.gradients.walk import Blocked
from onnxfit.compiler.lowerings import LOWERINGS, why_not_lowered
from onnxfit.compiler.sequences import SEQUENCE_OPS
from onnxfit.compiler.tape import Origin
from onnxfit.compiler.tracer import EXPANDED
from onnxfit.compiler.versions import RENAMED
from onnxfit.model.edit import is_standard, name_of
from onnxfit.model.flow import downstream, nodes_needed_for
from onnxfit.model.ml.obstacles import why_no_gradient
from onnxfit.model.packed import is_packed_product
from onnxfit.model.quantisation import is_qdq, untrainable_form, why_untrainable

CONTROL_FLOW = ("If", "Loop", "Scan")
TRAINABLE = frozenset({*RULES, *LOWERINGS, *EXPANDED, *RENAMED, *SEQUENCE_OPS, *CONTROL_FLOW}) - ZERO_GRADIENT
_DATA_SHAPED = ("NonZero", "NonMaxSuppression", "Unique")


@dataclass(frozen=True)
class Blocker:
    name: str
    op: str
    reason: str


def blockers_of(blocked: Blocked, model: ir.Model) -> list[Blocker]:
    """Return the nodes at which the reverse walk stopped."""
    nodes = {node.name: node for node in model.graph.all_nodes()}
    return [
        Blocker(origin.name, origin.op, (origin.name in nodes and own_reason(nodes[origin.name])) or reason)
        for origin, reason in blocked.reasons.items()
    ]


def own_reason(node: ir.Node) -> str | None:
    """Return why such a node never passes a gradient, wherever it stands."""
    if is_qdq(node) or (untrainable_form(node) and not is_packed_product(node)):
        return why_untrainable(node)
    if not is_standard(node):
        return why_no_gradient(node) or why_not_lowered(node)
    if node.op_type in _DATA_SHAPED:
        return DATA_SHAPED
    return None if node.op_type in TRAINABLE or node.op_type in ZERO_GRADIENT else NO_RULE


def scan_for_blockers(model: ir.Model, sources: Iterable[ir.Value], outputs: Iterable[ir.Value]) -> list[Blocker]:
    """Return the nodes between these values that never pass a gradient. It serves where a model cannot be traced."""
    varying = downstream(model.graph, sources)
    nodes = ir.traversal.RecursiveGraphIterator(nodes_needed_for(model.graph, outputs))  # type: ignore[arg-type]
    reasons = {node: own_reason(node) for node in nodes if varying.intersection(node.outputs)}
    return [Blocker(name_of(node), Origin.of(node).op, reason) for node, reason in reasons.items() if reason]
