"""Dropout and random draws, fed by the graph's own generator."""

from onnxfit.compiler.builder import Unsupported
from onnxfit.compiler.lowerings.registry import lowers
from onnxfit.compiler.noise import Noise
from onnxfit.compiler.tensor import Mismatch, Tensor
from onnxfit.compiler.versions import ModelNode
from onnxfit.core.arrays import Shape


def _noise(n: ModelNode) -> Noise:
    if n.noise is None:
        raise Unsupported("it draws random numbers at inference")
    return n.noise


@lowers("Dropout")
def dropout(n: ModelNode) -> list[Tensor]:
    """It is active whatever `training_mode` says, since the model for inference holds no Dropout."""
    ratio = n[1].reshape([]) if n.optional(1) else n.x.like(0.5)
    drops_nothing = ratio.value is not None and ratio.value == 0
    if drops_nothing and n.outputs == 1:
        return [n.x]
    kept = _noise(n).uniform(_shape(n)) > ratio
    if drops_nothing:
        return [n.x, kept]
    return [n.x * (kept.cast() / n.g.op("Max", 1 - ratio, ratio.like(1e-12))), kept]


def _shape(n: ModelNode) -> Shape:
    shape = tuple(n.attrs["shape"]) if "shape" in n.attrs else n.x.shape
    if min(shape, default=1) < 1:
        raise Mismatch(f"it cannot draw a tensor of shape {list(shape)}")
    return shape


@lowers("RandomUniform", "RandomUniformLike")
def random_uniform(n: ModelNode) -> Tensor:
    low = float(n.attrs["low"])
    high = float(n.attrs["high"])
    return _noise(n).uniform(_shape(n)) * (high - low) + low


@lowers("RandomNormal", "RandomNormalLike")
def random_normal(n: ModelNode) -> Tensor:
    return _noise(n).normal(_shape(n)) * float(n.attrs["scale"]) + float(n.attrs["mean"])


@lowers("Bernoulli")
def bernoulli(n: ModelNode) -> Tensor:
    return (_noise(n).uniform(_shape(n)) < n.x).cast(n.attrs.get("dtype", n.x.dtype))
