"""A head's raw outputs, anchor by anchor, and the boxes that they stand for.

An anchor is the centre of one cell of one level. Tensors have their anchors last.
"""

from dataclasses import dataclass

import numpy as np

from onnxfit.compiler.forward import Tensors
from onnxfit.compiler.tensor import Tensor, concat
from onnxfit.core.arrays import Array
from onnxfit.core.decided import Decided
from onnxfit.model.detector.head import SIDES


class Level(Decided):
    bins: str
    """The model's value with the logits of each side's distance."""
    classes: str
    """The value with the classes' logits."""
    grid: tuple[int, int]
    stride: int


@dataclass(frozen=True)
class Anchors:
    centres: Array
    """[2, anchors]: x and y, in pixels."""
    strides: Array

    @classmethod
    def of(cls, levels: list[Level]) -> "Anchors":
        centres = []
        strides = []
        for level in levels:
            ys, xs = np.indices(level.grid).reshape(2, -1)
            centres.append((np.stack([xs, ys]) + 0.5) * level.stride)
            strides.append(np.full(len(xs), level.stride))
        return cls(np.concatenate(centres, axis=1, dtype=np.float32), np.concatenate(strides, dtype=np.float32))

    def corners(self, distances: Tensor) -> Tensor:
        """From the distances to the left, top, right and bottom, in strides."""
        return distances * self._steps + self._origins

    def distances(self, corners: Tensor) -> Tensor:
        return (corners - self._origins) / self._steps

    @property
    def _origins(self) -> Array:
        return np.tile(self.centres, (2, 1))

    @property
    def _steps(self) -> Array:
        return np.outer([-1, -1, 1, 1], self.strides)


@dataclass(frozen=True)
class Predictions:
    log_bins: Tensor
    """[rows, 4, bins, anchors]: the logarithm of the chance of each distance."""
    corners: Tensor
    """[rows, 4, anchors]"""
    logits: Tensor
    """[rows, classes, anchors]"""

    @classmethod
    def of(cls, outputs: Tensors, levels: list[Level]) -> "Predictions":
        logits = _joined([outputs[level.classes] for level in levels])
        rows, _, anchors = logits.shape
        bin_logits = _joined([outputs[level.bins] for level in levels]).reshape([rows, SIDES, -1, anchors])
        log_bins = bin_logits.apply("LogSoftmax", axis=2)
        distances = (log_bins.apply("Exp") * bin_positions(log_bins)).sum([2]).reshape([rows, SIDES, anchors])
        return cls(log_bins, Anchors.of(levels).corners(distances), logits)

    @property
    def scores(self) -> Tensor:
        return self.logits.apply("Sigmoid")


def bin_positions(log_bins: Tensor) -> Tensor:
    return log_bins.like(np.arange(log_bins.shape[2])[:, None])


def _joined(levels: list[Tensor]) -> Tensor:
    return concat([level.reshape([*level.shape[:2], -1]) for level in levels], axis=2)
