"""The loops that take an NCHWc image to Winograd's points, [points, N·tiles, C], and back. Filters go likewise."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import Literal, NamedTuple

import numpy as np

from onnxfit.compiler.tensor import Tensor
from onnxfit.core.arrays import Array, Shape
from onnxfit.kernels.native.calls import Stream, TiledCall, load_loops
from onnxfit.kernels.nchwc.layout import block_in_c

Side = Literal["image", "response", "filter"]

STEPS = (2, 4)
"""The sides of a response's tile. The points of interpolation are 0, ±1 and ∞, and for 4 also ±2."""
_MATRICES: dict[tuple[int, Side], Array] = {
    (2, "filter"): np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]]) / 2,
    (4, "filter"): np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24,
    (2, "image"): np.array([[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]]),
    (2, "response"): np.array([[1, 0], [1, 1], [1, -1], [0, -1]]),
    (4, "image"): np.array(
        [
            [4, 0, -5, 0, 1, 0],
            [0, -4, -4, 1, 1, 0],
            [0, 4, -4, -1, 1, 0],
            [0, -2, -1, 2, 1, 0],
            [0, 2, -1, -2, 1, 0],
            [0, 4, 0, -5, 0, 1],
        ]
    ),
    (4, "response"): np.array([[1, 0, 0, 0], [1, 1, 1, 1], [1, -1, 1, -1], [1, 2, 4, 8], [1, -2, 4, -8], [0, 0, 0, 1]]),
}
"""G, Bᵀ and A, as [points, pixels]."""
_LOOPS = list(product(_MATRICES, (True, False)))
_CHANNELS_IN_TASK = 64

# A task has some blocks of channels of one image. Its first stream is the image, and its second the points.
_FRAME = """
Block *const image = streams[0], *const points = streams[1];
const int64_t height = numbers[0], width = numbers[1], top = numbers[2], left = numbers[3];
const int64_t tiles_down = numbers[4], tiles_across = numbers[5], all_blocks = numbers[6], point_stride = numbers[7];
const int64_t plane_stride = numbers[8];
const int64_t blocks = least(BLOCKS_IN_TASK, all_blocks - place[1] * BLOCKS_IN_TASK);
{prepare}
for (int64_t down = 0; down < tiles_down; down++)
for (int64_t across = 0; across < tiles_across; across++) {{
  const int64_t first_y = down * {between_tiles} - top, first_x = across * {between_tiles} - left;
  Block *const stored = points + (down * tiles_across + across) * all_blocks;
  /* The points lie a multiple of 4 KiB apart, and so share a few lines of the cache. They move a run at a time. */
  Block tile[{points} * {points}][BLOCKS_IN_TASK], half[{points}][{pixels}], line[{points}];
  {load}
  for (int64_t block = 0; block < blocks; block++) {{
    Block *const plane = image + block * plane_stride;
    {transform}
  }}
  {store}
}}
"""
_EACH_POINT = "for (int64_t k = 0; k < {count}; k++) for (int64_t block = 0; block < blocks; block++) {statement};"
_TO_POINTS = """
for (int64_t j = 0, x = first_x; j < {pixels}; j++, x += {between_columns}) {{
  UNROLLED for (int64_t i = 0, y = first_y; i < {pixels}; i++, y++)
    line[i] = INSIDE ? plane[y * width + x] : (Block){{}};
  {down}
}}
for (int64_t i = 0; i < {points}; i++) {{
  UNROLLED for (int64_t j = 0; j < {pixels}; j++) line[j] = half[i][j];
  {across}
}}
"""
_FROM_POINTS = """
for (int64_t i = 0; i < {points}; i++) {{
  UNROLLED for (int64_t j = 0; j < {points}; j++) line[j] = tile[i * {points} + j][block];
  {across}
}}
for (int64_t j = 0, x = first_x; j < {pixels}; j++, x += {between_columns}) {{
  Block sums[{pixels}];
  UNROLLED for (int64_t i = 0; i < {points}; i++) line[i] = half[i][j];
  {down}
  UNROLLED for (int64_t i = 0, y = first_y; i < {pixels}; i++, y++) if (INSIDE) plane[y * width + x] {assign} sums[i];
}}
"""
_DEFINITIONS = f"""
#define BLOCKS_IN_TASK ({_CHANNELS_IN_TASK} / BLOCK)
#define UNROLLED _Pragma("GCC unroll 6")
#define INSIDE ((uint64_t)y < (uint64_t)height && (uint64_t)x < (uint64_t)width)
"""


class _Frame(NamedTuple):
    """The numbers that `_FRAME` reads. The strides count blocks."""

    height: int
    width: int
    top: int
    left: int
    tiles_down: int
    tiles_across: int
    all_blocks: int
    point_stride: int
    plane_stride: int


