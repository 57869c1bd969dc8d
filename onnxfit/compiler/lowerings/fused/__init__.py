"""The operators that ONNX Runtime's optimisers fuse, restated in the standard ones that they stand for.

The model keeps its fused nodes, so the trained weights go back into them. Their weight slots are in `model/slots.py`.
These operators grow with each release, so a lowering names the forms that it covers, and any other passes no gradient.
"""

from onnxfit.compiler.lowerings.fused import (  # noqa: F401  (importing registers them)
    attention,
    gelu,
    layers,
    normalization,
    rotary,
)
