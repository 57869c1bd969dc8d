"""Task-aligned assignment (TOOD; Feng and others, 2021): which box each anchor learns, and how strongly.

A box takes the ten anchors inside it with the highest metric, score^0.5 · IoU^6. An anchor that several boxes take
goes to the box of highest IoU among all that contain it. Its target score is its metric, scaled such that the box's
best anchor gets the box's best IoU.
"""

from dataclasses import dataclass

import numpy as np

from onnxfit.compiler.tensor import INT64, Tensor, concat
from onnxfit.model.detector.head import SIDES
from onnxfit.objectives.detection.anchors import Anchors
from onnxfit.objectives.detection.ciou import Corners, complete_iou

_ANCHORS_A_BOX = 10
_EPSILON = 1e-9
_PAIRS_AT_ONCE = 2**21
"""Every box meets every anchor, so crowded images take turns."""


@dataclass(frozen=True)
class Targets:
    corners: Tensor
    """[rows, 4, anchors]"""
    classes: Tensor
    """[rows, 1, anchors]"""
    scores: Tensor
    """[rows, 1, anchors]. It is 0 for the background, whose box and class mean nothing."""


def assign(corners: Tensor, logits: Tensor, truth: Tensor, anchors: Anchors) -> Targets:
    """`truth` is [rows, slots, 5]: each box's corners and class. An empty slot has no area."""
    rows, slots, _ = truth.shape
    step = max(1, _PAIRS_AT_ONCE // (slots * len(anchors.strides)))
    parts = []
    with truth.g.off_tape():
        for start in range(0, rows, step):
            some = (x.narrow(0, start, min(start + step, rows)) for x in (corners, logits, truth))
            parts.append(_assign(anchors, *some))
        return Targets(*(concat(tensors, 0) for tensors in zip(*parts, strict=True)))


def _assign(anchors: Anchors, corners: Tensor, logits: Tensor, truth: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Its tensors are [rows, slots, anchors], or broadcast to that."""
    g = truth.g
    rows, slots, _ = truth.shape
    true_corners, true_classes = truth.split([SIDES, 1], 2)
    boxes = Corners.of(true_corners, 2)
    iou = complete_iou(boxes, Corners.of(corners, 1)).apply("Relu") * _contains(boxes, anchors)
    cube = iou * iou * iou
    metric = _logits_of(logits, true_classes).apply("Sigmoid").apply("Sqrt") * cube * cube

    best, places = g.ops("TopK", [metric, [min(_ANCHORS_A_BOX, metric.shape[2])]], {"axis": 2}, outputs=2)
    taken = g.op("ScatterElements", g.zeros(metric.shape), places, best.is_positive(), axis=2)
    takers = taken.sum([1])
    claims = iou * g.op("Max", taken, (takers - 1).is_positive())
    _, owner = g.ops("TopK", [claims, [1]], {"axis": 1}, outputs=2)  # the training package has no ArgMax for CUDA
    owned = owner.equals(np.arange(slots)[:, None]).cast() * takers.is_positive()

    own_metric = metric * owned
    scale = g.op("ReduceMax", iou * owned, [2]) / (g.op("ReduceMax", own_metric, [2]) + _EPSILON)
    chosen = g.op("GatherElements", truth.swap(1, 2), owner.broadcast_to([rows, SIDES + 1, owner.shape[2]]), axis=2)
    target_corners, target_classes = chosen.split([SIDES, 1], 1)
    return target_corners, target_classes, (own_metric * scale).sum([1])


def _contains(boxes: Corners, anchors: Anchors) -> Tensor:
    xs, ys = map(boxes.left.like, anchors.centres)
    margins = (xs - boxes.left, ys - boxes.top, boxes.right - xs, boxes.bottom - ys)
    return xs.g.op("Min", *margins).is_positive()


def _logits_of(logits: Tensor, true_classes: Tensor) -> Tensor:
    """Return for each box the logits of its own class."""
    rows, classes, anchors = logits.shape
    lines = true_classes.apply("Relu").reshape([rows, -1]).cast(INT64) + np.arange(rows)[:, None] * classes
    return logits.reshape([-1, anchors]).take(lines, 0)