@dataclass(frozen=True)
class Tiling:
    step: int
    rows: int
    columns: int
    top: int
    left: int
    """With `top`, the convolution's padding."""

    @property
    def count(self) -> int:
        return self.rows * self.columns

    @property
    def points(self) -> int:
        return (self.step + 2) ** 2

    def to_points(self, twin: Tensor, plane: Shape, side: Side) -> Tensor:
        shape = self.points, twin.shape[0] * self.count, twin.shape[1]
        return self._call(twin, shape, (*twin.shape[:2], *plane), side, to_points=True)

    def from_points(self, points: Tensor, plane: Shape, side: Side) -> Tensor:
        """The transpose of `to_points`. Where an image's tiles overlap, they are added."""
        image = points.shape[1] // self.count, points.shape[2], *plane
        return self._call(points, image, image, side, to_points=False)

    def _call(self, x: Tensor, result: Shape, image: Shape, side: Side, to_points: bool) -> Tensor:
        rows, channels, height, width = image
        block = x.g.backend.block
        padding = (self.top, self.left) if side == "image" else (0, 0)
        blocks = channels // block
        call = TiledCall(
            loop=_LOOPS.index(((self.step, side), to_points)),
            grid=(rows, math.ceil(channels / _CHANNELS_IN_TASK)),
            streams=[
                Stream(int(not to_points), [channels * height * width, _CHANNELS_IN_TASK * height * width]),
                Stream(int(to_points), [self.count * channels, _CHANNELS_IN_TASK]),
            ],
            numbers=_Frame(
                height, width, *padding, self.rows, self.columns, blocks, rows * self.count * blocks, height * width
            ),
        )
        return call.add(_domain(block), [x], result)


def filters_to_points(filters: Tensor, step: int) -> Tensor:
    """Take the dense form's filters, and return them as [points, I, O]."""
    output_blocks, input_blocks, *_, block = filters.shape
    points = (step + 2) ** 2, input_blocks * block, output_blocks * block
    return _filter_call(points, step, block, to_points=True).add(_domain(block), [filters], points)


def filters_from_points(points: Tensor, step: int) -> Tensor:
    """The transpose of `filters_to_points`."""
    block = points.g.backend.block
    call = _filter_call(points.shape, step, block, to_points=False)
    return call.add(_domain(block), [points], (9 * points.count([1, 2]),))


def _filter_call(points: Shape, step: int, block: int, to_points: bool) -> TiledCall:
    """A block of inputs is an image of 3 × 3·B pixels with O channels. Each of its B tiles takes every B-th column."""
    _, inputs, outputs = points
    blocks = outputs // block
    return TiledCall(
        loop=_LOOPS.index(((step, "filter"), to_points)),
        grid=(inputs // block, math.ceil(outputs / _CHANNELS_IN_TASK)),
        streams=[
            Stream(int(not to_points), [9 * block * block, 9 * inputs * _CHANNELS_IN_TASK]),
            Stream(int(to_points), [block * outputs, _CHANNELS_IN_TASK]),
        ],
        numbers=_Frame(
            height=3,
            width=3 * block,
            top=0,
            left=0,
            tiles_down=1,
            tiles_across=block,
            all_blocks=blocks,
            point_stride=inputs * blocks,
            plane_stride=9 * inputs,
        ),
    )


@cache
def _domain(block: int) -> str:
    bodies = [_body(step, side, to_points, block) for (step, side), to_points in _LOOPS]
    return load_loops(block_in_c(block) + _DEFINITIONS, bodies, contract=True)


def _body(step: int, side: Side, to_points: bool, block: int) -> str:
    matrix = _MATRICES[step, side]
    points, pixels = matrix.shape
    between_tiles, between_columns = (1, block) if side == "filter" else (step, 1)
    sizes = {"points": points, "pixels": pixels, "between_tiles": between_tiles, "between_columns": between_columns}
    prepare = load = store = ""
    if to_points:
        store = _EACH_POINT.format(count=points**2, statement="stored[k * point_stride + block] = tile[k][block]")
        down = _times_line(matrix, lambda i: f"half[{i}][j]")
        across = _times_line(matrix, lambda j: f"tile[i * {points} + {j}][block]")
        transform = _TO_POINTS.format(down=down, across=across, **sizes)
    else:
        load = _EACH_POINT.format(count=points**2, statement="tile[k][block] = stored[k * point_stride + block]")
        across = _times_line(matrix.T, lambda j: f"half[i][{j}]")
        down = _times_line(matrix.T, lambda i: f"sums[{i}]")
        overlaps = side == "image"
        transform = _FROM_POINTS.format(down=down, across=across, assign="+=" if overlaps else "=", **sizes)
        if overlaps:
            prepare = "__builtin_memset(image, 0, blocks * height * width * sizeof(Block));"
    return _FRAME.format(prepare=prepare, load=load, store=store, transform=transform, **sizes)


def _times_line(matrix: Array, result: Callable[[int], str]) -> str:
    """The compiler must not drop a product with 0 by itself, as that could be NaN."""
    sums = (" + ".join(f"{float(factor)}f * line[{k}]" for k, factor in enumerate(row) if factor) for row in matrix)
    return " ".join(f"{result(position)} = {total};" for position, total in enumerate(sums))
