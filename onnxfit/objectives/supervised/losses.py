"""The losses, as PyTorch defines those that it has. Each is a mean: a sum of values over a sum of weights.

Both sums are kept apart by row, so that the rows which only fill a batch up can be left out.
"""

import math
from collections.abc import Callable

import numpy as np

from onnxfit.compiler.tensor import Tensor
from onnxfit.core.arrays import Array
from onnxfit.objectives.logits import Ending, logits_of_logarithms
from onnxfit.objectives.supervised.resizing import resized_tensor
from onnxfit.objectives.supervised.terms import Term

Weighted = tuple[Tensor, Tensor | None]
"""Values, and their weights unless each counts once."""
_DICE_SMOOTHING = 1.0
_LEAST_DOUBT = 1e-12
"""Below a `gamma` of 1, the focal factor has no gradient at a chance of 1."""


def mse(term: Term, output: Tensor, target: Tensor) -> Weighted:
    error = output.reshape(target.shape) - target
    return error * error, None


def l1(term: Term, output: Tensor, target: Tensor) -> Weighted:
    return (output.reshape(target.shape) - target).apply("Abs"), None


def huber(term: Term, output: Tensor, target: Tensor) -> Weighted:
    size, _ = l1(term, output, target)
    quadratic = size.g.op("Min", size, size.like(term.settings.delta))
    return quadratic * (size - 0.5 * quadratic), None


def cross_entropy(term: Term, output: Tensor, target: Tensor) -> Weighted:
    return _of_the_true_class(term, -_log_probabilities(term, output), target)


def _of_the_true_class(term: Term, surprise: Tensor, target: Tensor) -> Weighted:
    """`surprise` is what each class would cost if it were the true one."""
    axis = term.class_axis
    smoothing = term.settings.label_smoothing
    class_weights = surprise.like(np.array(term.settings.class_weights or [1.0] * term.classes))
    if term.settings.class_weights:
        surprise *= class_weights.along(axis, surprise.rank)
    if not term.has_indices:
        shares = target * (1 - smoothing) + smoothing / term.classes
        # A class that the model masks with -inf, and that has no share, must not give 0·inf.
        return ((shares > 0).where(surprise, 0) * shares).sum([axis]), None

    labels = target.unsqueeze(axis)
    ignored = labels.equals(term.settings.ignore_index)
    labels = ignored.where(labels.like(0), labels)
    values = surprise.g.op("GatherElements", surprise, labels, axis=axis)
    if smoothing:
        values = values * (1 - smoothing) + surprise.mean([axis]) * smoothing
    return ignored.where(0, values), ignored.where(0, class_weights.take(labels, 0))


def binary_cross_entropy(term: Term, output: Tensor, target: Tensor) -> Weighted:
    logits = _logits(term, output).reshape(target.shape)
    return _of_the_true_answer(term, (-logits).apply("Softplus"), logits.apply("Softplus"), target)


def _of_the_true_answer(term: Term, if_yes: Tensor, if_no: Tensor, target: Tensor) -> Weighted:
    negative, positive = map(float, term.settings.class_weights or (1, 1))
    counted = _counted(term, target)
    chance = target * (1 - term.settings.label_smoothing) + term.settings.label_smoothing / 2
    return (chance * positive * if_yes + (1 - chance) * negative * if_no) * counted, counted


def focal(term: Term, output: Tensor, target: Tensor) -> Weighted:
    gamma = term.settings.gamma
    if term.is_binary:
        logits = _logits(term, output).reshape(target.shape)
        if_yes, if_no = (-logits).apply("Softplus"), logits.apply("Softplus")
        # Each answer's chance is exp(-surprise).
        discounted = if_yes * (if_no * -gamma).apply("Exp"), if_no * (if_yes * -gamma).apply("Exp")
        return _of_the_true_answer(term, *discounted, target)
    log_chances = _log_probabilities(term, output)
    doubt = 1 - log_chances.apply("Exp")
    discount = (doubt.g.op("Max", doubt, doubt.like(_LEAST_DOUBT)).apply("Log") * gamma).apply("Exp")
    return _of_the_true_class(term, -log_chances * discount, target)


