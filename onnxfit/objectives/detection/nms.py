"""Chooses an image's boxes among its anchors, by non-maximum suppression within each class."""

from dataclasses import dataclass

import numpy as np
import onnx

from onnxfit.config.job import NmsConfig
from onnxfit.core.arrays import Array
from onnxfit.runtime.sessions import Device, open_session, run_session

CONFIDENT = 0.25
"""The score from which a box is shown and counted, as is usual."""

_GRAPH = """<ir_version: 10, opset_import: ["": 18]>
    nms (float[1, n, 4] corners, float[1, c, n] scores, int64[1] most, float[1] iou, float[1] least)
    => (int64[k, 3] kept) { kept = NonMaxSuppression(corners, scores, most, iou, least) }"""
_MOST_CANDIDATES = 30_000
"""An untrained model fires everywhere. Only its best scores are looked at."""


@dataclass(frozen=True)
class Detections:
    """Those of one image, the best first."""

    corners: Array
    classes: Array
    scores: Array

    def only(self, kept: Array) -> "Detections":
        return Detections(self.corners[kept], self.classes[kept], self.scores[kept])

    def confident(self) -> "Detections":
        return self.only(self.scores >= CONFIDENT)


class Suppression:
    def __init__(self, config: NmsConfig) -> None:
        self._config = config
        self._session = open_session(onnx.parser.parse_model(_GRAPH), Device(threads=1))

    def __call__(self, corners: Array, scores: Array, frame: Array) -> Detections:
        """Take [4, anchors] and [classes, anchors]. The boxes are cut to the picture's `frame` afterwards."""
        config = self._config
        scores = np.where(np.isfinite(corners).all(axis=0), np.nan_to_num(scores), np.float32(0))
        least = config.min_score
        if np.count_nonzero(scores > least) > _MOST_CANDIDATES:
            least = np.nextafter(np.partition(scores.ravel(), -_MOST_CANDIDATES)[-_MOST_CANDIDATES], 0)
        feeds = {
            "corners": np.ascontiguousarray(corners.T[None]),
            "scores": scores[None],
            "most": np.array([config.max_boxes]),
            "iou": np.array([config.iou], np.float32),
            "least": np.array([least], np.float32),
        }
        _, classes, anchors = run_session(self._session, feeds)["kept"].T
        inside = corners.T[anchors].clip(np.tile(frame[:2], 2), np.tile(frame[2:], 2))
        found = Detections(inside, classes, scores[classes, anchors])
        found = found.only((inside[:, 2:] > inside[:, :2]).all(axis=1))  # any other lies in the grey border
        return found.only(np.argsort(-found.scores, kind="stable")[: config.max_boxes])
