"""Complete IoU (Zheng and others, 2020): IoU − ρ²/c² − αv.

ρ is the distance of the centres, c the diagonal of the box around both, and v compares the aspect ratios.
"""

import math
from typing import NamedTuple

from onnxfit.compiler.tensor import Tensor

_EPSILON = 1e-7


class Corners(NamedTuple):
    left: Tensor
    top: Tensor
    right: Tensor
    bottom: Tensor

    @classmethod
    def of(cls, boxes: Tensor, axis: int) -> "Corners":
        return cls(*boxes.split([1, 1, 1, 1], axis))


def complete_iou(a: Corners, b: Corners) -> Tensor:
    """The two sets of boxes are broadcast against each other."""
    (a_width, a_height), (b_width, b_height) = _sides(a), _sides(b)
    common_width = (_min(a.right, b.right) - _max(a.left, b.left)).apply("Relu")
    common_height = (_min(a.bottom, b.bottom) - _max(a.top, b.top)).apply("Relu")
    common = common_width * common_height
    iou = common / (a_width * a_height + (b_width * b_height + _EPSILON) - common)

    whole_width = _max(a.right, b.right) - _min(a.left, b.left)
    whole_height = _max(a.bottom, b.bottom) - _min(a.top, b.top)
    diagonal = _square(whole_width) + _square(whole_height) + _EPSILON
    x_offset = (a.left + a.right) * 0.5 - (b.left + b.right) * 0.5
    y_offset = (a.top + a.bottom) * 0.5 - (b.top + b.bottom) * 0.5
    distance = _square(x_offset) + _square(y_offset)

    v = _square(_slant(a_width, a_height) - _slant(b_width, b_height))
    with v.g.off_tape():
        alpha = v / _max(v + (1 - iou), v.like(_EPSILON))
    return iou - distance / diagonal - alpha * v


def _slant(width: Tensor, height: Tensor) -> Tensor:
    """Return 2/π · atan(width / height) − 1/2, without Atan, which CUDA lacks.

    It is the angle of (width − height) / (width + height). Halved twice, that is small enough for five terms.
    """
    tangent = (width - height) / (width + height)
    for _ in range(2):
        tangent = tangent / (1 + (1 + _square(tangent)).apply("Sqrt"))
    square = _square(tangent)
    series = 1 - square * (1 / 3 - square * (1 / 5 - square * (1 / 7 - square / 9)))
    return tangent * series * (8 / math.pi)


def _sides(box: Corners) -> tuple[Tensor, Tensor]:
    return box.right - box.left, box.bottom - box.top + _EPSILON


def _square(x: Tensor) -> Tensor:
    return x * x


def _min(a: Tensor, b: Tensor) -> Tensor:
    return a.g.op("Min", a, b)


def _max(a: Tensor, b: Tensor) -> Tensor:
    return a.g.op("Max", a, b)
