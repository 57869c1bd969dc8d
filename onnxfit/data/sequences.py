"""Examples whose rows differ in length. A batch is padded only as far as one of a few lengths, its bucket's."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import DTypeLike

from onnxfit.core.arrays import Array, Arrays
from onnxfit.core.decided import Decided
from onnxfit.data.examples import Column, Examples

MOST_BUCKETS = 6
_BUCKET_COST = 2000
"""The padding, in tokens of a whole job, that one more bucket must save. Each is compiled by itself."""
_CANDIDATES = 32


@dataclass(frozen=True)
class Ragged:
    """Rows of different lengths, end to end."""

    values: Array
    offsets: Array
    """Where each row starts, and then where the last one ends."""

    @property
    def lengths(self) -> Array:
        return np.diff(self.offsets)

    def row(self, index: int) -> Array:
        return self.values[self.offsets[index] : self.offsets[index + 1]]

    def mask(self, rows: Array, width: int) -> Array:
        return np.asarray(np.arange(width) < (self.offsets[rows + 1] - self.offsets[rows])[:, None])

    def padded(self, rows: Array, width: int, fill: int) -> Array:
        """Return these rows, filled up or cut on the right."""
        mask = self.mask(rows, width)
        result = np.full(mask.shape, fill, np.int64)
        result[mask] = self.values[(self.offsets[rows, None] + np.arange(width))[mask]]
        return result

    def column(self, source: str, width: int, fill: int, dtype: DTypeLike = np.int64) -> Column:
        positions = np.arange(len(self.offsets) - 1)
        return Column(source, positions, np.dtype(dtype), (width,), lambda rows: self.padded(rows, width, fill))


class Buckets(Decided):
    lengths: list[int]
    """In rising order."""
    tokens_a_pass: int | None = None
    """A batch with more, padding included, is split into passes."""

    def index_of(self, lengths: Array) -> Array:
        return np.asarray(np.searchsorted(self.lengths, lengths))

    def rows_a_pass(self, length: int, most: int) -> int:
        if self.tokens_a_pass is None:
            return most
        passes = math.ceil(most / max(1, self.tokens_a_pass // length))
        return math.ceil(most / passes)


@dataclass(frozen=True)
class Sequences(Examples):
    lengths: Array
    """Of each row of the columns."""
    padded: Collection[str]
    """The columns that have a value for each position. They are as wide as their longest row."""
    buckets: Buckets
    pads_to_longest: bool = False

    def batch(self, indices: Array, names: Collection[str] | None = None) -> Arrays:
        return self._cut(indices, self._length_for(indices), names)

    def filled_batches(self, size: int) -> Iterator[tuple[Arrays, int]]:
        for start, length, rows in self._runs(size):
            real = min(rows, len(self) - start)
            yield self._cut(start + np.arange(rows) % real, length), real

    def batch_count(self, size: int) -> int:
        return sum(1 for _ in self._runs(size))

    def epoch_order(self, rng: np.random.Generator, batch_size: int) -> Array:
        """Rows of one bucket share their batches, and the batches are shuffled."""
        order = rng.permutation(len(self))[: len(self) - len(self) % batch_size]
        buckets = self.buckets.index_of(self.lengths[self.rows[order]])
        batches = order[np.argsort(buckets, kind="stable")].reshape(-1, batch_size)
        return rng.permutation(batches).ravel()

    def one_of_each_shape(self) -> list[Arrays]:
        used = np.unique(self.buckets.index_of(self.lengths[self.rows]))
        indices = [-1] if self.pads_to_longest else used[::-1]
        return [self._cut(np.arange(1), self.buckets.lengths[index]) for index in indices]

    def rows_a_pass(self, batch: Arrays, most: int) -> int:
        return self.buckets.rows_a_pass(max(batch[name].shape[1] for name in self.padded), most)

    def at_one_shape(self) -> "Sequences":
        return replace(self, pads_to_longest=True)

    def in_quickest_order(self) -> Examples:
        return self.subset(np.argsort(self.lengths[self.rows], kind="stable"))

    def _length_for(self, indices: Array) -> int:
        longest = self.lengths[self.rows[indices]].max()
        return self.buckets.lengths[-1 if self.pads_to_longest else self.buckets.index_of(longest)]

    def _cut(self, indices: Array, length: int, names: Collection[str] | None = None) -> Arrays:
        whole = super().batch(indices, names)
        return {name: np.ascontiguousarray(x[:, :length]) if name in self.padded else x for name, x in whole.items()}

    def _runs(self, size: int) -> Iterator[tuple[int, int, int]]:
        """Yield each batch's first row, its length and its number of rows."""
        start = 0
        while start < len(self):
            length = self._length_for(np.arange(start, min(start + size, len(self))))
            rows = self.buckets.rows_a_pass(length, size)
            yield start, length, rows
            start += rows


def choose_lengths(needed: Array, rows_each: int, longest: int) -> list[int]:
    """Return the few lengths that waste the least. `needed` has each batch's longest row, and `longest` is the last.

    `rows_each` counts the rows that the job runs for each of those batches.
    """
    needed = np.sort(needed)
    candidates = np.unique([*np.quantile(needed, np.linspace(0, 1, _CANDIDATES), method="higher"), longest])

    def cost(lengths: list[int]) -> float:
        batches = np.diff(np.searchsorted(needed, lengths, "right"), prepend=0)
        return float(batches @ lengths) * rows_each + _BUCKET_COST * len(lengths)

    # For each candidate, the best lengths that end with it. Longer batches count alike, as padded to the longest.
    ending_at: list[list[int]] = [[] for _ in candidates]
    best = [longest]
    for _ in range(MOST_BUCKETS - 1):
        ending_at = [
            min(([*front, int(length)] for front in [[], *ending_at[:index]]), key=lambda x: cost([*x, longest]))
            for index, length in enumerate(candidates[:-1])
        ]
        best = min([best, *([*front, longest] for front in ending_at)], key=cost)
    return best
