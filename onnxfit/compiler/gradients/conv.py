"""Convolutions and MaxPool, in one to three dimensions. Their lowerings have spelled the padding out.

For response = Conv(image, weight):

    d_image = ConvTranspose(d_response, weight)
    d_weight = Conv(image, d_response), summed over the batch

ConvTranspose is the same with the image and the response exchanged.
"""

from collections.abc import Callable
from typing import Any

from onnxfit.compiler.gradients.indexing import scatter_add
from onnxfit.compiler.gradients.registry import rule
from onnxfit.compiler.lowerings.windows import windows
from onnxfit.compiler.tape import Gradients, TapeEntry
from onnxfit.compiler.tensor import Tensor
from onnxfit.core.arrays import Shape


def geometry(s: TapeEntry) -> dict[str, Any]:
    return {name: s.attrs[name] for name in ("kernel_shape", "strides", "dilations", "pads", "group")}


def bias_gradient(dy: Tensor) -> Tensor:
    return dy.sum([0, *range(2, dy.rank)]).reshape([-1])


def _crop(x: Tensor, sizes: Shape) -> Tensor:
    for axis, size in enumerate(sizes, start=2):
        x = x.narrow(axis, 0, size)
    return x


def _input_gradient(s: TapeEntry, dy: Tensor) -> Tensor:
    weight = s[1]
    if s.op == "ConvTranspose":
        return _crop(s.g.op("Conv", dy, weight, **geometry(s)), s.x.shape[2:])
    axes = windows(s.x.shape[2:], weight.shape[2:], geometry(s))
    unread = [(axis.before + axis.length + axis.after - axis.span) % axis.stride for axis in axes]
    return s.g.op("ConvTranspose", dy, weight, output_padding=unread, **geometry(s))


def is_pointwise(s: TapeEntry, image: Tensor, response: Tensor) -> bool:
    return (
        s.attrs["group"] == 1
        and set(s[1].shape[2:]) == {1}
        and set(s.attrs["strides"]) == {1}
        and not any(s.attrs["pads"])
        and response.shape[2:] == image.shape[2:]
    )


def weight_gradient_by_convolution(s: TapeEntry, image: Tensor, response: Tensor) -> Tensor:
    """The rows of the batch become the channels that a convolution sums over."""
    rows, channels, *sizes = image.shape
    weight = s[1]
    group = s.attrs["group"]
    if is_pointwise(s, image, response):
        left = response.swap(0, 1).reshape([weight.shape[0], -1])
        right = image.swap(0, 1).reshape([channels, -1])
        return image.g.op("Gemm", left, right, transB=1).reshape(weight.shape)
    by_channel = image.reshape([rows, group, channels // group, -1]).transpose([2, 1, 0, 3])
    swapped = image.g.op(
        "Conv",
        by_channel.reshape([channels // group, group * rows, *sizes]),
        response.swap(0, 1),
        strides=s.attrs["dilations"],
        dilations=s.attrs["strides"],
        pads=s.attrs["pads"],
        group=group,
    )
    return _crop(swapped, weight.shape[2:]).swap(0, 1)


@rule("Conv", "ConvTranspose")
def conv(
    s: TapeEntry,
    dy: Tensor,
    weight_gradient: Callable[[TapeEntry, Tensor, Tensor], Tensor] = weight_gradient_by_convolution,
) -> Gradients:
    image, response = (s.x, dy) if s.op == "Conv" else (dy, s.x)
    return _input_gradient(s, dy), weight_gradient(s, image, response), bias_gradient(dy)


@rule("MaxPool")
def max_pool(s: TapeEntry, dy: Tensor) -> Gradients:
    if s.attrs["storage_order"]:
        _, indices = s.g.ops("MaxPool", [s.x], s.attrs | {"storage_order": 0}, outputs=2)
    else:
        indices = s.outputs[1]
    return scatter_add(s.g.zeros([s.x.size]), indices.reshape([-1]), dy.reshape([-1]), 0).reshape(s.x.shape)
