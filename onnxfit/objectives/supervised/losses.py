"""The losses, as PyTorch defines them. Each is a mean: a sum of values over a sum of weights.

Both sums are kept apart by row, so that the rows which only fill a batch up can be left out.
"""

import math
from collections.abc import Callable

import numpy as np

from onnxfit.compiler.tensor import Tensor
from onnxfit.core.arrays import Array
from onnxfit.objectives.logits import Ending, logits_of_logarithms
from onnxfit.objectives.supervised.terms import Term

Weighted = tuple[Tensor, Tensor | None]
"""Values, and their weights unless each counts once."""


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
    axis = term.class_axis
    smoothing = term.settings.label_smoothing
    if term.squashing:
        surprise = -_logits(term, output).apply("LogSoftmax", axis=axis)
    else:
        surprise = -Ending.of(output).log_probabilities(axis, term.gives_probabilities)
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
    negative, positive = map(float, term.settings.class_weights or (1, 1))
    counted = (~target.equals(term.settings.ignore_index)).cast()
    chance = target * (1 - term.settings.label_smoothing) + term.settings.label_smoothing / 2
    values = chance * positive * (-logits).apply("Softplus") + (1 - chance) * negative * logits.apply("Softplus")
    return values * counted, counted


def _logits(term: Term, output: Tensor) -> Tensor:
    if term.squashing == "log_sigmoid":
        return logits_of_logarithms(output)
    return Ending.of(output).logits(term.gives_probabilities or term.squashing == "sigmoid")


LOSSES: dict[str, Callable[[Term, Tensor, Tensor], Weighted]] = {
    "binary_cross_entropy": binary_cross_entropy,
    "cross_entropy": cross_entropy,
    "huber": huber,
    "l1": l1,
    "mse": mse,
}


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
    if term.name == "cross_entropy" and not term.has_indices:
        return rows * math.prod(term.index_shape)
    if not term.has_classes:
        return target.size
    counted = target[target != term.settings.ignore_index]
    if term.has_indices and term.settings.class_weights:
        return float(np.take(term.settings.class_weights, counted).sum())
    return int(counted.size)
