"""The reverse walk: applies each tape entry's rule, undoes broadcasting, and sums the contributions."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from onnxfit.compiler.builder import Unsupported
from onnxfit.compiler.gradients import RULES, ZERO_GRADIENT
from onnxfit.compiler.gradients.blame import DATA_SHAPED, ON_INTEGERS, culprits, is_data_shaped, why_no_rule
from onnxfit.compiler.gradients.masking import Guards
from onnxfit.compiler.gradients.straight_through import with_straight_through
from onnxfit.compiler.tape import Origin, TapeEntry
from onnxfit.compiler.tensor import FLOAT, DependsOnData, Tensor, add_all

_LEAST_MADE_AGAIN = 2**14  # elements


class Blocked(Exception):
    """Some variables lie behind nodes that pass no gradient."""

    def __init__(self, reasons: dict[Origin, str], behind: list[Tensor], reached: list[Tensor]) -> None:
        super().__init__(reasons)
        self.reasons = reasons
        self.behind = behind
        self.reached = reached
        """The variables that would get their whole gradient."""


def gradients(loss: Tensor, variables: Sequence[Tensor]) -> dict[Tensor, Tensor]:
    """Return the gradient of a scalar for each variable that it depends on."""
    g = loss.g
    tape, active = _active_entries(with_straight_through(g.tape), variables)
    pending: defaultdict[Tensor, list[Tensor]] = defaultdict(list, {loss: [loss.like(1).reshape(loss.shape)]})
    guards = Guards(g.tape, loss)
    failures: list[tuple[TapeEntry, str]] = []
    cut_off: set[Tensor] = set()
    with g.off_tape():
        for entry in reversed(tape):
            g.origin = entry.origin
            if any(output in cut_off for output in entry.outputs):
                cut_off.update(entry.given)
                if not _has_rule(entry):  # the gradient would stop here next
                    failures.append((entry, why_no_rule(entry)))
            if not any(output in pending for output in entry.outputs):
                continue
            try:
                for x, dx in _apply_rule(entry, pending, guards, active):
                    if x in active:
                        pending[x].append(unbroadcast(dx, x))
            except (Unsupported, DependsOnData) as error:
                failures.append((entry, str(error)))
                cut_off.update(entry.given)
        if failures:
            behind = [x for x in variables if x in cut_off]
            reached = [x for x in variables if x in pending and x not in cut_off]
            raise Blocked(culprits(g.tape, failures[::-1]), behind, reached)
        return {x: add_all(pending[x]) for x in variables if x in pending}


def unbroadcast(dx: Tensor, x: Tensor) -> Tensor:
    """Sum dx over the axes along which x was broadcast."""
    sizes = x.shape_at_rank(dx.rank)
    broadcast = [axis for axis in range(-dx.rank, 0) if sizes[axis] == 1]
    return dx.sum(broadcast).reshape(x.shape)


def _active_entries(tape: Iterable[TapeEntry], variables: Iterable[Tensor]) -> tuple[list[TapeEntry], set[Tensor]]:
    """Return the entries and the tensors that vary with the variables.

    An operator without a rule taints even its integer outputs: quantising must block a gradient, not zero it.
    """
    entries = []
    active = set(variables)
    for entry in tape:
        if entry.op in ZERO_GRADIENT or not any(x in active for x in entry.given):
            continue
        tainted = any(x in active and x.dtype != FLOAT for x in entry.given)
        active.update(y for y in entry.outputs if y.dtype == FLOAT or tainted or not _has_rule(entry))
        entries.append(entry)
    return entries, active


def _has_rule(entry: TapeEntry) -> bool:
    return entry.rule is not None or entry.op in RULES


def _with_weights_made_again(entry: TapeEntry, active: set[Tensor]) -> TapeEntry:
    """Return a product with its large frozen operands computed anew, so that those of the forward pass can go."""
    if entry.op not in ("MatMul", "Gemm"):
        return entry
    frozen = [x for x in entry.given if x not in active and x.size >= _LEAST_MADE_AGAIN]
    return replace(entry, inputs=[x and (entry.g.recipes.again(x) if x in frozen else x) for x in entry.inputs])


def _apply_rule(
    entry: TapeEntry, pending: dict[Tensor, list[Tensor]], guards: Guards, active: set[Tensor]
) -> list[tuple[Tensor, Tensor]]:
    """Take the gradients of the entry's outputs out of `pending`, and return each input with its own."""
    seen = guards.operands(entry)
    rule = entry.rule or entry.g.gradient_kernel(seen) or RULES.get(entry.op)
    if rule is None:
        raise Unsupported(why_no_rule(entry))
    if any(map(is_data_shaped, [*entry.given, *entry.outputs])):
        raise DependsOnData(DATA_SHAPED)
    floats = [y for y in entry.outputs if y.dtype == FLOAT]
    if not floats or (entry.op == "Cast" and entry.x.dtype != FLOAT):
        raise Unsupported(ON_INTEGERS)
    dys = [add_all(pending.pop(y)) if y in pending else entry.g.zeros(y.shape) for y in floats]
    if not any(dy.size for dy in dys):
        return []
    result = rule(_with_weights_made_again(seen, active), *dys)
    pairs = zip(entry.inputs, [result] if isinstance(result, Tensor) else result, strict=False)
    return [(x, guards.gradient(entry, dys[0], dx)) for x, dx in pairs if x is not None and dx is not None]
