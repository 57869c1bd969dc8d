"""A convolution's weight gradient as a matrix product, for a package without cuDNN's backward kernels.

    d_weight[m, c, tap] = Σ over rows and pixels of d_response[row, m, pixel] · image[row, c, pixel's tap]

The plain form is a convolution whose kernel is as large as an image, which cuDNN is not made for. This one has to copy
the image once for each tap. Which is quicker depends on the layer and the card, so both are timed.
"""

import math
from collections.abc import Callable

import numpy as np

from onnxfit.compiler.backend import AnyKernel, GradientKernel
from onnxfit.compiler.builder import Builder
from onnxfit.compiler.gradients.conv import conv, geometry, is_pointwise, weight_gradient_by_convolution
from onnxfit.compiler.lowerings.windows import windows
from onnxfit.compiler.tape import Gradients, TapeEntry
from onnxfit.compiler.tensor import FLOAT, Tensor

_MOST_UNFOLDED = 2**29
"""In elements, which are 2 GiB."""

Form = Callable[[TapeEntry, Tensor, Tensor], Tensor]


def weight_gradient_by_product(s: TapeEntry, image: Tensor, response: Tensor) -> Tensor:
    rows, channels, *sizes = image.shape
    shape = s[1].shape
    group = s.attrs["group"]
    axes = windows(sizes, shape[2:], geometry(s))
    padded = image.swap(0, 1).pad([0, 0, *(axis.before for axis in axes)], [0, 0, *(axis.after for axis in axes)])

    read = np.zeros((1, 1), np.int64)  # by tap and pixel
    for axis, length, count in zip(axes, padded.shape[2:], response.shape[2:], strict=True):
        positions = axis.positions()[:count].T + axis.before
        read = read[:, None, :, None] * length + positions[None, :, None, :]
        read = read.reshape(read.shape[0] * axis.kernel, -1)
    row_starts = np.arange(rows)[:, None] * math.prod(padded.shape[2:])
    g = image.g
    unfolded = padded.reshape([channels, -1]).take(g.unfolded(g.constant(read[:, None])) + row_starts, 1)

    summed = rows * read.shape[1]
    right = response.reshape([rows, group, shape[0] // group, -1]).transpose([1, 0, 3, 2]).reshape([group, summed, -1])
    return (unfolded.reshape([group, -1, summed]) @ right).swap(1, 2).reshape(shape)


def _quickest(s: TapeEntry, image: Tensor, response: Tensor) -> Tensor:
    unfolded_size = response.size // response.shape[1] * image.shape[1] * math.prod(s[1].shape[2:])
    if is_pointwise(s, image, response) or not 0 < unfolded_size <= _MOST_UNFOLDED:
        return weight_gradient_by_convolution(s, image, response)
    stopwatch = s.g.backend.stopwatch
    if stopwatch is None:
        return weight_gradient_by_product(s, image, response)

    def seconds(form: Form) -> float:
        g = Builder(s.g.backend)
        inputs = [g.input("image", FLOAT, image.shape), g.input("response", FLOAT, response.shape)]
        return stopwatch(g.model(inputs, {"gradient": form(s, *inputs)}))

    forms: list[Form] = [weight_gradient_by_convolution, weight_gradient_by_product]
    return min(forms, key=seconds)(s, image, response)


def _gradients(s: TapeEntry, dy: Tensor) -> Gradients:
    return conv(s, dy, _quickest)


KERNELS: list[AnyKernel] = [
    GradientKernel(
        ops=["Conv", "ConvTranspose"], runs_on=lambda backend: backend.cuda, matches=lambda s: True, build=_gradients
    )
]
