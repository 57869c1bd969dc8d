"""3×3 convolutions by Winograd's minimal filtering (Lavin and Gray, 2015), with a quarter of the multiplications.

    y = Aᵀ·[(G·w·Gᵀ) ⊙ (Bᵀ·x·B)]·A      for each tile of the image

Summed over the channels, ⊙ is one matrix product for each point of a tile. The gradients are the same steps,
transposed. They transform x and w again, since the transformed ones are two to four times as large.
"""

import math
from dataclasses import dataclass

from onnxfit.compiler.backend import AnyKernel, Backend, ForwardKernel, GradientKernel
from onnxfit.compiler.gradients.conv import bias_gradient
from onnxfit.compiler.lowerings.windows import windows
from onnxfit.compiler.tape import Gradients, TapeEntry
from onnxfit.compiler.tensor import FLOAT, Tensor
from onnxfit.kernels.native.calls import is_worth_compiling
from onnxfit.kernels.nchwc.elementwise import Affine
from onnxfit.kernels.nchwc.filters import filters_of, gradient_from_filters
from onnxfit.kernels.nchwc.layout import twin_of, with_twin
from onnxfit.kernels.nchwc.winograd_tiles import STEPS, Side, Tiling, filters_from_points, filters_to_points
from onnxfit.kernels.products import product

LEAST_GAIN = 2**24
"""The multiplications that a layer must save, for its loops to be worth compiling."""
_COST_OF_A_POINT = 20
"""Writing and reading one transformed value of an image takes as long as so many multiplications."""
_COST_OF_A_FILTER_POINT = 60


@dataclass(frozen=True)
class _Layer:
    s: TapeEntry
    step: int
    """The side of a tile of the response."""

    @property
    def tiling(self) -> Tiling:
        down, across = windows(self.s.x.shape[2:], (3, 3), self.s.attrs)
        rows, columns = (math.ceil(size / self.step) for size in self.s.y.shape[2:])
        return Tiling(self.step, rows, columns, down.before, across.before)

    @property
    def gain(self) -> int:
        outputs, inputs = self.s[1].shape[:2]
        tiles = self.s.x.shape[0] * self.tiling.count
        for_tile = inputs * outputs + (inputs + outputs) * _COST_OF_A_POINT
        cost = self.tiling.points * (tiles * for_tile + inputs * outputs * _COST_OF_A_FILTER_POINT)
        return self.s.y.size * inputs * 9 - cost

    def filters(self) -> Tensor:
        """Return G·w·Gᵀ as [points, I, O], with whole blocks of channels."""
        weight = self.s.g.unfolded(self.s[1])
        return filters_to_points(filters_of(weight, self.s.g.backend.block), self.step)

    def weight_gradient(self, of_points: Tensor) -> Tensor:
        return gradient_from_filters(filters_from_points(of_points, self.step), self.s[1], self.s.g.backend.block)

    def transformed(self, x: Tensor, side: Side) -> Tensor:
        return self.tiling.to_points(twin_of(x), x.shape[2:], side)

    def restored(self, points: Tensor, like: Tensor, side: Side) -> Tensor:
        return with_twin(self.tiling.from_points(points, like.shape[2:], side), like.shape)


def _best(s: TapeEntry) -> _Layer:
    return max((_Layer(s, step) for step in STEPS), key=lambda layer: layer.gain)


def _gains(s: TapeEntry) -> bool:
    if s.y.dtype != FLOAT or any(x.static_shape is None or not x.size for x in (*s.given, s.y)):
        return False
    if s[1].shape[2:] != (3, 3) or s.attrs.get("group") != 1:
        return False
    is_plain = all(window.stride == window.dilation == 1 for window in windows(s.x.shape[2:], (3, 3), s.attrs))
    return is_plain and is_worth_compiling(s.g.backend, _best(s).gain, LEAST_GAIN)


def _conv(s: TapeEntry) -> Tensor:
    layer = _best(s)
    response = layer.transformed(s.x, "image") @ layer.filters()
    y = layer.restored(response, s.y, "response")
    if bias := s.optional(2):
        return Affine(y, shift=bias.reshape([1, -1])).build()
    return y


def _gradients(s: TapeEntry, dy: Tensor) -> Gradients:
    layer = _best(s)
    with s.g.without_kernels():
        response = layer.transformed(dy, "response")
        image = layer.transformed(s.x, "image")
        of_filters = product(image, response, (image.shape[0], image.shape[2], response.shape[2]), swap_a=True)
        d_weight = layer.weight_gradient(of_filters)
        dx = layer.restored(product(response, layer.filters(), image.shape, swap_b=True), s.x, "image")
    return dx, d_weight, bias_gradient(dy)


def _runs_on(backend: Backend) -> bool:
    return backend.block > 0 and backend.native


KERNELS: list[AnyKernel] = [
    ForwardKernel(ops=["Conv"], runs_on=_runs_on, matches=_gains, build=_conv),
    GradientKernel(ops=["Conv"], runs_on=_runs_on, matches=_gains, build=_gradients),
]
