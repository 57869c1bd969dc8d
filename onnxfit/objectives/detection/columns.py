"""A detector's batch, and what is observed on it."""

import numpy as np

from onnxfit.core.arrays import Array

TRUTH = "onnxfit/boxes"
"""[rows, slots, 5]: each box's corners and class."""
CROWDS = "onnxfit/crowds"
"""As `TRUTH`."""
FRAME = "onnxfit/frame"
"""[rows, 4]: the corners of the picture inside its border."""

CORNERS = "corners"
"""[rows, 4, anchors]"""
SCORES = "scores"
"""[rows, classes, anchors]"""
LOSSES = "losses"
WEIGHTS = "weights"

_EMPTY_SLOT = np.array([0, 0, 0, 0, -1], np.float32)


def in_slots(corners: Array, classes: Array, slots: int) -> Array:
    filled = np.tile(_EMPTY_SLOT, (slots, 1))
    filled[: len(classes)] = np.column_stack([corners, classes])
    return filled


def without_empty_slots(boxes: Array) -> Array:
    return np.asarray(boxes[boxes[:, 4] >= 0])
