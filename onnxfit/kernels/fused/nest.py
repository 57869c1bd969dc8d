"""Cuts a loop into tiles of rows and columns. The cut depends on the shapes alone, so sums have one order."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from itertools import pairwise

from onnxfit.core.arrays import Shape
from onnxfit.kernels.fused.access import Access, strides_of

_MOST_COLUMNS = 2048
_TILE = 8192
_TASK = 16_384
"""Fewer elements than this are not worth another thread."""
_SUMMED_ROWS = 32, 512
"""Fewer would leave many partial sums, and more would lose precision."""


@dataclass(frozen=True)
class Walk:
    """An access, as the tiles see it."""

    tensor: str
    offset: int
    grid_strides: list[int]
    row_stride: int


@dataclass(frozen=True)
class PartialSums:
    shape: Shape
    open_axes: list[int]
    """Those that have yet to be summed."""
    walk: Walk


@dataclass(frozen=True)
class Nest:
    shape: Shape
    """It has at least two axes. The last two are the rows and the columns."""
    sums_rows: bool

    @classmethod
    def of(cls, size: int, accesses: Collection[Access], totals: Collection[Access]) -> "Nest | None":
        """Return None if no one shape serves all the accesses, or a sum would run over neither rows nor columns."""
        cuts = sorted({1, size}.union(*(access.cuts for access in (*accesses, *totals))), reverse=True)
        if any(outer % inner for outer, inner in pairwise(cuts)):
            return None
        sizes = [outer // inner for outer, inner in pairwise(cuts)]
        shape = (1,) * (2 - len(sizes)) + tuple(sizes)
        keeping_columns = [total for total in totals if total.stride_after(1)]
        if any(total.stride_after(shape[-1]) for total in keeping_columns):
            return None
        return cls(shape, sums_rows=bool(keeping_columns))

    @property
    def tile(self) -> tuple[int, int]:
        rows, columns = self.shape[-2:]
        columns = min(columns, _MOST_COLUMNS)
        fitting = _TILE // columns
        if self.sums_rows:
            fitting = min(max(fitting, _SUMMED_ROWS[0]), _SUMMED_ROWS[1])
        return min(rows, fitting), columns

    @property
    def grid(self) -> Shape:
        tiled = zip(self.shape[-2:], self.tile, strict=True)
        return *self.shape[:-2], *(math.ceil(size / tile) for size, tile in tiled)

    @property
    def tiles_in_task(self) -> int:
        return max(1, _TASK // math.prod(self.tile))

    def strides(self, access: Access) -> list[int]:
        pairs = zip(self.shape, strides_of(self.shape), strict=True)
        return [access.stride_after(inside) if size > 1 else 0 for size, inside in pairs]

    def walk(self, access: Access) -> Walk:
        *outer, down, across = self.strides(access)
        rows, columns = self.tile
        return Walk(access.tensor, access.offset, [*outer, down * rows, across * columns], down)

    def partial_sums(self, total: Access) -> PartialSums:
        """Each tile sums its columns if they are summed at all, and else its rows."""
        strides = self.strides(total)
        sums_columns = not strides[-1]
        shape = list(self.shape)
        summed = -1 if sums_columns else -2
        shape[summed] = self.grid[summed]
        *outer, down, across = strides_of(shape)
        rows, columns = self.tile
        grid_strides = [*outer, down * rows, across] if sums_columns else [*outer, down, across * columns]
        open_axes = [axis for axis, size in enumerate(shape) if size > 1 and not strides[axis]]
        return PartialSums(tuple(shape), open_axes, Walk(total.tensor, 0, grid_strides, down))
