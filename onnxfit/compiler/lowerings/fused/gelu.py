"""The forms of GELU, x·Φ(x), most with the bias of the layer in front."""

import math

from onnxfit.compiler.lowerings.fused.forms import Covers, plus
from onnxfit.compiler.lowerings.registry import lowers_custom
from onnxfit.compiler.tensor import Tensor
from onnxfit.compiler.versions import ModelNode
from onnxfit.model.slots import CONTRIB


def _exact(x: Tensor) -> Tensor:
    return x * ((x * math.sqrt(0.5)).apply("Erf") * 0.5 + 0.5)


def _by_tanh(x: Tensor) -> Tensor:
    slope = math.sqrt(2 / math.pi)
    return x * ((x * (x * x * (0.044715 * slope) + slope)).apply("Tanh") * 0.5 + 0.5)


@lowers_custom(CONTRIB, "Gelu", "BiasGelu", limit=Covers(inputs=2))
def gelu(n: ModelNode) -> Tensor:
    return _exact(plus(n.x, n.optional(1)))


@lowers_custom(CONTRIB, "FastGelu", limit=Covers(inputs=2))
def fast_gelu(n: ModelNode) -> Tensor:
    return _by_tanh(plus(n.x, n.optional(1)))


@lowers_custom(CONTRIB, "GemmFastGelu", limit=Covers(inputs=3))
def gemm_fast_gelu(n: ModelNode) -> Tensor:
    return _by_tanh(plus(n.x @ n[1], n.optional(2)))


@lowers_custom(CONTRIB, "QuickGelu", limit=Covers(inputs=1, attributes="alpha"))
def quick_gelu(n: ModelNode) -> Tensor:
    """With alpha = 1, it is SiLU."""
    return n.x * (n.x * float(n.attrs.get("alpha", 1.702))).apply("Sigmoid")


@lowers_custom(CONTRIB, "BiasSplitGelu", limit=Covers(inputs=2))
def bias_split_gelu(n: ModelNode) -> Tensor:
    n.x.require_rank(3)
    value, gate = (n.x + n[1]).split([n.x.shape[-1] // 2] * 2, axis=-1)
    return value * _exact(gate)
