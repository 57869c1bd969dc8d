"""The losses, as PyTorch defines them. Each is a mean: a sum of values over a sum of weights.

Both sums are kept apart by row, so that validation can drop the rows that only fill up its last batch.
"""

from dataclasses import dataclass

import numpy as np

from onnxfit.compiler.tensor import Tensor
from onnxfit.training.logits import Ending
from onnxfit.training.terms import Term


@dataclass(frozen=True)
class RowLosses:
    values: Tensor
    weights: Tensor

    @property
    def mean(self) -> Tensor:
        """Zero for a batch in which every label is ignored."""
        total = self.weights.sum()
        return (self.values.sum() / total.g.op("Max", total, total.like(1e-30))).reshape([])


def row_losses(term: Term, output: Tensor, target: Tensor | None, rows: int) -> RowLosses:
    weights: Tensor | None = None
    if target is None:
        values = output if output.shape[:1] == (rows,) else output.mean().reshape([1]).broadcast_to([rows])
    elif term.name == "cross_entropy":
        values, weights = _cross_entropy(term, Ending.of(output), target)
    elif term.name == "binary_cross_entropy":
        values, weights = _binary_cross_entropy(term, Ending.of(output).logits().reshape(target.shape), target)
    else:
        values = _distance(term, output.reshape(target.shape) - target)

    def by_row(tensor: Tensor) -> Tensor:
        return tensor.reshape([rows, -1]).sum([1]).reshape([rows])

    return RowLosses(by_row(values), by_row(weights) if weights else values.like(np.full(rows, values.size / rows)))


def _distance(term: Term, error: Tensor) -> Tensor:
    if term.name == "mse":
        return error * error
    size = error.apply("Abs")
    if term.name == "l1":
        return size
    quadratic = error.g.op("Min", size, size.like(term.settings.delta))
    return quadratic * (size - 0.5 * quadratic)


def _cross_entropy(term: Term, ending: Ending, target: Tensor) -> tuple[Tensor, Tensor | None]:
    axis, smoothing = term.class_axis, term.settings.label_smoothing
    surprise = -ending.log_probabilities(axis, term.gives_probabilities)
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


def _binary_cross_entropy(term: Term, logits: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    negative, positive = map(float, term.settings.class_weights or (1, 1))
    counted = (~target.equals(term.settings.ignore_index)).cast()
    chance = target * (1 - term.settings.label_smoothing) + term.settings.label_smoothing / 2
    values = chance * positive * (-logits).apply("Softplus") + (1 - chance) * negative * logits.apply("Softplus")
    return values * counted, counted
