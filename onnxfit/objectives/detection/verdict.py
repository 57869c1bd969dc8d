"""Warns of a trained detector that reports next to nothing. Its loss has usually fallen, so no other verdict does."""

from onnxfit.core.errors import Notice
from onnxfit.objectives.detection.meter import MAP50, METRICS
from onnxfit.objectives.detection.nms import CONFIDENT
from onnxfit.objectives.metrics import Evaluation
from onnxfit.objectives.scores import RECALL

_LEAST_RECALL = 0.1


def finds_little(result: Evaluation, steps: int) -> list[Notice]:
    figures = result.headline(METRICS)
    if figures.get(RECALL.name, 1) >= _LEAST_RECALL:
        return []
    detail = (
        f"The detector finds next to nothing: at the usual least score of {CONFIDENT}, its recall is "
        f"{RECALL.show(figures[RECALL.name])}, and its mAP50 is {MAP50.show(figures[MAP50.name])}. It had {steps:,} "
        "steps, and new classes need some hundreds. Raise `epochs`, and check that the boxes lie on their objects."
    )
    return [Notice("finds_little", detail, about="result")]
