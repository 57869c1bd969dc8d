"""Warns of training boxes that cannot teach what the user expects."""

import numpy as np

from onnxfit.core.arrays import Array
from onnxfit.core.errors import Notice, listing
from onnxfit.objectives.detection.anchors import Level
from onnxfit.objectives.detection.examples import SceneExamples
from onnxfit.objectives.objective import Split

_NOTICEABLE_SHARE = 0.02


def box_notices(split: Split, class_names: list[str], levels: list[Level]) -> list[Notice]:
    corners, classes = _boxes_of(split.training)
    notices = []
    counts = np.bincount(classes, minlength=len(class_names))
    if unseen := [name for name, count in zip(class_names, counts, strict=True) if not count]:
        detail = f"No training image has a box of {listing(unseen)}, so the model learns never to report those."
        notices.append(Notice("classes_without_boxes", detail))

    reached = np.any([_holds_a_centre(corners, level.stride) for level in levels], axis=0)
    if (lost := int((~reached).sum())) > _NOTICEABLE_SHARE * len(reached):
        stride = min(level.stride for level in levels)
        detail = (
            f"{lost:,} of {len(reached):,} boxes are too small to learn: at the model's size they fall between its "
            f"anchors, which are {stride} pixels apart. Use a larger `data.size`, or cut the images into tiles."
        )
        notices.append(Notice("boxes_too_small", detail))
    if split.validation and not len(_boxes_of(split.validation)[1]):
        notices.append(Notice("no_validation_boxes", "No validation image has a box, so there is no mAP."))
    return notices


def _boxes_of(examples: object) -> tuple[Array, Array]:
    assert isinstance(examples, SceneExamples)
    boxes = examples.scenes.boxes
    is_own = np.isin(np.repeat(np.arange(len(boxes.counts)), boxes.counts), examples.rows)
    return boxes.corners[is_own], boxes.classes[is_own]


def _holds_a_centre(corners: Array, stride: int) -> Array:
    first_inside = (np.floor(corners[:, :2] / stride - 0.5) + 1.5) * stride
    return np.asarray((first_inside < corners[:, 2:]).all(axis=1))
