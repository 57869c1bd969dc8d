"""Shows a detector's rows: the true boxes, and the confident ones that it gives."""

from collections.abc import Sequence

import numpy as np

from onnxfit.config.job import NmsConfig
from onnxfit.core.arrays import Array, Arrays
from onnxfit.objectives.detection import columns
from onnxfit.objectives.detection.nms import CONFIDENT, Detections, Suppression
from onnxfit.objectives.detection.precision import UNMATCHED, Matches, match
from onnxfit.objectives.illustrator import ImageInput
from onnxfit.pictures.annotation import Annotation, Box, BoxKind, Caption, Label, Panel


class BoxIllustrator:
    """It counts as precision and recall do: the confident boxes, at an IoU of 0.5."""

    def __init__(self, image: ImageInput, class_names: list[str], nms: NmsConfig) -> None:
        self.image = image
        self._class_names = class_names
        # An unlikely box suppresses no confident one, so leaving those out only saves time.
        self._suppress = Suppression(nms.model_copy(update={"min_score": max(nms.min_score, CONFIDENT / 2)}))

    def truth(self, batch: Arrays, row: int) -> Annotation:
        truth = columns.without_empty_slots(batch[columns.TRUTH][row])
        boxes = [self._true_box(box, "true") for box in truth]
        return Annotation([Caption("Boxes", [f"{len(boxes):,}"])], [Panel(boxes=boxes)])

    def errors(self, observed: Arrays, batch: Arrays, rows: int) -> Array:
        return np.array([_error(*self._matched(observed, batch, row)) for row in range(rows)])

    def comparison(self, observed: Arrays, batch: Arrays, row: int) -> Annotation:
        truth, found, matches = self._matched(observed, batch, row)
        taken = matches.truth[:, 0]
        true = [self._true_box(box, "found" if index in taken else "missed") for index, box in enumerate(truth)]
        predicted = [
            _found_box(found, index, self._class_names, "false" if taken[index] == UNMATCHED else "found")
            for index in np.flatnonzero(~matches.is_ignored[:, 0]).tolist()
        ]
        missed, false = _labels(true, "missed"), _labels(predicted, "false")
        captions = [Caption("Found", [f"{len(true) - len(missed):,} of {len(true):,}"])]
        captions += [Caption("Missed", missed), Caption("False", false)]
        panels = [Panel("True boxes", boxes=_mistakes_first(true))]
        panels += [Panel("Predicted boxes", boxes=_mistakes_first(predicted))]
        return Annotation(captions, panels, is_wrong=bool(missed or false))

    def _matched(self, observed: Arrays, batch: Arrays, row: int) -> tuple[Array, Detections, Matches]:
        truth, crowds = (columns.without_empty_slots(batch[name][row]) for name in (columns.TRUTH, columns.CROWDS))
        corners, scores = observed[columns.CORNERS][row], observed[columns.SCORES][row]
        found = self._suppress(corners, scores, batch[columns.FRAME][row]).confident()
        return truth, found, match(found, truth, crowds)

    def _true_box(self, box: Array, kind: BoxKind) -> Box:
        index = int(box[4])
        return Box(box[:4].tolist(), Label(index, self._class_names[index]), kind)


def prediction(detections: Sequence[Detections], class_names: list[str], row: int) -> Annotation:
    """Show a row that has no truth."""
    found = detections[row].confident()
    boxes = [_found_box(found, index, class_names, "predicted") for index in range(len(found.scores))]
    return Annotation([Caption("Predicted", _labels(boxes, "predicted"))], [Panel(boxes=boxes)])


def _found_box(found: Detections, index: int, class_names: list[str], kind: BoxKind) -> Box:
    number = int(found.classes[index])
    return Box(found.corners[index].tolist(), Label(number, class_names[number], float(found.scores[index])), kind)


def _error(truth: Array, found: Detections, matches: Matches) -> float:
    """The number of missed and false boxes decides, and then how loosely the others fit."""
    is_right = matches.truth != UNMATCHED
    hits = int(is_right[:, 0].sum())
    false = len(found.scores) - hits - int(matches.is_ignored[:, 0].sum())
    looseness = 1 - is_right.sum() / (hits * is_right.shape[1]) if hits else 0
    return float(len(truth) - hits + false + looseness)


def _labels(boxes: list[Box], kind: BoxKind) -> list[Label]:
    return [box.label for box in boxes if box.kind == kind]


def _mistakes_first(boxes: list[Box]) -> list[Box]:
    """A crowded panel shows only its first boxes."""
    return sorted(boxes, key=lambda box: box.kind == "found")
