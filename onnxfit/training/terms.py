"""Chooses each output's loss, and checks its targets against it."""

import math
from dataclasses import dataclass, replace

import numpy as np

from onnxfit.config.job import LossConfig, LossName
from onnxfit.core.arrays import Array, Shape
from onnxfit.core.errors import Notice, Refusal
from onnxfit.data.examples import Column, chunks, first_offender
from onnxfit.data.matching import check_numbers
from onnxfit.training.logits import Ending

CROSS_ENTROPIES = ("cross_entropy", "binary_cross_entropy")
_NOT_LOGITS = ("Tanh", "Relu", "Softplus", "Exp", "Clip", "Abs")
_SUM_TOLERANCE = 1e-2


@dataclass(frozen=True)
class Term:
    """One summand of the loss."""

    output: str
    settings: LossConfig
    shape: Shape
    """The output's, without the batch axis."""
    class_axis: int = 1
    has_indices: bool = False
    """The target holds class indices, not values of the output's shape."""
    ending: str = ""
    gives_probabilities: bool = False
    """The output already sums to 1 over the classes, however the model got there."""

    @property
    def name(self) -> LossName:
        return self.settings.name

    @property
    def input_name(self) -> str:
        return f"target/{self.output}"

    @property
    def classes(self) -> int:
        return self.shape[self.class_axis - 1] if self.shape else 1

    @property
    def index_shape(self) -> Shape:
        return self.shape[: self.class_axis - 1] + self.shape[self.class_axis :]


def _squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def with_channels_moved(target: Array | None, shape: Shape) -> Array | None:
    """Images as targets, with their channels where the output of this `shape` has them."""
    if target is None or target.ndim != 4 or target.shape[1:] == shape:
        return target
    views = (np.moveaxis(target, -1, 1), np.moveaxis(target, 1, -1))
    return next((view for view in views if view.shape[1:] == shape), target)


def choose_term(output: str, settings: LossConfig, ending: Ending, rows: int, target: Array | None) -> Term:
    if ending.output.static_shape is None:
        raise Refusal("unsupported_operator", f"The shape of output {output!r} depends on the data, so it has no loss.")
    full = ending.output.shape
    if target is None:
        return Term(output, settings, full[1:])
    if full[:1] != (rows,) and math.prod(full) != rows:
        detail = f"Output {output!r} has shape {list(full)} for {rows} rows; its first axis must be the batch."
        raise Refusal("shape_mismatch", detail)
    check_numbers(f"Array {settings.target!r}", target)
    term = _with_layout(Term(output, settings, full[1:], ending=ending.op), ending, target)
    name = _guess(term, target) if settings.name == "auto" else settings.name
    if term.has_indices and name != "cross_entropy":
        raise _mismatch(term, target, f"`{name}` needs one value for each of the output's")
    if name == "cross_entropy" and term.classes < 2:
        detail = f"Output {output!r} has one value where classes should be. Use `binary_cross_entropy` or `mse`."
        raise Refusal("invalid_loss", f"{detail} For more classes, set `replace_head`.")
    if name not in CROSS_ENTROPIES and (settings.class_weights or settings.label_smoothing):
        detail = f"Output {output!r} has the loss `{name}`, which takes no class weights or label smoothing."
        raise Refusal("invalid_loss", detail)
    if settings.name == "auto" and name == "mse" and term.ending in ("Sigmoid", "Softmax"):
        _check_reachable(term, target)
    return replace(term, settings=settings.model_copy(update={"name": name}))


def _check_reachable(term: Term, target: Array) -> None:
    if found := first_offender(target, lambda chunk: (chunk < 0) | (chunk > 1)):
        detail = (
            f"Array {term.settings.target!r} holds {found[1]:g} in row {found[0]} (counting from 0), but output "
            f"{term.output!r} ends in {term.ending} and stays between 0 and 1. Save the targets as 0 and 1."
        )
        raise Refusal("invalid_value", detail)


def with_probed_output(term: Term, probed: Array) -> Term:
    if term.name != "cross_entropy":
        return term
    sums = probed.reshape(-1, *term.shape).sum(term.class_axis)
    are_shares = (probed >= 0).all() and any(np.allclose(sums, whole, rtol=1e-3) for whole in (1, 100))
    return replace(term, gives_probabilities=bool(are_shares))


def _with_layout(term: Term, ending: Ending, target: Array) -> Term:
    rank, given = len(term.shape) + 1, term.settings.class_axis
    if given is not None and not (-rank < given < rank and given):
        raise Refusal("invalid_loss", f"`class_axis` is {given}, but output {term.output!r} has {rank} axes.")
    known = given % rank if given else ending.softmax_axis
    candidates = [replace(term, class_axis=axis) for axis in ([known] if known else [1, max(1, rank - 1)])]
    if _squeezed(target.shape[1:]) == _squeezed(term.shape):
        return next((c for c in candidates if c.classes > 1 and _are_probabilities(c, target)), candidates[0])
    if not known and rank > 2 and ending.op in ("MatMul", "Add") and not ending.rearranging:
        candidates.reverse()  # a dense layer writes its classes last
    for candidate in candidates:
        if _squeezed(target.shape[1:]) == _squeezed(candidate.index_shape):
            return replace(candidate, has_indices=True)
    remedy = "the targets must be class indices or have the output's shape. For other classes, set `replace_head`"
    raise _mismatch(term, target, remedy)


