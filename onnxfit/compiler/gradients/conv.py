"""Convolutions and MaxPool, in one to three dimensions. Lowering has spelled their padding out."""

from typing import Any

from onnxfit.compiler.builder import Gradients, TapeEntry
from onnxfit.compiler.gradients.indexing import scatter_add
from onnxfit.compiler.gradients.registry import rule
from onnxfit.compiler.tensor import Tensor
from onnxfit.kernels import blocked_conv, blocked_pool, cudnn

_GEOMETRY = ("kernel_shape", "strides", "dilations", "pads", "group")


def _geometry(s: TapeEntry) -> dict[str, Any]:
    return {name: s.attrs[name] for name in _GEOMETRY}


def _bias_gradient(dy: Tensor) -> Tensor:
    return dy.sum([0, *range(2, dy.rank)]).reshape([-1])


def _crop(x: Tensor, sizes: tuple[int, ...]) -> Tensor:
    for axis, size in enumerate(sizes, start=2):
        x = x.narrow(axis, 0, size)
    return x


@rule("Conv")
def conv(s: TapeEntry, dy: Tensor) -> Gradients:
    if fused := cudnn.conv_gradients(s, dy):
        return fused
    x, weight, pads, rank = s[0], s[1], s.attrs["pads"], s.x.rank - 2
    unread = [
        (x.shape[2 + i] + pads[i] + pads[rank + i] - (weight.shape[2 + i] - 1) * s.attrs["dilations"][i] - 1) % stride
        for i, stride in enumerate(s.attrs["strides"])
    ]
    dx = s.g.op("ConvTranspose", dy, weight, output_padding=unread, **_geometry(s))
    return dx, _weight_gradient(s, x, dy), _bias_gradient(dy)


@rule("ConvTranspose")
def conv_transpose(s: TapeEntry, dy: Tensor) -> Gradients:
    if fused := cudnn.conv_gradients(s, dy):
        return fused
    dx = _crop(s.g.op("Conv", dy, s[1], **_geometry(s)), s.x.shape[2:])
    return dx, _weight_gradient(s, dy, s.x), _bias_gradient(dy)


def _weight_gradient(s: TapeEntry, image: Tensor, response: Tensor) -> Tensor:
    """For response = Conv(image, weight): the image convolved with the response, summing over the batch."""
    (rows, channels, *sizes), weight, group = image.shape, s[1], s.attrs["group"]
    if blocked_conv.suits(weight, group):
        with s.g.without_shortcuts():
            return blocked_conv.correlate(image, response, weight, s.attrs)
    if group == 1 and weight.count(range(2, weight.rank)) == 1 and list(response.shape[2:]) == sizes:
        if not any(s.attrs["pads"]) and set(s.attrs["strides"]) == {1}:
            left = response.swap(0, 1).reshape([weight.shape[0], -1])
            return s.g.op("Gemm", left, image.swap(0, 1).reshape([channels, -1]), transB=1).reshape(weight.shape)
    by_channel = image.reshape([rows, group, channels // group, -1]).transpose([2, 1, 0, 3])
    swapped = s.g.op(
        "Conv",
        by_channel.reshape([channels // group, group * rows, *sizes]),
        response.swap(0, 1),
        strides=s.attrs["dilations"],
        dilations=s.attrs["strides"],
        pads=s.attrs["pads"],
        group=group,
    )
    return _crop(swapped, weight.shape[2:]).swap(0, 1)


@rule("MaxPool")
def max_pool(s: TapeEntry, dy: Tensor) -> Gradients:
    if blocked_pool.suits(s.x, s.attrs):
        with s.g.without_shortcuts():
            return blocked_pool.max_pool_gradient(s.x, s.y, dy, s.attrs)
    row_major = s.attrs | {"storage_order": 0}
    indices = s.g.ops("MaxPool", [s.x], row_major, outputs=2)[1] if s.attrs["storage_order"] else s.outputs[1]
    return scatter_add(s.g.zeros([s.x.size]), indices.reshape([-1]), dy.reshape([-1]), 0).reshape(s.x.shape)
