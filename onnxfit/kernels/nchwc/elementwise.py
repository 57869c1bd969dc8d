"""Elementwise operators in the NCHWc layout.

Between images of one shape, the standard operator runs on their twins. With one value for each channel, a product and
the sums after it become one depthwise 1×1 convolution. A sum before a product stays apart, since it may cancel.
"""

from dataclasses import dataclass, replace

import numpy as np

from onnxfit.compiler.tape import TapeEntry
from onnxfit.compiler.tensor import Tensor
from onnxfit.kernels.nchwc.layout import (
    forward_kernel,
    has_whole_blocks,
    nchwc_op,
    pad_to_blocks,
    reads_twin,
    twin_of,
    with_twin,
)

_STAY_FINITE = "Abs Add Clip Elu Erf HardSigmoid LeakyRelu Max Min Mul Neg Relu Sigmoid Sub Tanh".split()
_MAY_NOT_STAY_FINITE = ["Exp", "Softplus", "Sqrt"]
ELEMENTWISE = [*_STAY_FINITE, *_MAY_NOT_STAY_FINITE, "Div"]


@dataclass(frozen=True)
class Affine:
    """x·gain + shift + plus. The gain and the shift are [1, C] or [N, C], and `plus` is shaped like x."""

    x: Tensor
    gain: Tensor | None = None
    shift: Tensor | None = None
    plus: Tensor | None = None

    def build(self) -> Tensor:
        twin = twin_of(self.x)
        rows = max(vector.shape[0] for vector in (self.gain, self.shift) if vector)
        channels = rows * twin.shape[1]  # with a vector for each row, the rows count as more channels
        shape = [twin.shape[0] // rows, channels, 1, twin.shape[3]]

        def flat(vector: Tensor) -> Tensor:
            return pad_to_blocks(vector.broadcast_to([rows, vector.shape[1]]), 1).reshape([-1])

        gain = flat(self.gain) if self.gain else None
        shift = flat(self.shift) if self.shift else None
        filters = (gain or twin.like(np.ones(channels))).reshape([channels, 1, 1, 1])
        image = twin.reshape(shape)
        plus = twin_of(self.plus).reshape(shape) if self.plus else None
        y = nchwc_op("Conv", [image, filters, shift, plus], shape, group=channels)
        return with_twin(y.reshape(twin.shape), self.x.shape)


class Factors(dict[Tensor, list[Tensor]]):
    """For each product of two images, those images."""


class _Scaled(dict[Tensor, Affine]):
    """For each image that a gain went into, how it was made. A later sum can join that convolution."""


def _image_first(s: TapeEntry) -> list[Tensor]:
    """Return the two operands, exchanged if only the second can be the image."""
    if s.op == "Sub" or s.x.shape == s.y.shape:
        return s.given
    return s.given[::-1]


def _adds_two_scaled(s: TapeEntry) -> bool:
    scaled = s.g.notes(_Scaled)
    if not all(x in scaled and x.shape == s.y.shape for x in s.given):
        return False
    return s.x.twin is not None and scaled[s.x].plus is None


def _add_scaled(s: TapeEntry) -> Tensor:
    return _build_and_note(replace(s.g.notes(_Scaled)[s.x], plus=s[1]))


def _is_by_channel(s: TapeEntry) -> bool:
    """Say whether one operand is an image with a twin, and the other varies only with the row and the channel."""
    x, other = _image_first(s)
    rows, channels = other.shape_at_rank(s.y.rank)[:2]
    return (
        x.shape == s.y.shape and x.twin is not None and channels == s.y.shape[1] > 1 and other.size == rows * channels
    )


def _by_channel(s: TapeEntry) -> Tensor:
    x, other = _image_first(s)
    vector = other.reshape(other.shape_at_rank(s.y.rank)[:2])
    if s.op == "Mul":
        return _build_and_note(Affine(x, gain=vector))
    base = s.g.notes(_Scaled).get(x)
    if base is None or base.shift:
        base = Affine(x)
    return _build_and_note(replace(base, shift=-vector if s.op == "Sub" else vector))


def _build_and_note(affine: Affine) -> Tensor:
    y = affine.build()
    if affine.gain:
        y.g.notes(_Scaled)[y] = affine
    return y


def _runs_on_twins(s: TapeEntry) -> bool:
    """The extra channels of a twin must stay finite."""
    if not reads_twin(s) or not all(x.shape == s.y.shape or x.size == 1 for x in s.given):
        return False
    if s.op == "Div":
        return s[1].size == 1 or has_whole_blocks(s[1])
    return s.op not in _MAY_NOT_STAY_FINITE or has_whole_blocks(s.y)


def _on_twins(s: TapeEntry) -> Tensor:
    def operand(x: Tensor) -> Tensor:
        return x.reshape([]) if x.size == 1 else twin_of(x)

    inputs = [None if x is None else operand(x) for x in s.inputs]
    y = with_twin(s.g.op(s.op, *inputs, **s.attrs), s.y.shape)
    if s.op == "Mul" and s[0].shape == s[1].shape:
        s.g.notes(Factors)[y] = s.given
    return y


KERNELS = [
    forward_kernel(["Add"], _adds_two_scaled, _add_scaled),
    forward_kernel(["Add", "Mul", "Sub"], _is_by_channel, _by_channel),
    forward_kernel(ELEMENTWISE, _runs_on_twins, _on_twins),
]
