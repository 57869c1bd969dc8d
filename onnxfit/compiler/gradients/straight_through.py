"""Finds straight-through estimators whose `detach` the exporter dropped.

`h + (round(h) - h).detach()` has the value of round(h) and the gradient of h. Without the detach, h cancels, and
whatever lies in front of it gets a gradient of exactly zero. Nobody adds and subtracts the same tensor around a step
function for another purpose, so such a sum gets the gradient that its source had:

    h + (q − h),  (q − h) + h,  h − (h − q)      all goes to h
    (h − h) + q,  (q + h) − h                    it goes to h and to q, which the detach did not cover

Here q comes from h, or from what h comes from, by way of a step: a rounding, a sign, a comparison or an index.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import permutations
from typing import NamedTuple

from onnxfit.compiler.tape import Gradients, TapeEntry
from onnxfit.compiler.tensor import FLOAT, Tensor

_SIGNS = {"Add": (1, 1), "Sub": (1, -1)}
_FLOAT_STEPS = ("Round", "Floor", "Ceil", "Sign", "Hardmax")
_MOST_REPEATED_NODES = 8  # in a row, where the source spelled h out twice


class _Term(NamedTuple):
    sign: int
    tensor: Tensor


def with_straight_through(tape: Sequence[TapeEntry]) -> list[TapeEntry]:
    """Return the tape, with an entry that has the intended gradient in place of each estimator's last sum."""
    history = _History(tape)
    return [history.as_estimator(entry) or entry for entry in tape]


def _to_each(s: TapeEntry, dy: Tensor) -> Gradients:
    return [dy] * len(s.inputs)


class _History:
    """What each tensor of a tape was computed from."""

    def __init__(self, tape: Sequence[TapeEntry]) -> None:
        self._producers = {y: entry for entry in tape for y in entry.outputs}

    def as_estimator(self, entry: TapeEntry) -> TapeEntry | None:
        for outer, terms in self._three_terms(entry):
            for plus, minus, q in permutations(terms):
                if (plus.sign, minus.sign, q.sign) != (1, -1, 1) or not self._are_same(plus.tensor, minus.tensor):
                    continue
                if self._is_stepped(q.tensor, plus.tensor):
                    receivers = [plus.tensor] if plus is outer else [plus.tensor, q.tensor]
                    return replace(entry, inputs=[*receivers], rule=_to_each)
        return None

    def _three_terms(self, entry: TapeEntry) -> Iterator[tuple[_Term, list[_Term]]]:
        """Yield each reading of the entry as a ± (b ± c): the term outside the brackets, and all three."""
        for outer, brackets in permutations(self._terms(entry), 2):
            if inner := self._terms(self._producers.get(brackets.tensor)):
                yield outer, [outer, *(_Term(brackets.sign * sign, tensor) for sign, tensor in inner)]

    def _terms(self, entry: TapeEntry | None) -> list[_Term]:
        if entry is None or entry.op not in _SIGNS or entry.y.dtype != FLOAT:
            return []
        return [self._bare(sign, x) for sign, x in zip(_SIGNS[entry.op], entry.given, strict=True)]

    def _bare(self, sign: int, x: Tensor) -> _Term:
        """Look behind negations, and behind casts between float types."""
        while (entry := self._producers.get(x)) and entry.op in ("Neg", "Cast") and entry.x.dtype == FLOAT:
            sign = -sign if entry.op == "Neg" else sign
            x = entry.x
        return _Term(sign, x)

    def _are_same(self, a: Tensor, b: Tensor, depth: int = _MOST_REPEATED_NODES) -> bool:
        if a is b:
            return True
        first = self._producers.get(a)
        second = self._producers.get(b)
        if not (depth and first and second) or (first.op, len(first.given)) != (second.op, len(second.given)):
            return False
        if first.attrs != second.attrs or first.outputs.index(a) != second.outputs.index(b):
            return False
        return all(self._are_same(x, y, depth - 1) for x, y in zip(first.given, second.given, strict=True))

    def _is_stepped(self, q: Tensor, h: Tensor) -> bool:
        """Return whether a way leads back from q, through a step, to h or to a float that h comes from."""
        shared = self._ancestors(h)
        pending = [(q, False)]
        seen = set(pending)
        while pending:
            x, stepped = pending.pop()
            if x in shared and x.dtype == FLOAT:
                if stepped and x.value is None:
                    return True
            elif entry := self._producers.get(x):
                stepped |= entry.op in _FLOAT_STEPS or (x.dtype != FLOAT and entry.op not in ("IsNaN", "IsInf"))
                fresh = {(source, stepped) for source in entry.given} - seen
                seen |= fresh
                pending += fresh
        return False

    def _ancestors(self, tensor: Tensor) -> set[Tensor]:
        """Return the tensor and all that it comes from."""
        found = {tensor}
        pending = [tensor]
        while pending:
            if entry := self._producers.get(pending.pop()):
                fresh = set(entry.given) - found
                found |= fresh
                pending += fresh
        return found
