"""Counts a detector's loss and its mAP."""

from typing import Any

import numpy as np

from onnxfit.config.job import NmsConfig
from onnxfit.core.arrays import Array, Arrays
from onnxfit.objectives.detection import columns
from onnxfit.objectives.detection.loss import LEAST_WEIGHT
from onnxfit.objectives.detection.nms import CONFIDENT, Suppression
from onnxfit.objectives.detection.precision import UNMATCHED, average_precisions, match
from onnxfit.objectives.metrics import Evaluation, Metric
from onnxfit.objectives.scores import PRECISION, RECALL

MAP = Metric("map50_95", "mAP50-95", "higher", "percent")
MAP50 = Metric("map50", "mAP50", "higher", "percent")
METRICS = [MAP50, MAP, PRECISION, RECALL]


class DetectionMeter:
    def __init__(self, output: str, class_names: list[str], nms: NmsConfig) -> None:
        self._output = output
        self._class_names = class_names
        self._suppress = Suppression(nms)
        self._loss = self._weight = 0.0
        self._true_boxes = np.zeros(len(class_names), int)
        self._images: list[tuple[Array, ...]] = []

    def add(self, observed: Arrays, batch: Arrays, rows: int) -> None:
        self._loss += float(observed[columns.LOSSES][:rows].sum())
        self._weight += float(observed[columns.WEIGHTS][:rows].sum())
        for row in range(rows):
            truth, crowds = (columns.without_empty_slots(batch[name][row]) for name in (columns.TRUTH, columns.CROWDS))
            corners, scores = observed[columns.CORNERS][row], observed[columns.SCORES][row]
            found = self._suppress(corners, scores, batch[columns.FRAME][row])
            matches = match(found, truth, crowds)
            self._images.append((found.classes, found.scores, matches.truth != UNMATCHED, matches.is_ignored))
            self._true_boxes += np.bincount(truth[:, 4].astype(int), minlength=len(self._class_names))

    def result(self) -> Evaluation:
        """A class without a true box has no figures."""
        classes, *detections = map(np.concatenate, zip(*self._images, strict=True))
        by_class = [
            self._of_class(index, *(column[classes == index] for column in detections))
            for index in np.flatnonzero(self._true_boxes).tolist()
        ]
        figures: dict[str, Any] = {}
        if by_class:
            figures = {x.name: float(np.mean([entry[x.name] for entry in by_class])) for x in METRICS}
            figures |= {"classes": by_class, "support_unit": "boxes"}
        return Evaluation(len(self._images), self._loss / max(self._weight, LEAST_WEIGHT), {self._output: figures})

    def _of_class(self, index: int, scores: Array, is_right: Array, is_ignored: Array) -> dict[str, Any]:
        """Precision and recall are those of the confident boxes, at an IoU of 0.5."""
        true_boxes = int(self._true_boxes[index])
        precisions = average_precisions(scores, is_right, is_ignored, true_boxes)
        confident = is_right[(scores >= CONFIDENT) & ~is_ignored[:, 0], 0]
        return {
            "index": index,
            "name": self._class_names[index],
            "support": true_boxes,
            MAP50.name: float(precisions[0]),
            MAP.name: float(precisions.mean()),
            PRECISION.name: float(confident.sum() / max(len(confident), 1)),
            RECALL.name: float(confident.sum() / true_boxes),
        }
