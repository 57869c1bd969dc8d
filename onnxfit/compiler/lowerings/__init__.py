"""A lowering restates an operator in a few canonical ones, so that their gradient rules serve all of its forms.

It takes the model's node `n`, whose inputs are `n[0]`, `n[1]` and so on, and returns the outputs. It may assume what
ONNX's shape inference checks, and raises `Mismatch` for anything else that a model could get wrong.
"""

from onnxfit.compiler.lowerings import (  # noqa: F401  (importing registers them)
    arithmetic,
    conv,
    fourier,
    fused,
    indexing,
    ml,
    normalization,
    packed,
    pooling,
    quantisation,
    random,
    recurrent,
    resize,
    sampling,
    shapes,
)
from onnxfit.compiler.lowerings.registry import CUSTOM_LOWERINGS, LOWERINGS, KeepAsIs, Lowering, why_not_lowered

__all__ = ["CUSTOM_LOWERINGS", "LOWERINGS", "KeepAsIs", "Lowering", "why_not_lowered"]
