"""Which node of the model keeps a gradient from passing a tape entry, and why."""

from collections.abc import Sequence

from onnxfit.compiler.gradients.registry import ZERO_GRADIENT
from onnxfit.compiler.lowerings import LOWERINGS
from onnxfit.compiler.opaque import REASON, is_opaque
from onnxfit.compiler.tape import Origin, TapeEntry
from onnxfit.compiler.tensor import FLOAT, Tensor

DATA_SHAPED = "the shape of its output depends on the data"
ON_INTEGERS = "it works on integers that were computed from trained weights"
NO_RULE = "onnxfit has no gradient for this operator"


def is_data_shaped(x: Tensor) -> bool:
    return x.static_shape is None and x.type.HasField("tensor_type")


def why_no_rule(entry: TapeEntry) -> str:
    if entry.op in LOWERINGS:  # the lowering declined
        return "onnxfit has no gradient for this form of the operator"
    return NO_RULE


def culprits(tape: Sequence[TapeEntry], failures: Sequence[tuple[TapeEntry, str]]) -> dict[Origin, str]:
    """Return the nodes that are to blame for the entries whose rules failed, each with its reason.

    No rule works without shapes, so all that follows a NonZero fails, through no fault of its own. So does
    arithmetic on the integers that a node without a gradient gave.
    """
    sources = _shape_sources(tape)
    reasons: dict[Origin, str] = {}
    for entry, reason in failures:
        source = next((sources[x] for x in (*entry.given, *entry.outputs) if x in sources), None)
        if is_opaque(entry):
            reasons.setdefault(entry.origin, entry.attrs[REASON])
        elif source is not None:
            reasons.setdefault(source.origin, source.attrs.get(REASON, DATA_SHAPED))
        else:
            reasons.setdefault(entry.origin, reason)
    return {origin: reason for origin, reason in reasons.items() if reason != ON_INTEGERS} or reasons


def _shape_sources(tape: Sequence[TapeEntry]) -> dict[Tensor, TapeEntry]:
    """Return, for each tensor whose shape depends on the data, the entry that began that."""
    sources: dict[Tensor, TapeEntry] = {}
    for entry in tape:
        source = next((sources[x] for x in entry.given if x in sources), entry)
        sources.update((y, source) for y in entry.outputs if is_data_shaped(y))
    return sources


def flat_origin(loss: Tensor, variables: Sequence[Tensor]) -> Origin | None:
    """Return the first node with a zero gradient, such as Round, on a way from the variables to the loss."""
    needed = {loss}
    for entry in reversed(loss.g.tape):
        if needed.intersection(entry.outputs):
            needed.update(entry.given)
    varying = set(variables)
    for entry in loss.g.tape:
        if not (varying.intersection(entry.given) and needed.intersection(entry.outputs)):
            continue
        if entry.op in ZERO_GRADIENT or (entry.op == "Cast" and entry.y.dtype != FLOAT):
            return entry.origin
        varying.update(entry.outputs)
    return None
