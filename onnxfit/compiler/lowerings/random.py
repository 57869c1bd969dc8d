"""Dropout and random draws, fed by the graph's own generator."""

from onnxfit.compiler.builder import Unsupported
from onnxfit.compiler.lowerings.registry import lowers
from onnxfit.compiler.noise import Noise
from onnxfit.compiler.tensor import Tensor
from onnxfit.compiler.versions import ModelNode


def _noise(n: ModelNode) -> Noise:
    if n.noise is None:
        raise Unsupported("it draws random numbers at inference")
    return n.noise


@lowers("Dropout")
def dropout(n: ModelNode) -> list[Tensor]:
    """Active whatever `training_mode` says: the model for inference holds no Dropout."""
    ratio = n[1].reshape([]) if n.optional(1) else n.x.like(0.5)
    if ratio.value is not None and ratio.value == 0 and n.outputs == 1:
        return [n.x]
    kept = _noise(n).uniform(n.x.shape) > ratio
    return [n.x * (kept.cast() / n.g.op("Max", 1 - ratio, ratio.like(1e-12))), kept]


@lowers("RandomUniform", "RandomUniformLike")
def random_uniform(n: ModelNode) -> Tensor:
    low, high = float(n.attrs["low"]), float(n.attrs["high"])
    return _noise(n).uniform(tuple(n.attrs["shape"]) if "shape" in n.attrs else n.x.shape) * (high - low) + low


@lowers("RandomNormal", "RandomNormalLike")
def random_normal(n: ModelNode) -> Tensor:
    mean, scale = float(n.attrs["mean"]), float(n.attrs["scale"])
    return _noise(n).normal(tuple(n.attrs["shape"]) if "shape" in n.attrs else n.x.shape) * scale + mean


@lowers("Bernoulli")
def bernoulli(n: ModelNode) -> Tensor:
    return (_noise(n).uniform(n.x.shape) < n.x).cast(n.attrs.get("dtype", n.x.dtype))
