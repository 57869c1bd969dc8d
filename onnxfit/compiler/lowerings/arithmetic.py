"""Element-wise functions, reductions, Gemm and Einsum in their canonical forms."""

import math
import string
from collections import Counter
from dataclasses import replace

import numpy as np

from onnxfit.compiler.lowerings.registry import lowers
from onnxfit.compiler.tensor import BOOL, FLOAT, Mismatch, Tensor, add_all, as_list, stack
from onnxfit.compiler.versions import REDUCTIONS, ModelNode


@lowers("Sum", "Mean")
def sum_or_mean(n: ModelNode) -> Tensor:
    total = add_all(n.given)
    return total / len(n.given) if n.op == "Mean" else total


@lowers("Pow")
def power(n: ModelNode) -> Tensor | list[Tensor]:
    if n.x.dtype != FLOAT:
        return n.emit()
    is_square = n[1].value is not None and n[1].rank == 0 and n[1].known == 2
    return n.x * n.x if is_square else n.x ** n[1].cast()


@lowers("Mod")
def mod(n: ModelNode) -> Tensor | list[Tensor]:
    if n.x.dtype == FLOAT and not n.attrs["fmod"]:
        remainder = n.g.op("Mod", n.x, n[1], fmod=1)
        return (remainder * n[1].apply("Sign") < 0).where(remainder + n[1], remainder)
    return n.emit()


@lowers("Expm1")
def expm1(n: ModelNode) -> Tensor:
    """tanh(x/2)·(eˣ + 1), which does not cancel near zero."""
    return (n.x * 0.5).apply("Tanh") * (n.x.apply("Exp") + 1)


@lowers("Log1p")
def log1p(n: ModelNode) -> Tensor:
    """log(1 + x), corrected by what the sum rounded away."""
    rounded = n.x + 1
    correction = (n.x - (rounded - 1)) / rounded
    return rounded.apply("Log") + correction.apply("IsNaN").where(0, correction)  # it is NaN at -1 and at infinity


@lowers("HardSwish")
def hard_swish(n: ModelNode) -> Tensor:
    return n.x * n.x.apply("HardSigmoid", alpha=1 / 6, beta=0.5)


@lowers("Softmax", "LogSoftmax", "Hardmax")
def softmax(n: ModelNode) -> Tensor | list[Tensor]:
    axis = n.x.axis(n.attrs["axis"])
    if n.opset >= 13 or math.prod(n.x.shape[axis + 1 :]) == 1:
        return n.emit(axis=axis)
    # Before opset 13 these work on all the axes from `axis` on, as one.
    return n.emit(n.x.reshape([*n.x.shape[:axis], -1]), axis=axis)[0].reshape(n.x.shape)


@lowers(*REDUCTIONS)
def reduction(n: ModelNode) -> Tensor | list[Tensor]:
    if n.x.dtype == BOOL and n.op in ("ReduceMax", "ReduceMin"):  # "any" and "all", from opset 20
        return as_list(reduction(replace(n, inputs=[n.x.cast(), *n.inputs[1:]])))[0] > 0
    if n.x.dtype != FLOAT:
        return n.emit()
    axes = n.x.axes(n[1].ints()) if n.optional(1) else []
    if not axes and not n.attrs.get("noop_with_empty_axes"):
        axes = list(range(n.x.rank))
    y = reduce(n.op.removeprefix("Reduce"), n.x, axes)
    return y if n.attrs["keepdims"] else y.reshape(y.shape_without(axes))


def reduce(kind: str, x: Tensor, axes: list[int]) -> Tensor:
    """Apply the operator Reduce<kind>, keeping the axes."""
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
        case "Max" | "Min" if not x.count(axes):  # the older runtime fails on these
            shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
            return x.like(np.full(shape, -math.inf if kind == "Max" else math.inf))
    return x.g.op(f"Reduce{kind}", x, axes) if axes else x


@lowers("CumProd")
def cumulative_product(n: ModelNode) -> Tensor:
    axis = n[1].first_int()
    direction = -1 if n.attrs["reverse"] else 1
    n.x.require_elements([axis])
    items = n.x.unstack(axis)[::direction]
    products = [n.x.like(np.ones(items[0].shape))]
    for item in items:
        products.append(products[-1] * item)
    kept = products[:-1] if n.attrs["exclusive"] else products[1:]
    return stack(kept[::direction], axis)


@lowers("Gemm")
def gemm(n: ModelNode) -> Tensor | list[Tensor]:
    """From opset 29, the first factor may have any number of leading axes."""
    if n.opset < 29 or n.x.static_shape is None or n.x.rank == 2:
        return n.emit()
    x = n.x.swap(-1, -2) if n.attrs["transA"] and n.x.rank > 1 else n.x
    y = x @ (n[1].swap(0, 1) if n.attrs["transB"] else n[1]) * float(n.attrs["alpha"])
    return y + n[2] * float(n.attrs["beta"]) if n.optional(2) and n.attrs["beta"] else y


@lowers("Einsum")
def einsum(n: ModelNode) -> Tensor:
    """Give each axis its own lower-case letter: spell out the ellipsis, take diagonals, and broadcast."""
    terms, result = _spelled_out(n.attrs["equation"], n.given)
    operands = [_diagonal(term, x) for term, x in zip(terms, n.given, strict=True)]
    sizes: dict[str, int] = {}
    for term, x in operands:
        for symbol, size in zip(term, x.shape, strict=True):
            if sizes.get(symbol, 1) == 1:
                sizes[symbol] = size
    full = [x.broadcast_to(sizes[symbol] for symbol in term) for term, x in operands]

    equation = ",".join(term for term, _ in operands) + "->" + result
    symbols = "".join(dict.fromkeys(symbol for symbol in equation if symbol.isalnum()))
    letters = str.maketrans(symbols, string.ascii_lowercase[: len(symbols)])
    return n.g.op("Einsum", *full, equation=equation.translate(letters))


def _spelled_out(equation: str, operands: list[Tensor]) -> tuple[list[str], str]:
    """Return each operand's term and that of the result, with a digit for each axis of an ellipsis."""
    left, arrow, result = equation.replace(" ", "").partition("->")
    if not arrow:
        counts = Counter(letter for letter in left if letter.isalpha())
        result = "..." + "".join(sorted(letter for letter, count in counts.items() if count == 1))
    terms = left.split(",")
    if len(terms) != len(operands):
        raise Mismatch(f"its equation has {len(terms)} operands, and it gets {len(operands)}")
    spans = [x.rank - len(term.replace("...", "")) for term, x in zip(terms, operands, strict=True)]
    digits = string.digits[: max(spans)]
    terms = [term.replace("...", digits[len(digits) - span :]) for term, span in zip(terms, spans, strict=True)]
    return terms, result.replace("...", digits)


def _diagonal(term: str, x: Tensor) -> tuple[str, Tensor]:
    """Take the diagonal of any two axes that have the same letter."""
    x.require_rank(len(term))
    for second, letter in enumerate(term):
        first = term.index(letter)
        if first == second:
            continue
        if x.shape[first] != x.shape[second]:
            raise Mismatch(f"a tensor of shape {list(x.shape)} has no diagonal along {letter!r}")
        eye = np.eye(x.shape[first]).reshape([x.shape[i] if i in (first, second) else 1 for i in range(x.rank)])
        picked = (x * eye).sum([second]).reshape(x.shape_without([second]))
        return _diagonal(term[:second] + term[second + 1 :], picked)
    return term, x
