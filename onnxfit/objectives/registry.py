"""Every objective. The first that suits a request decides it."""

from typing import Annotated

from pydantic import SerializeAsAny

from onnxfit.core.decided import by_kind
from onnxfit.objectives.detection.objective import Detection
from onnxfit.objectives.objective import Decision, Objective
from onnxfit.objectives.own_label import OwnLabel
from onnxfit.objectives.request import Request
from onnxfit.objectives.supervised.objective import Supervised
from onnxfit.objectives.text.classification import TextClassification
from onnxfit.objectives.text.embedding import Contrastive, CosineSimilarity
from onnxfit.objectives.text.next_token import NextToken
from onnxfit.objectives.text.tagging import WordTagging
from onnxfit.objectives.text.unlabelled import UnlabelledText
from onnxfit.objectives.unlabelled import Unlabelled

OBJECTIVES: list[type[Objective]] = [
    Detection,
    UnlabelledText,
    TextClassification,
    WordTagging,
    NextToken,
    CosineSimilarity,
    Contrastive,
    Unlabelled,
    OwnLabel,
    Supervised,
]

AnyObjective = Annotated[SerializeAsAny[Objective], by_kind(OBJECTIVES)]


def decide(request: Request) -> Decision:
    return next(objective for objective in OBJECTIVES if objective.suits(request)).decide(request)
