"""A lowering restates an operator in a few canonical ones, so that their gradient rules serve all of its forms."""

from onnxfit.trace.lowerings import (  # noqa: F401  (importing registers them)
    arithmetic,
    conv,
    indexing,
    normalization,
    pooling,
    random,
    recurrent,
    resampling,
    shapes,
)
from onnxfit.trace.lowerings.registry import LOWERINGS, Lowering

__all__ = ["LOWERINGS", "Lowering"]
