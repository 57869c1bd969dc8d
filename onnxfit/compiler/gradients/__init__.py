"""One rule for each canonical operator.

A rule takes the tape entry `s` and the gradient `dy` of each float output, and returns those of the inputs, in order.
`s.x` is the first input, `s[i]` any other, and `s.y` the output. A result may still have the output's broadcast shape.
Gradients that nobody needs cost nothing: their nodes are never written out.
"""

from onnxfit.compiler.gradients import (  # noqa: F401  (importing registers them)
    conv,
    elementwise,
    indexing,
    products,
    reductions,
    shapes,
)
from onnxfit.compiler.gradients.registry import RULES, ZERO_GRADIENT

__all__ = ["RULES", "ZERO_GRADIENT"]
