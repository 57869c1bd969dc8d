"""The reverse walk: applies each step's rule, undoes broadcasting, and sums the contributions."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from onnxfit.compiler.builder import Unsupported
from onnxfit.compiler.gradients import RULES, ZERO_GRADIENT
from onnxfit.compiler.tape import Origin, TapeEntry
from onnxfit.compiler.tensor import FLOAT, DependsOnData, Tensor, add_all

NO_RULE = "it has no gradient"


class Blocked(Exception):
    """Some variables lie behind nodes that pass no gradient."""

    def __init__(self, reasons: dict[Origin, str], behind: list[Tensor]) -> None:
        super().__init__(reasons)
        self.reasons = reasons
        self.behind = behind


def gradients(loss: Tensor, variables: Sequence[Tensor]) -> dict[Tensor, Tensor]:
    """The gradient of a scalar for each variable that it depends on."""
    g = loss.g
    tape, active = _active_steps(g.tape, variables)
    pending: defaultdict[Tensor, list[Tensor]] = defaultdict(list, {loss: [loss.like(1).reshape(loss.shape)]})
    reasons: dict[Origin, str] = {}
    cut_off: set[Tensor] = set()
    with g.off_tape():
        for step in reversed(tape):
            g.origin = step.origin
            if any(output in cut_off for output in step.outputs):
                cut_off.update(step.given)
            if not any(output in pending for output in step.outputs):
                continue
            try:
                for x, dx in _apply_rule(step, pending):
                    if x in active:
                        pending[x].append(unbroadcast(dx, x))
            except (Unsupported, DependsOnData) as error:
                reasons.setdefault(step.origin, str(error))
                cut_off.update(step.given)
        if reasons:
            raise Blocked(dict(reversed(reasons.items())), [x for x in variables if x in cut_off])
        return {x: add_all(pending[x]) for x in variables if x in pending}


def unbroadcast(dx: Tensor, x: Tensor) -> Tensor:
    extra = dx.rank - x.rank
    return dx.sum([*range(extra), *(extra + i for i, size in enumerate(x.shape) if size == 1)]).reshape(x.shape)


def _active_steps(tape: Iterable[TapeEntry], variables: Iterable[Tensor]) -> tuple[list[TapeEntry], set[Tensor]]:
    """The steps and the tensors that vary with the variables.

    An operator without a rule taints even its integer outputs: quantising must block a gradient, not zero it.
    """
    steps, active = [], set(variables)
    for step in tape:
        if step.op in ZERO_GRADIENT or not any(x in active for x in step.given):
            continue
        tainted = any(x in active and x.dtype != FLOAT for x in step.given)
        opaque = step.rule is None and step.op not in RULES
        active.update(y for y in step.outputs if y.dtype == FLOAT or opaque or tainted)
        steps.append(step)
    return steps, active


def _apply_rule(step: TapeEntry, pending: dict[Tensor, list[Tensor]]) -> list[tuple[Tensor, Tensor]]:
    rule = step.rule or step.g.gradient_kernel(step) or RULES.get(step.op)
    if rule is None:
        raise Unsupported(NO_RULE)
    floats = [y for y in step.outputs if y.dtype == FLOAT]
    if not floats or (step.op == "Cast" and step.x.dtype != FLOAT):
        raise Unsupported("it works on integers that were computed from trained weights")
    result = rule(step, *(add_all(pending.pop(y)) if y in pending else step.g.zeros(y.shape) for y in floats))
    pairs = zip(step.inputs, [result] if isinstance(result, Tensor) else result, strict=False)
    return [(x, dx) for x, dx in pairs if x is not None and dx is not None]
