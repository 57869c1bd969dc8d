"""Convolutions and products, with the activation, the scaling or the transposes around them."""

from onnxfit.compiler.lowerings.fused.forms import Covers, picked, plus, unfused
from onnxfit.compiler.lowerings.registry import KeepAsIs, lowers_custom
from onnxfit.compiler.tensor import Mismatch, Tensor
from onnxfit.compiler.versions import ModelNode
from onnxfit.model.fused_conv import CONV_ACTIVATIONS
from onnxfit.model.slots import CONTRIB

_CONV = "auto_pad dilations group kernel_shape pads strides"
_GEMM = "alpha beta transA transB"
_GEMM_ACTIVATIONS = "Elu HardSigmoid LeakyRelu Relu Selu Sigmoid Softplus Softsign Tanh ThresholdedRelu".split()

_FUSED_CONV = Covers(inputs=4, attributes=f"{_CONV} activation_params", only={"activation": CONV_ACTIVATIONS})
_FUSED_GEMM = Covers(
    inputs=3,
    attributes=f"{_GEMM} activation_alpha activation_beta activation_gamma",
    only={"activation": _GEMM_ACTIVATIONS},
)
_FUSED_MATMUL = Covers(inputs=2, attributes="alpha transA transB transBatchA transBatchB")


@lowers_custom(CONTRIB, "FusedConv", limit=_FUSED_CONV)
def fused_conv(n: ModelNode) -> Tensor | list[Tensor]:
    """activation(conv(X, W) + B + Z)"""
    _check_ranks(n)
    (y,) = unfused(n, "Conv", n.x, n[1], n.optional(2), **picked(n, _CONV))
    y = plus(y, n.optional(3))
    if "activation" not in n.attrs:
        return y
    activation = n.attrs["activation"]
    names = CONV_ACTIVATIONS[activation]
    values = n.attrs.get("activation_params", []) if names else []
    if len(values) != len(names):
        raise Mismatch(f"{activation} takes {len(names)} `activation_params`, and gets {len(values)}")
    if activation == "Clip":
        return unfused(n, "Clip", y, *map(y.like, values))
    return unfused(n, activation, y, **dict(zip(names, values, strict=True)))


@lowers_custom(CONTRIB, "NhwcConv", limit=Covers(inputs=3, attributes=_CONV))
def nhwc_conv(n: ModelNode) -> Tensor:
    """The weight has its channels last too."""
    _check_ranks(n)
    x, weight = (tensor.transpose([0, tensor.rank - 1, *range(1, tensor.rank - 1)]) for tensor in (n.x, n[1]))
    (y,) = unfused(n, "Conv", x, weight, n.optional(2), **picked(n, _CONV))
    return y.transpose([0, *range(2, y.rank), 1])


def _check_ranks(n: ModelNode) -> None:
    n[1].require_rank(max(n[1].rank, 3))
    n.x.require_rank(n[1].rank)


@lowers_custom(CONTRIB, "FusedGemm", limit=_FUSED_GEMM)
def fused_gemm(n: ModelNode) -> Tensor | list[Tensor]:
    (y,) = unfused(n, "Gemm", *n.inputs, **picked(n, _GEMM))
    if "activation" not in n.attrs:
        return y
    settings = picked(n, "activation_alpha activation_beta activation_gamma")
    attrs = {name.removeprefix("activation_"): value for name, value in settings.items()}
    return unfused(n, n.attrs["activation"], y, **attrs)


@lowers_custom(CONTRIB, "FusedMatMul", "TransposeMatMul", limit=_FUSED_MATMUL)
def fused_matmul(n: ModelNode) -> Tensor:
    if n.attrs.get("transA") and n.x.rank > 1 and n[1].rank == 1:
        raise KeepAsIs("ONNX Runtime does not apply its `transA` in a product with a vector")
    return (_factor(n, n.x, "A") @ _factor(n, n[1], "B")) * float(n.attrs.get("alpha", 1))


def _factor(n: ModelNode, x: Tensor, side: str) -> Tensor:
    """`transBatch` moves the first axis behind the batch axes. Then `trans` swaps the last two."""
    if x.rank < 2:
        return x
    if n.attrs.get(f"transBatch{side}"):
        x = x.transpose([*range(1, x.rank - 1), 0, x.rank - 1])
    return x.swap(-1, -2) if n.attrs.get(f"trans{side}") else x


@lowers_custom(CONTRIB, "BiasAdd", limit=Covers(inputs=3))
def bias_add(n: ModelNode) -> Tensor:
    return n.x + n[1] + n[2]