def _mismatch(term: Term, target: Array, remedy: str) -> Refusal:
    shapes = f"{list(target.shape)}, but output {term.output!r} has {[len(target), *term.shape]}"
    return Refusal("shape_mismatch", f"Array {term.settings.target!r} has shape {shapes}: {remedy}.")


def _not_probabilities(term: Term, target: Array) -> tuple[int, float] | None:
    def is_bad(chunk: Array) -> Array:
        values = chunk.reshape(-1, *term.shape).astype(np.float32)
        off = np.abs(values.sum(term.class_axis, keepdims=True) - 1) > _SUM_TOLERANCE
        return np.asarray((values < 0) | off).reshape(chunk.shape)

    return first_offender(target, is_bad)


def _are_probabilities(term: Term, target: Array) -> bool:
    return _not_probabilities(term, target) is None


def _is_binary(term: Term, target: Array) -> bool:
    return first_offender(target, lambda chunk: ~np.isin(chunk, (0, 1, term.settings.ignore_index))) is None


def _guess(term: Term, target: Array) -> LossName:
    if term.has_indices:
        return "cross_entropy"
    one_logit = (term.classes == 1 or term.shape[-1] == 1) and term.ending not in _NOT_LOGITS
    if (one_logit or term.ending == "Sigmoid") and _is_binary(term, target):
        return "binary_cross_entropy"
    return "cross_entropy" if term.classes > 1 and _are_probabilities(term, target) else "mse"


def doubts(term: Term, target: Array) -> list[Notice]:
    """Where `auto` fell back to mean squared error on targets that look like something else."""
    if term.name == "mse" and term.ending not in _NOT_LOGITS and _is_binary(term, target):
        detail = (
            f"The targets of {term.output!r} are all 0 or 1, but not one class a row, so the loss is `mse`. "
            "For several labels a row, set `loss` to `binary_cross_entropy`."
        )
        return [Notice("loss_guessed", detail)]
    return []


def target_column(term: Term, target: Array) -> Column:
    source, ignored = term.settings.target or "", term.settings.ignore_index
    check_numbers(f"Array {source!r}", target)
    shape = term.index_shape if term.has_indices else term.shape
    if _squeezed(target.shape[1:]) != _squeezed(shape):
        raise _mismatch(term, target, "it must be shaped like the training targets")

    def refuse(code: str, found: tuple[int, float], rule: str) -> Refusal:
        return Refusal(code, f"Array {source!r} holds {found[1]:g} in row {found[0]} (counting from 0), but {rule}")

    if term.has_indices:
        if found := first_offender(target, lambda chunk: chunk != np.floor(chunk)):
            raise refuse("invalid_value", found, f"output {term.output!r} has {term.classes} values, taken as classes.")
        if found := first_offender(
            target, lambda c: ((c < 0) | (c >= np.int64(term.classes))) & (c != np.int64(ignored))
        ):
            rule = (
                f"output {term.output!r} has the classes 0 to {term.classes - 1}. Set `replace_head` to true for a "
                "last layer sized to the dataset, the loss's `ignore_index` if this label means unlabelled, or "
                "`data.classes` to the labels in the order of the outputs."
            )
            raise refuse("label_out_of_range", found, rule)
    elif term.name not in CROSS_ENTROPIES and target.dtype == np.uint8 and target.ndim > 2:
        if found := first_offender(target, lambda chunk: chunk > 1):
            rule = (
                "nothing says how 8-bit images are scaled in the output. Save masks as class numbers from 0, and not "
                "as JPEG; save other targets as float32."
            )
            raise refuse("ambiguous_scaling", found, rule)
    elif term.name == "cross_entropy" and (found := _not_probabilities(term, target)):
        raise refuse("invalid_value", found, f"cross-entropy needs values that sum to 1 along axis {term.class_axis}.")
    elif term.name == "binary_cross_entropy":
        if found := first_offender(target, lambda c: ((c < 0) | (c > 1)) & (c != np.int64(ignored))):
            raise refuse("invalid_value", found, "binary cross-entropy needs targets from 0 to 1.")
    return Column(source, target, np.dtype(np.int64 if term.has_indices else np.float32), shape)


def with_class_weights(term: Term, target: Array) -> Term:
    weights, classes = term.settings.class_weights, 2 if term.name == "binary_cross_entropy" else term.classes
    if weights == "balanced":
        counts = sum(_class_counts(term, chunk) for _, chunk in chunks(target)) + np.zeros(classes)
        weights = np.where(counts > 0, counts.sum() / np.count_nonzero(counts) / np.maximum(counts, 1e-9), 0).tolist()
    if weights is not None and len(weights) != classes:
        detail = f"`class_weights` has {len(weights)} entries, but output {term.output!r} has {classes} classes."
        raise Refusal("invalid_loss", detail)
    return replace(term, settings=term.settings.model_copy(update={"class_weights": weights}))


def _class_counts(term: Term, chunk: Array) -> Array:
    labels = chunk[chunk != np.int64(term.settings.ignore_index)]
    if term.has_indices:
        return np.bincount(labels.astype(np.int64), minlength=term.classes)
    if term.name == "binary_cross_entropy":
        return np.array([labels.size - labels.sum(dtype=float), labels.sum(dtype=float)])
    by_class = np.moveaxis(chunk.reshape(-1, *term.shape), term.class_axis, 0)
    return np.asarray(by_class.reshape(term.classes, -1).sum(axis=1, dtype=float))
