"""Running counts for the usual metrics of classes and of amounts, as scikit-learn defines them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from onnxfit.core.arrays import Array
from onnxfit.objectives.metrics import Metric

ACCURACY = Metric("accuracy", "Accuracy", "higher", "percent")
MEAN_IOU = Metric("mean_iou", "Mean IoU", "higher", "percent")
MEAN_DICE = Metric("mean_dice", "Mean Dice", "higher", "percent")
TOP5_ACCURACY = Metric("top5_accuracy", "Top-5 accuracy", "higher", "percent")
AUC = Metric("auc", "AUC", "higher")
PRECISION = Metric("precision", "Macro precision", "higher", "percent")
RECALL = Metric("recall", "Macro recall", "higher", "percent")
F1 = Metric("f1", "Macro F1", "higher", "percent")
MEAN_ABSOLUTE_ERROR = Metric("mean_absolute_error", "Mean absolute error", "lower")
RMSE = Metric("rmse", "RMSE", "lower")
R2 = Metric("r2", "R²", "higher")

MAX_CONFUSION_CLASSES = 200
TOP = 5


class ClassCounts:
    """For each class: how often it was true, how often it was predicted, and how often both."""

    def __init__(self, classes: int) -> None:
        self.hits = np.zeros(classes, np.int64)
        self.true = np.zeros(classes, np.int64)
        self.predicted = np.zeros(classes, np.int64)
        self.confusion = np.zeros((classes, classes), np.int64) if classes <= MAX_CONFUSION_CLASSES else None

    def add(self, true: Array, predicted: Array) -> None:
        """Count pairs of class indices."""
        classes = len(self.hits)
        true = true.astype(np.int64).ravel()
        predicted = predicted.astype(np.int64).ravel()
        self.hits += np.bincount(true[true == predicted], minlength=classes)
        self.true += np.bincount(true, minlength=classes)
        self.predicted += np.bincount(predicted, minlength=classes)
        if self.confusion is not None:
            self.confusion += np.bincount(true * classes + predicted, minlength=classes**2).reshape(classes, classes)

    def add_labels(self, true: Array, predicted: Array) -> None:
        """Count rows that have a yes or a no for every class."""
        self.hits += (true & predicted).sum(axis=0)
        self.true += true.sum(axis=0)
        self.predicted += predicted.sum(axis=0)

    def accuracy(self) -> float:
        return float(self.hits.sum() / self.true.sum())

    def by_class(self, names: Sequence[str] | None, with_overlaps: bool = False) -> dict[str, Any]:
        """Return precision, recall and F1 of each class that was true or predicted, and their plain means.

        The overlaps are IoU and Dice. A class's Dice is its F1.
        """
        seen = np.flatnonzero(self.true + self.predicted)
        if len(seen) == 0:
            return {}
        hits, true, predicted = self.hits[seen], self.true[seen], self.predicted[seen]
        scores = {
            PRECISION.name: hits / np.maximum(predicted, 1),
            RECALL.name: hits / np.maximum(true, 1),
            F1.name: 2 * hits / (true + predicted),
        }
        means = {name: float(values.mean()) for name, values in scores.items()}
        if with_overlaps:
            scores = {"iou": hits / (true + predicted - hits)} | scores
            means |= {MEAN_IOU.name: float(scores["iou"].mean()), MEAN_DICE.name: means[F1.name]}
        classes = [
            {"index": index, "name": names[index] if names else str(index), "support": int(true[row])}
            | {name: float(values[row]) for name, values in scores.items()}
            for row, index in enumerate(seen.tolist())
        ]
        return means | {"classes": classes} | ({"support_unit": "pixels"} if with_overlaps else {})


def count_in_top(scores: Array, true: Array) -> int:
    """Count the rows whose true class is among the five best. Of equal scores, the first class ranks higher."""
    own = np.take_along_axis(scores, true[:, None], axis=1)
    is_earlier = np.arange(scores.shape[1]) < true[:, None]
    ranks = ((scores > own) | ((scores == own) & is_earlier)).sum(axis=1)
    return int((ranks < TOP).sum())


def area_under_roc(scores: Array, is_positive: Array) -> float | None:
    """Return the chance that a positive row scores above a negative one, with a tie as half. It needs both kinds."""
    positives = scores[is_positive]
    negatives = np.sort(scores[~is_positive])
    if len(positives) == 0 or len(negatives) == 0:
        return None
    below = np.searchsorted(negatives, positives, "left")
    not_above = np.searchsorted(negatives, positives, "right")
    return float((below + not_above).mean() / 2 / len(negatives))


class ErrorSums:
    """For each column of amounts: the errors, and the spread of the true values."""

    def __init__(self, columns: int) -> None:
        self._rows = 0
        self._absolute = 0.0
        self._squared = np.zeros(columns)
        self._origin: Array | None = None
        """The first true row. Sums of squares around it do not cancel, however far the values lie from zero."""
        self._offsets = np.zeros(columns)
        self._squared_offsets = np.zeros(columns)

    def add(self, true: Array, predicted: Array) -> None:
        true = true.reshape(len(true), -1).astype(np.float64)
        errors = predicted.reshape(true.shape) - true
        if self._origin is None:
            self._origin = true[0]
        offsets = true - self._origin
        self._rows += len(true)
        self._absolute += np.abs(errors).sum()
        self._squared += np.square(errors).sum(axis=0)
        self._offsets += offsets.sum(axis=0)
        self._squared_offsets += np.square(offsets).sum(axis=0)

    def result(self) -> dict[str, float]:
        """R² is the mean over the columns whose true values vary."""
        count = self._rows * len(self._squared)
        figures = {
            MEAN_ABSOLUTE_ERROR.name: float(self._absolute / count),
            RMSE.name: float(np.sqrt(self._squared.sum() / count)),
        }
        spread = self._squared_offsets - self._offsets**2 / self._rows
        if (varies := spread > 0).any():
            figures[R2.name] = float(np.mean(1 - self._squared[varies] / spread[varies]))
        return figures
