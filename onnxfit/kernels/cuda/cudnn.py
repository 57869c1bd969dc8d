"""cuDNN's convolution gradients and training BatchNormalization, which only onnxruntime-training's GPU package has."""

import numpy as np
from onnx import helper

from onnxfit.compiler.backend import AnyKernel, Backend, GradientKernel, Rewrite
from onnxfit.compiler.gradients.conv import bias_gradient, geometry
from onnxfit.compiler.lowerings.normalization import BATCH_STANDARDIZE
from onnxfit.compiler.tape import Call, Gradients, TapeEntry
from onnxfit.compiler.tensor import Tensor

_DOMAIN = "com.microsoft"
_MAX_ELEMENTS = 2**31 - 1
_MAX_NORM_ROWS = 880_801  # beyond this, PyTorch too avoids cuDNN's BatchNormalization
_MIN_EPSILON = float(np.float32(1e-5))  # the runtime silently raises a smaller one to cuDNN's minimum, at most this


def _has_cudnn(backend: Backend) -> bool:
    return backend.cuda and backend.training_ops


def _conv_fits(s: TapeEntry) -> bool:
    """The runtime passes cuDNN only the padding in front, and nothing of `output_padding`."""
    rank = s.x.rank - 2
    pads = list(s.attrs["pads"])
    extras = zip(s.attrs.get("output_padding", ()), s.attrs["strides"], strict=False)
    return (
        rank <= 3
        and all(0 < tensor.size <= _MAX_ELEMENTS for tensor in (s.x, s.y))
        and pads[:rank] == pads[rank:]
        and all(extra < stride for extra, stride in extras)
    )


def _conv_gradients(s: TapeEntry, dy: Tensor) -> Gradients:
    """The kernel computes each output that has a name. As two nodes, the one that nothing reads is dropped."""
    x, weight = s.given[:2]
    op = f"{s.op}Grad"
    (dx,) = s.g.special(op, _DOMAIN, [dy, x, weight], [x.shape], **geometry(s))
    node = helper.make_node(op, [], [], domain=_DOMAIN, **geometry(s))
    _, d_weight = s.g.append(node, [dy, x, weight], [x.type, weight.type])
    node.output[0] = ""
    return dx, d_weight, bias_gradient(dy)


def _batch_norm_fits(call: Call) -> bool:
    x = call.x
    return call.attrs["epsilon"] >= _MIN_EPSILON and x.shape[0] <= _MAX_NORM_ROWS and x.size <= _MAX_ELEMENTS


def _batch_norm(call: Call) -> list[Tensor]:
    g = call.g
    x, scale, bias = call.given
    epsilon = float(call.attrs["epsilon"])
    vector = [x.shape[1]]
    with g.off_tape():
        gain = scale.reshape(vector)
        # The kernel updates running statistics in place, with the sample variance. It gets scratch space for those.
        inputs = [x, gain, bias.reshape(vector), g.zeros(vector), g.zeros(vector)]
        shapes = [x.shape, vector, vector, vector, vector]
        y, _, _, mean, inverse_std = g.special("BatchNormInternal", _DOMAIN, inputs, shapes, epsilon=epsilon)
        variance = (1 / (inverse_std * inverse_std) - epsilon).apply("Relu")
        statistics = [mean.reshape(scale.shape), variance.reshape(scale.shape)]

    def gradient(s: TapeEntry, dy: Tensor) -> Gradients:
        inputs = [dy, x, gain, mean, inverse_std]
        dx, d_scale, d_bias = g.special("BatchNormalizationGrad", _DOMAIN, inputs, shapes[:3], epsilon=epsilon)
        return dx, d_scale.reshape(scale.shape), d_bias.reshape(scale.shape)

    g.record("BatchNormInternal", [x, scale, bias], [y], rule=gradient)
    return [y, *statistics]


KERNELS: list[AnyKernel] = [
    GradientKernel(ops=["Conv", "ConvTranspose"], runs_on=_has_cudnn, matches=_conv_fits, build=_conv_gradients),
    Rewrite(ops=[BATCH_STANDARDIZE], runs_on=_has_cudnn, matches=_batch_norm_fits, build=_batch_norm),
]
