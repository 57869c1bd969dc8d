"""A dataset as the graph takes it: one column for each input and target, converted a batch at a time."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from onnxfit.core.arrays import Array, Arrays, Shape

_CHUNK_VALUES = 1 << 22


@dataclass(frozen=True)
class Column:
    """One input or target, with a row for each example."""

    source: str
    """The array's name in the dataset."""
    array: Array
    dtype: np.dtype
    row_shape: Shape
    prepare: Callable[[Array], Array] = np.asarray

    def take(self, rows: Array) -> Array:
        return np.ascontiguousarray(self.prepare(self.array[rows]), self.dtype).reshape(len(rows), *self.row_shape)


@dataclass(frozen=True)
class Examples:
    """Some rows of a dataset, such as those for training."""

    columns: dict[str, Column]
    rows: Array
    """The positions in the columns that belong to these examples."""
    names: Sequence[str] | None = field(default=None, kw_only=True)
    """The file name at each position in the columns, if they have one."""

    def __len__(self) -> int:
        return len(self.rows)

    def batch(self, indices: Array, names: Collection[str] | None = None) -> Arrays:
        rows = self.rows[indices]
        return {name: self.columns[name].take(rows) for name in (self.columns if names is None else names)}

    def first(self, count: int, names: Collection[str] | None = None) -> Arrays:
        """Return the first examples as a batch, repeated if there are too few."""
        return self.batch(np.arange(count) % len(self), names)

    def filled_batches(self, size: int) -> Iterator[tuple[Arrays, int]]:
        """Yield all rows in their order, with each batch's number of real rows. The first rows fill the last one up."""
        for start in range(0, len(self), size):
            yield self.batch(np.arange(start, start + size) % len(self)), min(size, len(self) - start)

    def batch_count(self, size: int) -> int:
        return math.ceil(len(self) / size)

    def epoch_order(self, rng: np.random.Generator, batch_size: int) -> Array:
        return rng.permutation(len(self))

    def one_of_each_shape(self) -> list[Arrays]:
        """Return a row in each shape that a batch can have, the largest first."""
        return [self.first(1)]

    def rows_a_pass(self, batch: Arrays, most: int) -> int:
        """Return how many rows of this batch's shape run at once."""
        return most

    def at_one_shape(self) -> "Examples":
        """Return the same rows, in the same batches, all in the largest shape."""
        return self

    def in_quickest_order(self) -> "Examples":
        """Return the rows for a measurement, where their order does not matter."""
        return self

    def subset(self, indices: Array) -> "Examples":
        return replace(self, rows=self.rows[indices])

    def sample(self, count: int, seed: int) -> "Examples":
        return self.subset(np.sort(np.random.default_rng(seed).permutation(len(self))[:count]))

    def split(self, share: float, seed: int, labels: Array | None = None) -> tuple["Examples", "Examples | None"]:
        """Return training and validation examples, each in their order. With labels, each class gives that share."""
        held_out = min(round(len(self) * share), len(self) - 1)
        if held_out == 0:
            return self, None
        order = np.random.default_rng(seed).permutation(len(self))
        if labels is not None:
            order = order[np.argsort(labels[order], kind="stable")]
        evenly_spaced = ((np.arange(held_out) + 0.5) * len(self) / held_out).astype(int)
        chosen = np.zeros(len(self), bool)
        chosen[order[evenly_spaced]] = True
        return self.subset(np.flatnonzero(~chosen)), self.subset(np.flatnonzero(chosen))


def chunks(array: Array) -> Iterator[tuple[int, Array]]:
    """Yield runs of rows with their first position, so that a scan's memory does not grow with the dataset."""
    step = max(1, _CHUNK_VALUES // max(1, array[:1].size))
    return ((start, np.asarray(array[start : start + step])) for start in range(0, len(array), step))


def first_offender(array: Array, is_bad: Callable[[Array], Array]) -> tuple[int, float] | None:
    """Return the first row where `is_bad` holds, and the value there."""
    for start, chunk in chunks(array):
        with np.errstate(all="ignore"):
            bad = is_bad(chunk)
        if bad.any():
            position = np.unravel_index(bad.argmax(), bad.shape)
            return start + int(position[0]), chunk[position].flat[0].item()
    return None
