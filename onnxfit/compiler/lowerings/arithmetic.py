"""Element-wise functions, reductions and Einsum in their canonical forms."""

import math
import string
from collections import Counter

import numpy as np

from onnxfit.compiler.lowerings.registry import lowers
from onnxfit.compiler.tensor import FLOAT, Tensor, add_all, stack
from onnxfit.compiler.versions import REDUCTIONS, ModelNode


@lowers("Sum", "Mean")
def sum_or_mean(n: ModelNode) -> Tensor:
    return add_all(n.given) / len(n.given) if n.op == "Mean" else add_all(n.given)


@lowers("Pow")
def power(n: ModelNode) -> Tensor | list[Tensor]:
    if n.x.dtype != FLOAT:
        return n.emit()
    is_square = n[1].value is not None and n[1].rank == 0 and n[1].known == 2
    return n.x * n.x if is_square else n.x ** n[1].cast()


@lowers("Mod")
def mod(n: ModelNode) -> Tensor | list[Tensor]:
    if n.x.dtype == FLOAT and not n.attrs["fmod"]:
        return n.x - (n.x / n[1]).apply("Floor") * n[1]
    return n.emit()


@lowers("Expm1")
def expm1(n: ModelNode) -> Tensor:
    """tanh(x/2)·(eˣ + 1), which does not cancel near zero."""
    return (n.x * 0.5).apply("Tanh") * (n.x.apply("Exp") + 1)


@lowers("Log1p")
def log1p(n: ModelNode) -> Tensor:
    """log(1 + x), corrected by what the sum rounded away."""
    rounded = n.x + 1
    return rounded.apply("Log") + (n.x - (rounded - 1)) / rounded


@lowers("HardSwish")
def hard_swish(n: ModelNode) -> Tensor:
    return n.x * n.x.apply("HardSigmoid", alpha=1 / 6, beta=0.5)


@lowers("Softmax", "LogSoftmax", "Hardmax")
def softmax(n: ModelNode) -> Tensor | list[Tensor]:
    axis = n.attrs["axis"] % n.x.rank
    if n.opset >= 13 or math.prod(n.x.shape[axis + 1 :]) == 1:
        return n.emit(axis=axis)
    # Before opset 13 these work on all the axes from `axis` on, as one.
    return n.emit(n.x.reshape([*n.x.shape[:axis], -1]), axis=axis)[0].reshape(n.x.shape)


@lowers(*REDUCTIONS)
def reduction(n: ModelNode) -> Tensor | list[Tensor]:
    if n.x.dtype != FLOAT:
        return n.emit()
    given = n[1].ints() if n.optional(1) else []
    axes = n.x.axes(given or ([] if n.attrs.get("noop_with_empty_axes") else None))
    y = reduce(n.op.removeprefix("Reduce"), n.x, axes)
    return y if n.attrs["keepdims"] else y.reshape(size for i, size in enumerate(y.shape) if i not in axes)


def reduce(kind: str, x: Tensor, axes: list[int]) -> Tensor:
    """Keeps the axes."""
    match kind:
        case "Sum":
            return x.sum(axes)
        case "Mean":
            return x.mean(axes)
        case "SumSquare":
            return (x * x).sum(axes)
        case "LogSum":
            return x.sum(axes).apply("Log")
        case "L1":
            return x.apply("Abs").sum(axes)
        case "L2" if not axes:
            return x.apply("Abs")
    return x.g.op(f"Reduce{kind}", x, axes) if axes else x


@lowers("CumProd")
def cumulative_product(n: ModelNode) -> Tensor:
    axis, direction = n[1].ints()[0], -1 if n.attrs["reverse"] else 1
    items = n.x.unstack(axis)[::direction]
    products = [n.x.like(np.ones(items[0].shape))]
    for item in items:
        products.append(products[-1] * item)
    return stack((products[:-1] if n.attrs["exclusive"] else products[1:])[::direction], axis)


@lowers("Einsum")
def einsum(n: ModelNode) -> Tensor:
    """Spells out the ellipsis and the result, and takes diagonals first, so that each axis has its own letter."""
    terms, arrow, result = n.attrs["equation"].replace(" ", "").partition("->")
    if not arrow:
        counts = Counter(letter for letter in terms if letter.isalpha())
        result = "..." + "".join(sorted(letter for letter, count in counts.items() if count == 1))
    pairs = list(zip(terms.split(","), n.given, strict=True))
    spans = [x.rank - len(term.replace("...", "")) for term, x in pairs]
    ellipsis = string.digits[: max(spans)]
    operands = [
        _diagonal(term.replace("...", ellipsis[len(ellipsis) - span :]), x)
        for (term, x), span in zip(pairs, spans, strict=True)
    ]
    equation = ",".join(term for term, _ in operands) + "->" + result.replace("...", ellipsis)
    used = "".join(dict.fromkeys(symbol for symbol in equation if symbol.isalnum()))
    equation = equation.translate(str.maketrans(used, string.ascii_lowercase[: len(used)]))
    sizes: dict[str, int] = {}
    for term, x in operands:
        sizes |= {letter: size for letter, size in zip(term, x.shape, strict=True) if sizes.get(letter, 1) == 1}
    full = [x.broadcast_to(sizes[letter] for letter in term) for term, x in operands]
    return n.g.op("Einsum", *full, equation=equation)


def _diagonal(term: str, x: Tensor) -> tuple[str, Tensor]:
    for second, letter in enumerate(term):
        if (first := term.index(letter)) < second:
            eye = np.eye(x.shape[first]).reshape([x.shape[i] if i in (first, second) else 1 for i in range(x.rank)])
            picked = (x * eye).sum([second]).reshape(x.shape[:second] + x.shape[second + 1 :])
            return _diagonal(term[:second] + term[second + 1 :], picked)
    return term, x
