"""A value in a graph under construction, with the arithmetic that lets a rule read like its formula."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import onnx

from onnxfit.core.arrays import Array, Shape

if TYPE_CHECKING:
    from onnxfit.compiler.builder import Builder

FLOAT: int = onnx.TensorProto.FLOAT
INT64: int = onnx.TensorProto.INT64
BOOL: int = onnx.TensorProto.BOOL


class DependsOnData(Exception):
    """A shape or a value that was needed while building is only known when the graph runs."""


class Mismatch(Exception):
    """Tensors or attributes do not fit the operator that gets them. The message says how."""


@dataclass(eq=False)
class Tensor:
    g: Builder
    name: str
    type: onnx.TypeProto
    value: Array | None = None
    """The contents of a constant."""
    twin: Tensor | None = None
    """The same values in the layout of the backend's kernels, such as NCHWc."""
    arranged: Tensor | None = None
    """For a weight or its gradient, the same values in the order that the engine keeps them in."""

    def __post_init__(self) -> None:
        tensor_type = self.type.tensor_type
        dims = tensor_type.shape.dim
        is_static = tensor_type.HasField("shape") and all(dim.HasField("dim_value") for dim in dims)
        self.dtype: int = tensor_type.elem_type
        self.static_shape: Shape | None = tuple(dim.dim_value for dim in dims) if is_static else None

    @property
    def shape(self) -> Shape:
        if self.static_shape is None:
            raise DependsOnData("the shape of its tensors depends on the data")
        return self.static_shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def known(self) -> Array:
        """The contents, which must be constant."""
        if self.value is None:
            raise DependsOnData("one of its settings is computed from the data")
        return self.value

    def shape_at_rank(self, rank: int) -> Shape:
        """Return the shape with the leading ones that broadcasting to this rank would add."""
        return (1,) * (rank - self.rank) + self.shape

    def shape_without(self, axes: Iterable[int]) -> Shape:
        dropped = self.axes(axes)
        return tuple(size for axis, size in enumerate(self.shape) if axis not in dropped)

    def require_rank(self, rank: int) -> None:
        if self.rank != rank:
            raise Mismatch(f"a tensor of shape {list(self.shape)} should have {rank} axes")

    def require_elements(self, axes: Iterable[int] | None = None) -> None:
        if self.count(self.axes(axes)) == 0:
            raise Mismatch(f"a tensor of shape {list(self.shape)} is empty")

    def ints(self) -> list[int]:
        return [int(item) for item in self.known.flat]

    def first_int(self) -> int:
        """Return a constant scalar. Exporters often write it as a vector of one."""
        self.require_elements()
        return self.ints()[0]

    def __add__(self, other: Operand) -> Tensor:
        return self._arithmetic("Add", other)

    def __sub__(self, other: Operand) -> Tensor:
        return self._arithmetic("Sub", other)

    def __rsub__(self, other: float) -> Tensor:
        return self.like(other) - self

    def __mul__(self, other: Operand) -> Tensor:
        if isinstance(other, int | float) and other == 1:
            return self
        return self._arithmetic("Mul", other)

    def __truediv__(self, other: Operand) -> Tensor:
        return self._arithmetic("Div", other)

    def __rtruediv__(self, other: float) -> Tensor:
        return self.like(other) / self

    def __mod__(self, other: Operand) -> Tensor:
        return self.g.op("Mod", self, self.like(other))

    def __pow__(self, other: Operand) -> Tensor:
        return self.g.op("Pow", self, self.like(other))

    def __matmul__(self, other: Operand) -> Tensor:
        return self.g.op("MatMul", self, self.like(other))

    def __neg__(self) -> Tensor:
        return self.g.op("Neg", self)

    def __gt__(self, other: Tensor | float) -> Tensor:
        return self.g.op("Greater", self, self.like(other))

    def __lt__(self, other: Tensor | float) -> Tensor:
        return self.g.op("Less", self, self.like(other))

    def __and__(self, other: Tensor) -> Tensor:
        return self.g.op("And", self, other)

    def __invert__(self) -> Tensor:
        return self.g.op("Not", self)

    __radd__ = __add__
    __rmul__ = __mul__

    def _arithmetic(self, op: str, operand: Operand) -> Tensor:
        other = self.like(operand)
        if other.static_shape == () and self.static_shape and self.shape[-1] == 1 and self.size > 1:
            # With a scalar of a lower rank, the runtime would go through a 1×1 kernel one element at a time.
            other = other.reshape([1] * self.rank)
        return self.g.op(op, self, other)

    def equals(self, other: Operand) -> Tensor:
        return self.g.op("Equal", self, self.like(other))

    def like(self, operand: Operand) -> Tensor:
        """Return the operand as a tensor. A number or an array takes this tensor's type."""
        if isinstance(operand, Tensor):
            return operand
        return self.g.constant(np.asarray(operand, onnx.helper.tensor_dtype_to_np_dtype(self.dtype)))

    def apply(self, op: str, **attrs: object) -> Tensor:
        return self.g.op(op, self, **attrs)

    def is_positive(self) -> Tensor:
        """Return 1 or 0, for all but denormal floats. The runtime's Greater, Cast, Sign and Where are much slower."""
        return self.apply("HardSigmoid", alpha=2.0**126, beta=0.0)

    def cast(self, dtype: int = FLOAT) -> Tensor:
        return self if dtype == self.dtype else self.apply("Cast", to=dtype)

    def where(self, chosen: Operand, otherwise: Operand) -> Tensor:
        """Return `chosen` where this condition holds, and `otherwise` elsewhere. Numbers become float32."""
        a, b = (x if isinstance(x, Tensor) else self.g.constant(np.float32(x)) for x in (chosen, otherwise))
        return self.g.op("Where", self, a, b)

    def reshape(self, shape: Iterable[int]) -> Tensor:
        dims = list(shape)
        if -1 in dims:
            dims[dims.index(-1)] = self.size // max(1, -math.prod(dims))
        if math.prod(dims) != self.size or min(dims, default=0) < 0:
            raise Mismatch(f"a tensor of shape {list(self.shape)} cannot be reshaped to {dims}")
        if tuple(dims) == self.shape:
            return self
        if self.value is not None:
            return self.g.constant(self.value.reshape(dims))
        return self.g.op("Reshape", self, dims, allowzero=int(0 in dims))

    def unsqueeze(self, axis: int) -> Tensor:
        axis %= self.rank + 1
        return self.reshape([*self.shape[:axis], 1, *self.shape[axis:]])

    def along(self, axis: int, rank: int) -> Tensor:
        """Shape this vector to broadcast along one axis of a tensor of the given rank."""
        return self.reshape(self.size if i == axis % rank else 1 for i in range(rank))

    def transpose(self, perm: Iterable[int]) -> Tensor:
        order = [int(axis) for axis in perm]
        moved = [axis for axis in order if self.shape[axis] != 1]
        if moved == sorted(moved):
            return self.reshape(self.shape[axis] for axis in order)
        return self.apply("Transpose", perm=order)

    def swap(self, first: int, second: int) -> Tensor:
        order = list(range(self.rank))
        order[self.axis(first)] = self.axis(second)
        order[self.axis(second)] = self.axis(first)
        return self.transpose(order)

    def broadcast_to(self, shape: Iterable[int]) -> Tensor:
        dims = tuple(shape)
        return self if dims == self.shape else self.g.op("Expand", self, list(dims))

    def narrow(self, axis: int, start: int, stop: int) -> Tensor:
        """Keep the positions from `start` up to `stop` along the axis."""
        if (start, stop) == (0, self.shape[axis]):
            return self
        return self.g.op("Slice", self, [start], [stop], [axis])

    def pad(self, before: Sequence[int], after: Sequence[int], fill: Operand | None = None) -> Tensor:
        if not any(before) and not any(after):
            return self
        return self.g.op("Pad", self, [*before, *after], None if fill is None else self.like(fill))

    def take(self, indices: Tensor | Array, axis: int) -> Tensor:
        return self.g.op("Gather", self, indices, axis=axis)

    def split(self, sizes: Sequence[int], axis: int) -> list[Tensor]:
        if len(sizes) == 1:
            return [self]
        return self.g.ops("Split", [self, list(sizes)], {"axis": axis}, outputs=len(sizes))

    def unstack(self, axis: int) -> list[Tensor]:
        shape = self.shape_without([axis])
        return [part.reshape(shape) for part in self.split([1] * self.shape[axis], axis)]

    def sum(self, axes: Iterable[int] | None = None) -> Tensor:
        """Sum, keeping the axes.

        Each run of adjacent axes is one node: the runtime vectorises only those, and shorter sums round less.
        """
        runs: list[list[int]] = []
        for axis in self.axes(axes):
            if runs and all(size == 1 for size in self.shape[runs[-1][-1] + 1 : axis]):
                runs[-1] += range(runs[-1][-1] + 1, axis + 1)
            elif self.shape[axis] != 1:
                runs.append([axis])
        total = self
        for run in reversed(runs):
            total = self.g.op("ReduceSum", total, run)
        return total

    def mean(self, axes: Iterable[int] | None = None) -> Tensor:
        chosen = self.axes(axes)
        return self.sum(chosen) / self.count(chosen)

    def count(self, axes: Iterable[int]) -> int:
        """Return the product of the sizes of these axes."""
        return math.prod(self.shape[axis] for axis in axes)

    def axes(self, axes: Iterable[int] | None) -> list[int]:
        """Return the axes as sorted, non-negative numbers. None stands for all of them."""
        if axes is None:
            return list(range(self.rank))
        return sorted(self.axis(axis) for axis in axes)

    def axis(self, axis: int) -> int:
        """Return the axis as a non-negative number."""
        if not -self.rank <= axis < self.rank:
            raise Mismatch(f"a tensor of shape {list(self.shape)} has no axis {axis}")
        return axis % self.rank


Operand = Tensor | Array | float


def as_list(result: Tensor | Sequence[Tensor]) -> list[Tensor]:
    return [result] if isinstance(result, Tensor) else list(result)


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    return parts[0] if len(parts) == 1 else parts[0].g.op("Concat", *parts, axis=axis)


def stack(parts: Sequence[Tensor], axis: int) -> Tensor:
    return concat([part.unsqueeze(axis) for part in parts], axis)


def index_into(position: int, length: int) -> int:
    """Return a position that may count from the end as a non-negative number."""
    if not -length <= position < length:
        raise Mismatch(f"there is no position {position} among {length}")
    return position % length


def add_all(parts: Sequence[Tensor]) -> Tensor:
    return sum(parts[1:], start=parts[0])
