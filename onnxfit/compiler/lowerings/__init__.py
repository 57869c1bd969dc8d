"""A lowering restates an operator in a few canonical ones, so that their gradient rules serve all of its forms."""

from onnxfit.compiler.lowerings import (  # noqa: F401  (importing registers them)
    arithmetic,
    conv,
    fourier,
    indexing,
    normalization,
    pooling,
    random,
    recurrent,
    resize,
    sampling,
    shapes,
)
from onnxfit.compiler.lowerings.registry import LOWERINGS, KeepAsIs, Lowering

__all__ = ["LOWERINGS", "KeepAsIs", "Lowering"]
