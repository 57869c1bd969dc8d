"""Measures each term of a supervised objective."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from onnxfit.core.arrays import Array, Arrays
from onnxfit.objectives import scores
from onnxfit.objectives.metrics import Evaluation, Metric
from onnxfit.objectives.supervised.terms import Term


def label_column(output: str) -> str:
    """Return the name of the classes that a model chooses by itself. They count in place of the highest scores."""
    return f"onnxfit/label/{output}"


def metrics_of(term: Term) -> list[Metric]:
    if term.name == "output":
        return []
    if not term.has_classes:
        return [scores.MEAN_ABSOLUTE_ERROR, scores.RMSE, scores.R2]
    metrics = [scores.ACCURACY]
    if term.has_masks:
        metrics = [scores.MEAN_IOU, *metrics, scores.MEAN_DICE]  # the first is the headline
    if term.has_one_label_a_row and term.distinct_classes > scores.TOP:
        metrics.append(scores.TOP5_ACCURACY)
    if term.has_one_label_a_row and term.distinct_classes == 2:
        metrics.append(scores.AUC)
    return [*metrics, scores.F1, scores.PRECISION, scores.RECALL]


class SupervisedMeter:
    def __init__(self, terms: Sequence[Term], class_names: list[str] | None) -> None:
        self._terms = terms
        self._rows = 0
        self._loss_sums = {key: np.zeros(2) for term in terms for key in term.summands}
        self._meters = {
            term.output: _ClassMeter(term, class_names) if term.has_classes else _AmountMeter(term)
            for term in terms
            if term.name != "output"
        }

    def add(self, observed: Arrays, batch: Arrays, rows: int) -> None:
        self._rows += rows
        for key, sums in self._loss_sums.items():
            sums += [observed[f"loss_{part}/{key}"][:rows].sum(dtype=float) for part in ("values", "weights")]
        for term in self._terms:
            if meter := self._meters.get(term.output):
                output = observed[term.output].reshape(-1, *(term.own_shape or term.shape))
                target = batch[term.target_column]
                labels = observed.get(label_column(term.output))
                # Resized scores are large, so they are made one row at a time.
                for part in (slice(row, row + 1) for row in range(rows)) if term.own_shape else [slice(rows)]:
                    meter.add(target[part], term.at_target_size(output[part]), None if labels is None else labels[part])

    def result(self) -> Evaluation:
        means = {key: float(values / max(weights, 1e-30)) for key, (values, weights) in self._loss_sums.items()}
        outputs: dict[str, dict[str, Any]] = {}
        loss = 0.0
        for term in self._terms:
            weighted = sum(means[key] * summand.settings.weight for key, summand in term.summands.items())
            loss += weighted
            outputs[term.output] = {"loss": means[term.output]}
            if len(term.losses) > 1:
                each = [{"name": summand.name, "loss": means[key]} for key, summand in term.summands.items()]
                outputs[term.output] = {"loss": weighted, "terms": each}
            if meter := self._meters.get(term.output):
                outputs[term.output] |= meter.result()
        return Evaluation(self._rows, loss, outputs)


class _AmountMeter:
    def __init__(self, term: Term) -> None:
        self._sums = scores.ErrorSums(math.prod(term.shape))

    def add(self, target: Array, output: Array, labels: Array | None) -> None:
        self._sums.add(target, output)

    def result(self) -> dict[str, Any]:
        return self._sums.result()


class _ClassMeter:
    def __init__(self, term: Term, class_names: list[str] | None) -> None:
        self._term = term
        self._metrics = metrics_of(term)
        self._class_names = class_names or []
        self._counts = scores.ClassCounts(term.distinct_classes)
        self._in_top = 0
        self._margins: list[Array] = []
        self._truths: list[Array] = []
        has_several_labels = term.is_binary and term.classes > 1
        self._label_counts = scores.ClassCounts(term.classes) if has_several_labels else None

    def add(self, target: Array, output: Array, labels: Array | None) -> None:
        if self._term.is_binary:
            self._add_binary(target, output, labels)
        else:
            self._add_classes(target, output, labels)

    def _add_binary(self, target: Array, output: Array, labels: Array | None) -> None:
        term = self._term
        counted = target != term.settings.ignore_index
        true = target > 0.5
        predicted = output > term.threshold
        if labels is not None:
            predicted = labels.reshape(true.shape) == 1
        self._counts.add(true[counted], predicted[counted])
        if self._label_counts:
            by_label = (np.moveaxis(yes & counted, term.class_axis, -1) for yes in (true, predicted))
            self._label_counts.add_labels(*(yes.reshape(-1, term.classes) for yes in by_label))
        if scores.AUC in self._metrics:
            self._margins.append(output[counted])
            self._truths.append(true[counted])

    def _add_classes(self, target: Array, output: Array, labels: Array | None) -> None:
        term = self._term
        true = target if term.has_indices else target.argmax(term.class_axis)
        counted = true != term.settings.ignore_index if term.has_indices else np.ones(true.shape, bool)
        predicted = output.argmax(term.class_axis) if labels is None else labels.reshape(true.shape)
        self._counts.add(true[counted], predicted[counted])
        if not term.has_one_label_a_row:
            return
        rows = output.reshape(-1, term.classes)[counted.ravel()]
        if scores.TOP5_ACCURACY in self._metrics:
            self._in_top += scores.count_in_top(rows, true[counted])
        if scores.AUC in self._metrics:
            self._margins.append(rows[:, 1].astype(np.float64) - rows[:, 0])
            self._truths.append(true[counted] == 1)

    def result(self) -> dict[str, Any]:
        counts = self._counts
        if not counts.true.any():
            return {}
        figures: dict[str, Any] = {scores.ACCURACY.name: counts.accuracy()}
        if scores.TOP5_ACCURACY in self._metrics:
            figures[scores.TOP5_ACCURACY.name] = self._in_top / int(counts.true.sum())
        if scores.AUC in self._metrics:
            area = scores.area_under_roc(np.concatenate(self._margins), np.concatenate(self._truths))
            if area is not None:
                figures[scores.AUC.name] = area
        if counts.confusion is not None:
            figures["confusion_matrix"] = counts.confusion.tolist()
        by_class = self._label_counts or counts
        names = self._class_names if len(self._class_names) == len(by_class.true) else None
        return figures | by_class.by_class(names, with_overlaps=self._term.has_masks)
