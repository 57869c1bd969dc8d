"""Where a model's values hold the rows of a batch. A dataset, a target and a loss always have them first."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, Self, TypeVar

import numpy as np

from onnxfit.core.arrays import Array, Arrays, Shape

_SHOWN_VALUES = 16


class _Shaped(Protocol):
    """An array, or a tensor of the compiler."""

    @property
    def shape(self) -> Any: ...

    def reshape(self, shape: Any, /) -> Any: ...

    def transpose(self, order: Any, /) -> Any: ...


_X = TypeVar("_X", bound=_Shaped)


@dataclass(frozen=True)
class Place:
    """Where one value has its rows."""

    axis: int | None = 0
    """None if the value belongs to one row, and has no axis for it."""
    merged_behind: int | None = None
    """Set if the axis holds more than rows: the size that comes before them. It is 1 in `[N*T]`, and T in `[T*N]`."""

    def rows_first(self, x: _X, rows: int) -> _X:
        shape = list(x.shape)
        moved: _X
        if self.axis is None:
            moved = x.reshape([1, *shape])
        elif self.merged_behind is None:
            moved = x.transpose(_moved(len(shape), self.axis, 0))
        else:
            before, size, after = shape[: self.axis], shape[self.axis] // rows, shape[self.axis + 1 :]
            split = x.reshape([*before, self.merged_behind, rows, size // self.merged_behind, *after])
            moved = split.transpose(_moved(len(shape) + 2, self.axis + 1, 0)).reshape([rows, *before, size, *after])
        return moved

    def as_in_model(self, x: _X) -> _X:
        """Undo `rows_first`."""
        rows, *shape = x.shape
        moved: _X
        if self.axis is None:
            moved = x.reshape(shape)
        elif self.merged_behind is None:
            moved = x.transpose(_moved(len(shape) + 1, 0, self.axis))
        else:
            before, size, after = shape[: self.axis], shape[self.axis], shape[self.axis + 1 :]
            split = x.reshape([rows, *before, self.merged_behind, size // self.merged_behind, *after])
            moved = split.transpose(_moved(len(shape) + 2, 0, self.axis + 1)).reshape([*before, rows * size, *after])
        return moved

    def axis_with_rows_first(self, axis: int) -> int:
        """Return where one of the value's axes lies after `rows_first`."""
        if self.axis is None or self.merged_behind is not None or axis < self.axis:
            return axis + 1
        return 0 if axis == self.axis else axis


FIRST = Place()
NOWHERE = Place(None)


@dataclass(frozen=True)
class Constant:
    """The value of an input that is the same in every row."""

    text: str
    """The value as JSON that may hold infinities, as a mask does. It is broadcast to `shape`."""
    dtype: str
    shape: Shape
    """Without the batch axis."""
    axis: int | None
    """The batch axis, along which it is repeated."""

    @classmethod
    def of(cls, value: Array, shape: Shape, axis: int | None) -> Self:
        return cls(json.dumps(value.tolist()), value.dtype.name, shape, axis)

    def for_rows(self, rows: int) -> Array:
        row = np.broadcast_to(np.array(json.loads(self.text), self.dtype), self.shape)
        return row.copy() if self.axis is None else np.stack([row] * rows, self.axis)

    def describe(self) -> dict[str, Any]:
        """A large value is left out."""
        value = np.array(json.loads(self.text), self.dtype)
        is_shown = value.size <= _SHOWN_VALUES and np.isfinite(value).all()
        return {"shape": list(self.shape), "value": value.tolist() if is_shown else None}


@dataclass(frozen=True)
class RowLayout:
    """The way from a batch with its rows first to a model's inputs, and back from its outputs."""

    places: dict[str, Place] = field(default_factory=dict)
    """By the value's name. One that is not listed is taken as it is."""
    constants: dict[str, Constant] = field(default_factory=dict)
    """The inputs that do not come from the batch."""
    repeated_weights: dict[str, int] = field(default_factory=dict)
    """The weights that an exporter repeated for each row of a fixed batch, such as a class token, with that axis."""

    def place(self, name: str) -> Place:
        return self.places.get(name, FIRST)

    def with_places(self, places: Mapping[str, Place]) -> Self:
        return replace(self, places={**self.places, **places})

    @property
    def is_plain(self) -> bool:
        """Tell whether every value has its rows first."""
        return set(self.places.values()) <= {FIRST}

    def as_in_model(self, name: str, x: _X) -> _X:
        return x if self.place(name) == FIRST else self.place(name).as_in_model(x)

    def rows_first(self, name: str, x: _X, rows: int) -> _X:
        return x if self.place(name) == FIRST else self.place(name).rows_first(x, rows)

    def feeds(self, batch: Arrays) -> Arrays:
        """Return the batch as the model takes it."""
        rows = rows_of(batch)
        fed = {name: self.as_in_model(name, array) for name, array in batch.items()}
        return fed | {name: constant.for_rows(rows) for name, constant in self.constants.items()}

    def describe(self) -> dict[str, Any]:
        """Return what a job shows."""
        axes = {name: place.axis for name, place in self.places.items()}
        return {
            "batch_axes": axes | {name: constant.axis for name, constant in self.constants.items()},
            "constants": {name: constant.describe() for name, constant in self.constants.items()},
        }


ROWS_FIRST = RowLayout()


def rows_of(batch: Mapping[str, _Shaped]) -> int:
    return int(next(iter(batch.values())).shape[0])


def _moved(rank: int, source: int, destination: int) -> list[int]:
    order = list(range(rank))
    order.insert(destination, order.pop(source))
    return order
