"""cuDNN's convolution gradients and training BatchNormalization, which only onnxruntime-training's GPU package has.

Each function returns None where its kernel does not apply, and the caller then builds the plain form.
"""

from typing import Any, NamedTuple

import numpy as np
from onnx import helper

from onnxfit.compiler.builder import Builder, Gradients, TapeEntry
from onnxfit.compiler.tensor import Tensor

_DOMAIN = "com.microsoft"
_GEOMETRY = ("kernel_shape", "strides", "dilations", "pads", "group")
_MAX_ELEMENTS = 2**31 - 1
_MAX_NORM_ROWS = 880_801  # beyond this, PyTorch too avoids cuDNN's BatchNormalization
_MIN_EPSILON = float(np.float32(1e-5))  # the runtime silently raises a smaller one to cuDNN's minimum, at most this


class Statistics(NamedTuple):
    mean: Tensor
    variance: Tensor
    """The population's."""


def _has_cudnn(g: Builder) -> bool:
    return g.backend.cuda and g.backend.training_ops


def conv_gradients(s: TapeEntry, dy: Tensor) -> Gradients | None:
    """For Conv and ConvTranspose."""
    if not _has_cudnn(s.g) or not _fits_cudnn(s):
        return None
    x, weight, op = s[0], s[1], f"{s.op}Grad"
    geometry: dict[str, Any] = {name: s.attrs[name] for name in _GEOMETRY}
    # The kernel computes each output that has a name. As two nodes, the one that nothing reads is dropped.
    (dx,) = s.g.special(op, _DOMAIN, [dy, x, weight], [x.shape], **geometry)
    node = helper.make_node(op, [], [], domain=_DOMAIN, **geometry)
    _, d_weight = s.g.append(node, [dy, x, weight], [x.type, weight.type])
    node.output[0] = ""
    return dx, d_weight, dy.sum([0, *range(2, dy.rank)]).reshape([-1])


def _fits_cudnn(s: TapeEntry) -> bool:
    """The kernels pass on only the padding in front, and know nothing of `output_padding`."""
    rank, pads = s.x.rank - 2, list(s.attrs["pads"])
    extra = zip(s.attrs.get("output_padding", ()), s.attrs["strides"], strict=False)
    sized = all(0 < tensor.size <= _MAX_ELEMENTS for tensor in (s.x, s.y))
    return rank <= 3 and sized and pads[:rank] == pads[rank:] and all(size < stride for size, stride in extra)


def batch_norm(x: Tensor, epsilon: float, scale: Tensor, bias: Tensor) -> tuple[Tensor, Statistics] | None:
    """Normalises x, which is [N, C, rest], by the batch's statistics. Those, `scale` and `bias` are [1, C, 1]."""
    g, channels = x.g, [x.shape[1]]
    if not _has_cudnn(g) or epsilon < _MIN_EPSILON or x.shape[0] > _MAX_NORM_ROWS or x.size > _MAX_ELEMENTS:
        return None
    with g.off_tape():
        gain = scale.reshape(channels)
        # The kernel updates running statistics in place, with the sample variance. It gets scratch for those.
        inputs = [x, gain, bias.reshape(channels), g.zeros(channels), g.zeros(channels)]
        shapes = [x.shape, *[channels] * 4]
        y, _, _, mean, inverse = g.special("BatchNormInternal", _DOMAIN, inputs, shapes, epsilon=float(epsilon))
        variance = (1 / (inverse * inverse) - epsilon).apply("Relu")
        statistics = Statistics(mean.reshape(scale.shape), variance.reshape(scale.shape))

    def gradient(step: TapeEntry, dy: Tensor) -> list[Tensor]:
        inputs = [dy, x, gain, mean, inverse]
        dx, *others = g.special("BatchNormalizationGrad", _DOMAIN, inputs, shapes[:3], epsilon=float(epsilon))
        return [dx, *(tensor.reshape(scale.shape) for tensor in others)]

    g.record("BatchNormInternal", [x, scale, bias], [y], rule=gradient)
    return y, statistics
