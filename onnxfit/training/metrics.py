"""Measures a model on every row of a table."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxfit.core.arrays import Array, Arrays
from onnxfit.data.examples import Examples
from onnxfit.training.terms import CROSS_ENTROPIES, Term

MAX_CONFUSION_CLASSES = 200
_HEADLINE = ("accuracy", "mean_iou", "mean_absolute_error")


@dataclass(frozen=True)
class Evaluation:
    rows: int
    loss: float
    outputs: dict[str, dict[str, Any]]

    def headline(self, prefix: str = "") -> dict[str, float]:
        """The loss, and each metric of the first output that has it."""
        found = {
            key: metrics[key] for metrics in reversed(self.outputs.values()) for key in _HEADLINE if key in metrics
        }
        return {prefix + key: value for key, value in ({"loss": self.loss} | found).items()}


def evaluate(run: Callable[[Arrays], Arrays], terms: list[Term], table: Examples, batch_size: int) -> Evaluation:
    """The last batch is filled up with other rows, which are then left out."""
    meters = [_Meter(term) for term in terms]
    for start in range(0, len(table), batch_size):
        batch = table.batch(np.arange(start, start + batch_size) % len(table))
        results = run(batch)
        for meter in meters:
            meter.add(results, batch, min(batch_size, len(table) - start))
    outputs = {meter.term.output: meter.result() for meter in meters}
    return Evaluation(len(table), sum(outputs[term.output]["loss"] * term.settings.weight for term in terms), outputs)


class _Meter:
    def __init__(self, term: Term) -> None:
        self.term = term
        self._classes = term.classes if term.name == "cross_entropy" else 2
        self._loss = np.zeros(2)
        self._error = np.zeros(2)
        self._hits, self._true, self._predicted = np.zeros((3, self._classes), np.int64)
        side = self._classes if self._classes <= MAX_CONFUSION_CLASSES else 0
        self._confusion = np.zeros((side, side), np.int64)

    def add(self, results: Arrays, batch: Arrays, rows: int) -> None:
        term = self.term
        self._loss += [results[f"loss_{part}/{term.output}"][:rows].sum(dtype=float) for part in ("values", "weights")]
        if term.input_name not in batch:
            return
        target, output = batch[term.input_name][:rows], results[term.output].reshape(-1, *term.shape)[:rows]
        counted = target != term.settings.ignore_index
        if term.name == "binary_cross_entropy":
            self._count(target[counted] > 0.5, output[counted] > (0.5 if term.ending == "Sigmoid" else 0))
        elif term.has_indices:
            self._count(target[counted], output.argmax(term.class_axis)[counted])
        elif term.name == "cross_entropy":
            self._count(target.argmax(term.class_axis).ravel(), output.argmax(term.class_axis).ravel())
        else:
            self._error += [np.abs(output - target).sum(dtype=float), target.size]

    def _count(self, true: Array, predicted: Array) -> None:
        true, predicted = true.astype(np.int64), predicted.astype(np.int64)
        self._hits += np.bincount(true[true == predicted], minlength=self._classes)
        self._true += np.bincount(true, minlength=self._classes)
        self._predicted += np.bincount(predicted, minlength=self._classes)
        if side := len(self._confusion):
            self._confusion += np.bincount(true * side + predicted, minlength=side * side).reshape(side, side)

    def result(self) -> dict[str, Any]:
        metrics: dict[str, Any] = {"loss": float(self._loss[0] / max(self._loss[1], 1e-30))}
        if self._error[1]:
            metrics["mean_absolute_error"] = float(self._error[0] / self._error[1])
        if self.term.name in CROSS_ENTROPIES and self._true.any():
            metrics["accuracy"] = float(self._hits.sum() / self._true.sum())
            if sum(size > 1 for size in self.term.index_shape) > 1:  # a label for each pixel
                union = self._true + self._predicted - self._hits
                metrics["mean_iou"] = float((self._hits[union > 0] / union[union > 0]).mean())
            if len(self._confusion):
                metrics["confusion_matrix"] = self._confusion.tolist()
        return metrics