def dice(term: Term, output: Tensor, target: Tensor) -> Weighted:
    """Each row has its own, so a batch's gradient is the sum of its passes'."""
    axis = term.class_axis
    chances = (
        _logits(term, output).apply("Sigmoid") if term.is_binary else _log_probabilities(term, output).apply("Exp")
    )
    chances = chances.reshape([-1, *term.shape])
    if term.has_indices:
        labels = target.unsqueeze(axis)
        counted = _counted(term, labels)
        truth = labels.equals(labels.like(np.arange(term.classes)).along(axis, labels.rank)).cast()
    else:
        counted = _counted(term, target)
        truth = target
    pixels = [other for other in range(1, chances.rank) if other != axis]
    chances *= counted
    overlap = (chances * truth).sum(pixels)
    total = chances.sum(pixels) + (truth * counted).sum(pixels)
    misses = 1 - (2 * overlap + _DICE_SMOOTHING) / (total + _DICE_SMOOTHING)

    class_weights = np.array(term.settings.class_weights or [1.0] * term.classes)
    shares = misses.like(class_weights / (class_weights.sum() or 1)).along(axis, misses.rank)
    has_labels = (counted.sum(range(1, counted.rank)) > 0).cast()
    return (misses * shares).sum([axis]) * has_labels, has_labels


def _counted(term: Term, target: Tensor) -> Tensor:
    return (~target.equals(term.settings.ignore_index)).cast()


def _log_probabilities(term: Term, output: Tensor) -> Tensor:
    if term.squashing:
        return _logits(term, output).apply("LogSoftmax", axis=term.class_axis)
    return Ending.of(output).log_probabilities(term.class_axis, term.gives_probabilities)


def _logits(term: Term, output: Tensor) -> Tensor:
    if term.squashing == "log_sigmoid":
        return logits_of_logarithms(output)
    return Ending.of(output).logits(term.gives_probabilities or term.squashing == "sigmoid")


LOSSES: dict[str, Callable[[Term, Tensor, Tensor], Weighted]] = {
    "binary_cross_entropy": binary_cross_entropy,
    "cross_entropy": cross_entropy,
    "dice": dice,
    "focal": focal,
    "huber": huber,
    "l1": l1,
    "mse": mse,
}


def summand_losses(term: Term, output: Tensor, target: Tensor | None, rows: int) -> dict[str, tuple[Tensor, Tensor]]:
    """Return `row_losses` for each of the term's summands."""
    if term.own_shape:
        logits = _logits(term, output) if term.is_binary else _log_probabilities(term, output)
        output = resized_tensor(logits.reshape([rows, *term.own_shape]), term.shape)
        term = term.model_copy(update={"gives_probabilities": False, "squashing": None})
    return {key: row_losses(summand, output, target, rows) for key, summand in term.summands.items()}


def row_losses(term: Term, output: Tensor, target: Tensor | None, rows: int) -> tuple[Tensor, Tensor]:
    """Return each row's sum of values, and its sum of weights. Without a target, the output's mean is the loss."""

    def by_row(tensor: Tensor) -> Tensor:
        return tensor.reshape([rows, -1]).sum([1]).reshape([rows])

    if target is None:
        means = output.reshape([rows, -1]).mean([1]) if output.shape[:1] == (rows,) else output.mean()
        return means.reshape([-1]).broadcast_to([rows]), output.like(np.ones(rows))
    values, weights = LOSSES[term.name](term, output, target)
    if weights is None:
        return by_row(values), values.like(np.full(rows, values.size / rows))
    return by_row(values), by_row(weights)


def total_weight(term: Term, target: Array | None, rows: int) -> float:
    """Return the total of the weights that `row_losses` gives for a batch, from its targets alone."""
    if target is None:
        return rows
    if not term.has_classes:
        return target.size
    if term.name == "dice":
        return int((target != term.settings.ignore_index).reshape(rows, -1).any(axis=1).sum())
    if not (term.is_binary or term.has_indices):
        return rows * math.prod(term.index_shape)
    counted = target[target != term.settings.ignore_index]
    if term.has_indices and term.settings.class_weights:
        return float(np.take(term.settings.class_weights, counted).sum())
    return int(counted.size)
