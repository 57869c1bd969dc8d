"""Average precision as COCO defines it, for boxes of all sizes."""

from dataclasses import dataclass

import numpy as np

from onnxfit.core.arrays import Array
from onnxfit.objectives.detection.nms import Detections

THRESHOLDS = np.linspace(0.5, 0.95, 10)
"""The IoU that a box needs to be right."""
_RECALLS = np.linspace(0, 1, 101)
UNMATCHED = -1


@dataclass(frozen=True)
class Matches:
    """Each is [detections, thresholds]."""

    truth: Array
    """The true box that a detection has found, or `UNMATCHED`."""
    is_ignored: Array
    """It has found none, but lies in a crowd."""


def match(found: Detections, truth: Array, crowds: Array) -> Matches:
    """Let each detection, the best first, take the closest free box of its class. Rows are corners and a class."""
    closeness = _overlaps(found, truth, of_union=True)
    matched = np.full((len(found.scores), len(THRESHOLDS)), UNMATCHED)
    is_free = np.ones((len(THRESHOLDS), len(truth)), bool)
    for index in np.flatnonzero(closeness.max(axis=1, initial=0) >= THRESHOLDS[0]):
        offers = closeness[index] * is_free
        closest = offers.argmax(axis=1)
        (levels,) = np.nonzero(offers.max(axis=1) >= THRESHOLDS)
        matched[index, levels] = closest[levels]
        is_free[levels, closest[levels]] = False
    in_crowd = _overlaps(found, crowds, of_union=False).max(axis=1, initial=0)[:, None] >= THRESHOLDS
    return Matches(matched, in_crowd & (matched == UNMATCHED))


def _overlaps(found: Detections, others: Array, of_union: bool) -> Array:
    """Return the common area over that of the union, or else over the detection's own. Other classes have none."""
    own = found.corners.astype(np.float64)[:, None]
    corners, classes = others[:, :4].astype(np.float64), others[:, 4]
    sides = np.minimum(own[..., 2:], corners[:, 2:]) - np.maximum(own[..., :2], corners[:, :2])
    common = sides.clip(0).prod(axis=-1)
    whole = _areas(own) + _areas(corners) - common if of_union else _areas(own)
    return np.asarray(common / np.maximum(whole, 1e-30) * (found.classes[:, None] == classes))


def _areas(corners: Array) -> Array:
    return np.asarray((corners[..., 2:] - corners[..., :2]).prod(axis=-1))


def average_precisions(scores: Array, is_right: Array, is_ignored: Array, true_boxes: int) -> Array:
    """Return one class's figure at each threshold: the mean, over 101 recalls, of the best precision from there on."""
    order = np.argsort(-scores, kind="stable")
    figures = []
    for right, ignored in zip(is_right[order].T, is_ignored[order].T, strict=True):
        hits = np.cumsum(right[~ignored])
        precision = np.append(hits / np.arange(1, len(hits) + 1), 0)
        envelope = np.maximum.accumulate(precision[::-1])[::-1]
        figures.append(envelope[np.searchsorted(hits / true_boxes, _RECALLS)].mean())
    return np.array(figures)
