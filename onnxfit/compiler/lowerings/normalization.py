"""Normalisations. Those that centre share one stable forward pass and one fused gradient:

x̂ = (x − μ)/σ      y = γ·x̂ + β      dx = γ/σ · (dy − mean(dy) − x̂·mean(dy·x̂))
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from onnxfit.compiler.lowerings.arithmetic import reduce
from onnxfit.compiler.lowerings.axis_map import map_axis
from onnxfit.compiler.lowerings.registry import lowers
from onnxfit.compiler.tape import Call, TapeEntry
from onnxfit.compiler.tensor import Mismatch, Tensor
from onnxfit.compiler.versions import ModelNode

BATCH_STANDARDIZE = "BatchStandardize"
"""The operator under which a kernel takes over `batch_standardize`. It gives y, the mean and the variance."""


@dataclass(frozen=True)
class Moments:
    """The mean and the population variance, from two passes.

    A float32 sum of large values misses their mean by more than a small spread can bear. So `centered` is x less
    that first estimate, and `residue` is what its mean still is.
    """

    estimate: Tensor
    centered: Tensor
    residue: Tensor
    variance: Tensor

    @classmethod
    def of(cls, x: Tensor, axes: list[int]) -> "Moments":
        with x.g.off_tape():
            estimate = x.mean(axes)
            centered = x - estimate
            residue = centered.mean(axes)
            variance = ((centered * centered).mean(axes) - residue * residue).apply("Relu")
        return cls(estimate, centered, residue, variance)

    @property
    def mean(self) -> Tensor:
        return self.estimate + self.residue


def standardize(
    x: Tensor, axes: Iterable[int], epsilon: float, scale: Tensor | None = None, bias: Tensor | None = None
) -> tuple[Tensor, Moments]:
    """Normalise x along the axes. `scale` and `bias` must be constant along them."""
    g = x.g
    axes = list(axes)
    moments = Moments.of(x, axes)
    centered = moments.centered
    residue = moments.residue
    with g.off_tape():
        inverse = 1 / (moments.variance + epsilon).apply("Sqrt")
        gain = inverse * scale if scale else inverse
        y = centered * gain + (bias - residue * gain if bias else -residue * gain)

    def gradient(s: TapeEntry, dy: Tensor) -> list[Tensor]:
        d_bias = dy.sum(axes)
        d_scale = ((dy * centered).sum(axes) - d_bias * residue) * inverse
        slope = -gain * inverse * d_scale / x.count(axes)
        dx = dy * gain + centered * slope - (gain * d_bias / x.count(axes) + residue * slope)
        return [dx, d_scale, d_bias]

    g.record("Standardize", [x, scale, bias], [y], {"axes": axes, "epsilon": epsilon}, gradient)
    return y, moments


@dataclass(frozen=True)
class BatchMoments:
    """The mean and the population variance of each channel, as [1, C, 1]."""

    mean: Tensor
    variance: Tensor


def batch_standardize(x: Tensor, epsilon: float, scale: Tensor, bias: Tensor) -> tuple[Tensor, BatchMoments]:
    """Normalise x, which is [N, C, rest], by the batch's statistics. `scale` and `bias` are [1, C, 1]."""
    if rewritten := x.g.rewrite(Call(x.g, BATCH_STANDARDIZE, [x, scale, bias], {"epsilon": epsilon})):
        y, mean, variance = rewritten
        return y, BatchMoments(mean, variance)
    y, moments = standardize(x, [0, 2], epsilon, scale, bias)
    return y, BatchMoments(moments.mean, moments.variance)


def per_channel(n: ModelNode) -> tuple[Tensor, list[Tensor]]:
    """Return a BatchNormalization's input as [N, C, rest], and its four other tensors as [1, C, 1].

    With `spatial=0` and parameters shaped like a row, every element of a row is a channel.
    """
    channels = n[1].size
    if n.x.rank > 1 and channels not in (n.x.shape[1], n.x.count(range(1, n.x.rank))):
        raise Mismatch(f"it has {channels} channels, and its input has shape {list(n.x.shape)}")
    return n.x.reshape([n.x.shape[0], channels, -1]), [tensor.reshape([1, channels, 1]) for tensor in n.given[1:]]


@lowers("BatchNormalization")
def batch_normalization(n: ModelNode) -> Tensor:
    """The inference form. Training with the batch's statistics overrides it node by node."""
    x, (scale, bias, mean, variance) = per_channel(n)
    centered = x - mean
    gain = scale / (variance + float(n.attrs["epsilon"])).apply("Sqrt")
    return (centered * gain + bias).reshape(n.x.shape)


@lowers("InstanceNormalization")
def instance_normalization(n: ModelNode) -> Tensor:
    x = n.x.reshape([*n.x.shape[:2], -1])
    y, _ = standardize(x, [2], n.attrs["epsilon"], n[1].along(1, 3), n[2].along(1, 3))
    return y.reshape(n.x.shape)


@lowers("GroupNormalization")
def group_normalization(n: ModelNode) -> Tensor:
    """Scale and bias are per group in opset 18, and per channel from 21."""
    rows = n.x.shape[0]
    y, _ = standardize(n.x.reshape([rows, n.attrs["num_groups"], -1]), [2], n.attrs["epsilon"])
    return (y.reshape([rows, n[1].size, -1]) * n[1].along(1, 3) + n[2].along(1, 3)).reshape(n.x.shape)


@lowers("LayerNormalization")
def layer_normalization(n: ModelNode) -> list[Tensor]:
    axes = list(range(n.x.axis(n.attrs["axis"]), n.x.rank))
    epsilon = n.attrs["epsilon"]
    y, _ = standardize(n.x, axes, epsilon)
    y *= n[1]
    if bias := n.optional(2):
        y += bias
    if n.outputs == 1:
        return [y]
    mean = n.x.mean(axes)
    variance = ((n.x - mean) * (n.x - mean)).mean(axes)
    return [y, mean, 1 / (variance + epsilon).apply("Sqrt")]


@lowers("LpNormalization")
def lp_normalization(n: ModelNode) -> Tensor:
    if n.attrs["p"] not in (1, 2):
        raise Mismatch(f"p must be 1 or 2, not {n.attrs['p']}")
    norm = reduce(f"L{n.attrs['p']}", n.x, n.x.axes([n.attrs["axis"]]))
    return n.x / norm.equals(0).where(1, norm)


@lowers("LRN")
def local_response_normalization(n: ModelNode) -> Tensor:
    size = n.attrs["size"]
    if size < 1:
        raise Mismatch(f"its size cannot be {size}")
    neighbours = np.arange(n.x.shape[n.x.axis(1)])[:, None] + np.arange(size) - (size - 1) // 2
    energy = map_axis(n.x * n.x, 1, neighbours, np.full(neighbours.shape, n.attrs["alpha"] / size))
    return n.x * (energy + float(n.attrs["bias"])) ** -float(n.attrs["beta"])
