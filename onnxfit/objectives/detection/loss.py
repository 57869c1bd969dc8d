"""The loss of YOLOv8: (7.5 · Σ t·(1 − CIoU) + 0.5 · Σ BCE + 1.5 · Σ t·DFL) / max(Σ t, 1).

t is an anchor's target score. DFL is the distribution focal loss (Li and others, 2020).
"""

import numpy as np

from onnxfit.compiler.tensor import Tensor
from onnxfit.objectives.detection.anchors import Anchors, Predictions, bin_positions
from onnxfit.objectives.detection.assignment import Targets, assign
from onnxfit.objectives.detection.ciou import Corners, complete_iou

LEAST_WEIGHT = 1.0
_BOX_GAIN = 7.5
_CLASS_GAIN = 0.5
_DISTRIBUTION_GAIN = 1.5
_BELOW_LAST_BIN = 0.01


def row_losses(predicted: Predictions, truth: Tensor, anchors: Anchors) -> tuple[Tensor, Tensor]:
    """Return each row's sum of losses, and its sum of target scores."""
    targets = assign(predicted.corners, predicted.logits, truth, anchors)
    misfit = 1 - complete_iou(Corners.of(predicted.corners, 1), Corners.of(targets.corners, 1))
    of_boxes = misfit * _BOX_GAIN + _distribution_focal(predicted.log_bins, targets, anchors) * _DISTRIBUTION_GAIN
    losses = of_boxes * targets.scores + _binary_cross_entropy(predicted.logits, targets) * _CLASS_GAIN
    return losses.sum([2]).reshape([-1]), targets.scores.sum([2]).reshape([-1])


def _binary_cross_entropy(logits: Tensor, targets: Targets) -> Tensor:
    """Return each anchor's sum over the classes."""
    chances = targets.classes.equals(np.arange(logits.shape[1])[:, None]).cast() * targets.scores
    return (logits.apply("Softplus") - logits * chances).sum([1])


def _distribution_focal(log_bins: Tensor, targets: Targets, anchors: Anchors) -> Tensor:
    """Return each anchor's mean over the sides. The two bins around a true distance share it."""
    distances = anchors.distances(targets.corners).unsqueeze(2)
    farthest = distances.like(log_bins.shape[2] - 1 - _BELOW_LAST_BIN)
    distances = distances.g.op("Min", distances.apply("Relu"), farthest)
    shares = (1 - (distances - bin_positions(log_bins)).apply("Abs")).apply("Relu")
    return -(log_bins * shares).sum([2]).mean([1]).reshape(targets.scores.shape)
