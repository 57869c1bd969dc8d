"""Every adapter that a plan may name."""

from typing import Annotated

from pydantic import SerializeAsAny

from onnxfit.adapters.adapter import Adapter
from onnxfit.adapters.class_layers import NewClassLayers
from onnxfit.adapters.class_table import NewClassTable
from onnxfit.adapters.float_head import FloatHead
from onnxfit.adapters.float_weights import FloatWeights
from onnxfit.adapters.head import NewHead
from onnxfit.adapters.linear import SpelledOutLinear
from onnxfit.adapters.lora.adapter import Lora
from onnxfit.adapters.restored_batchnorm import RestoredBatchNorm
from onnxfit.adapters.scores import ExposedScores
from onnxfit.adapters.standardization import Standardization
from onnxfit.adapters.text_head import TextHead
from onnxfit.adapters.tied_weights import TiedWeights
from onnxfit.core.decided import by_kind

ADAPTERS: list[type[Adapter]] = [
    ExposedScores,
    FloatHead,
    FloatWeights,
    Lora,
    NewClassLayers,
    NewClassTable,
    NewHead,
    RestoredBatchNorm,
    SpelledOutLinear,
    Standardization,
    TextHead,
    TiedWeights,
]

AnyAdapter = Annotated[SerializeAsAny[Adapter], by_kind(ADAPTERS)]
