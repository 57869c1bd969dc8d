"""Keeps what a Where throws away out of the gradients.

In `Where(x > 0, Log(x), 0)`, the elements that are not chosen get a gradient of 0. The chain rule multiplies that by a
slope that is infinite or NaN there, and the product is NaN. It should be 0: the loss does not read those elements.

So a rule is guarded where both hold:

- its output is *masked*: every way from there to the loss passes a node that discards elements;
- its tensors are *suspect*: they come from an operator that can give an infinity or a NaN.

A guard changes no finite gradient, but it takes time. So a mask is followed back through only a few matrix products.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from onnxfit.compiler.gradients.elementwise import CURVED
from onnxfit.compiler.gradients.registry import ZERO_GRADIENT
from onnxfit.compiler.tape import TapeEntry
from onnxfit.compiler.tensor import FLOAT, Tensor

_REACH = 2  # products: attention's values and its output projection lie between a softmax and a mask on the result
_UNMASKED = -1

_PRODUCTS = frozenset({"MatMul", "Gemm", "Einsum", "Conv", "ConvTranspose"})
_SINGULAR = frozenset("Acos Acosh Asin Atanh Cosh Exp Log Reciprocal Sinh Softmax Sqrt Tan".split())
_CLAMPS = ("Clip", "Max", "Min")
_IGNORE_MINUS_INFINITY = ("Exp", "LogSoftmax", "ReduceLogSumExp", "Sigmoid", "Softmax")
_ALONG_AXIS = ("Softmax", "LogSoftmax")
_NONLINEAR = frozenset(
    {*CURVED, *_CLAMPS, *_ALONG_AXIS, "Div", "Mod", "PRelu", "Pow", "Standardize"}
    | {"ReduceL2", "ReduceLogSumExp", "ReduceMax", "ReduceMin", "ReduceProd"}
)


class Guards:
    """The entries of a tape whose rules need a guard for this loss."""

    def __init__(self, tape: Sequence[TapeEntry], loss: Tensor) -> None:
        infinite = _infinite(tape)
        self._suspect = infinite | {entry.x for entry in tape if entry.op in ("IsNaN", "IsInf")}
        self._guarded = set()
        for entry in _masked(tape, loss, infinite):
            if _is_singular(entry) or self._suspect.intersection([*entry.given, *entry.outputs]):
                self._guarded.add(entry)
                self._suspect.update(entry.outputs)

    def operands(self, entry: TapeEntry) -> TapeEntry:
        """Return the entry as its rule should see it. A product sums over elements, so its factors must be finite."""
        if entry not in self._guarded or entry.op not in (*_PRODUCTS, "Mul"):
            return entry
        return replace(entry, inputs=[_finite(x) if x and x in self._suspect else x for x in entry.inputs])

    def gradient(self, entry: TapeEntry, dy: Tensor, dx: Tensor) -> Tensor:
        """Return what a rule gave for an input, with 0 wherever no gradient came in."""
        if entry not in self._guarded or entry.op not in _NONLINEAR or dx is dy:
            return dx
        if entry.op in _ALONG_AXIS:
            dy = dy.apply("Abs").sum([entry.attrs["axis"]])
        elif entry.op == "Standardize":
            dy = dy.apply("Abs").sum(entry.attrs["axes"])
        return dy.equals(0).where(0, dx)


def _finite(x: Tensor) -> Tensor:
    return (x.apply("Abs") < math.inf).where(x, 0)


def _is_singular(entry: TapeEntry) -> bool:
    """Say whether the operator, or its slope, can be infinite or NaN for ordinary inputs."""
    if entry.op in ("Div", "Mod"):
        divisor = entry[1].value
        return divisor is None or not divisor.all()
    if entry.op == "Pow":
        exponent = entry[1].value
        return exponent is None or not np.array_equal(exponent, np.abs(exponent).round())
    return entry.op in _SINGULAR


def _infinite(tape: Sequence[TapeEntry]) -> set[Tensor]:
    """Return the constants that are not finite, such as an attention mask, and the tensors that they are mixed into."""
    constants = {x for entry in tape for x in entry.given if x.dtype == FLOAT and x.value is not None}
    infinite = {x for x in constants if not np.isfinite(x.known).all()}
    for entry in tape:
        passes_them_on = entry.op not in (*_IGNORE_MINUS_INFINITY, *_CLAMPS, "MaxPool") or entry.op == "LogSoftmax"
        if passes_them_on and infinite.intersection(entry.given):
            infinite.update(y for y in entry.outputs if y.dtype == FLOAT)
    return infinite


def _masked(tape: Sequence[TapeEntry], loss: Tensor, infinite: set[Tensor]) -> list[TapeEntry]:
    """Return the entries whose outputs reach the loss only through a node that discards elements, in order."""
    singular = {entry.y for entry in tape if _is_singular(entry)}
    reach: dict[Tensor, float] = {loss: _UNMASKED}  # how many more products a tensor's mask is followed through
    masked = []
    for entry in reversed(tape):
        reaches = [reach[y] for y in entry.outputs if y in reach]
        if not reaches or entry.op in ZERO_GRADIENT:
            continue
        left = min(reaches)
        if left > _UNMASKED:
            masked.append(entry)
        for x in entry.given:
            if entry.op == "Where":
                own = math.inf if entry.origin.op == "If" else _REACH  # a branch is discarded whole
            elif (entry.op in _CLAMPS and x in singular) or (entry.op in _IGNORE_MINUS_INFINITY and x in infinite):
                own = 0
            else:
                own = _UNMASKED
            if x.dtype == FLOAT:
                reach[x] = min(reach.get(x, math.inf), max(own, left - (entry.op in _PRODUCTS)))
    return masked[::-1]
