"""The way from a dataset's array to a term's targets, as it was decided."""

from dataclasses import dataclass

import numpy as np

from onnxfit.core.arrays import Array, Shape
from onnxfit.core.decided import Decided
from onnxfit.data.dataset import Dataset
from onnxfit.data.examples import Column
from onnxfit.objectives.supervised.terms import Term


class Labels(Decided):
    """An array of the dataset, with the class index of each of its labels if they are not indices already."""

    source: str
    index_by_text: dict[str, int] | None = None
    index_by_number: list[tuple[float, int]] | None = None
    """In rising order of the numbers."""

    def read(self, dataset: Dataset) -> Array:
        array = dataset.arrays[self.source]
        if self.index_by_text is not None:
            indices = [self.index_by_text[text] for text in dataset.categories[self.source]]
            return np.asarray(np.array(indices, np.int32)[array])
        if self.index_by_number is not None:
            numbers = np.array([number for number, _ in self.index_by_number])
            indices = [index for _, index in self.index_by_number]
            return np.asarray(np.array(indices, np.int32)[np.searchsorted(numbers, array)])
        return array


class Shift(Decided):
    """Gives each position the label of the next one."""

    ignored: int
    """The label of the last position, and of padding."""
    mask: str | None
    """The array that is 0 for padding."""


@dataclass(frozen=True, kw_only=True)
class _ShiftedColumn(Column):
    ignored: int
    mask: Array | None

    def take(self, rows: Array) -> Array:
        labels = super().take(rows).reshape(len(rows), -1)
        shifted = np.full_like(labels, self.ignored)
        shifted[:, :-1] = labels[:, 1:]
        if self.mask is not None:
            is_padding = self.mask[rows].reshape(labels.shape) == 0
            shifted[:, :-1][is_padding[:, :-1] | is_padding[:, 1:]] = self.ignored
        return shifted.reshape(len(rows), *self.row_shape)


class TargetBinding(Decided):
    labels: Labels
    moved_axis: tuple[int, int] | None
    """From where and to where the channels of an image move."""
    dtype: str
    row_shape: Shape
    shift: Shift | None = None

    @classmethod
    def of(cls, labels: Labels, dataset: Dataset, term: Term, shift: Shift | None = None) -> "TargetBinding":
        return cls(
            labels=labels,
            moved_axis=channel_move(dataset.arrays[labels.source], term.shape),
            dtype="int64" if term.has_indices else "float32",
            row_shape=term.target_shape,
            shift=shift,
        )

    def column(self, dataset: Dataset) -> Column:
        array = self.labels.read(dataset)
        if self.moved_axis:
            array = np.moveaxis(array, *self.moved_axis)
        dtype = np.dtype(self.dtype)
        if self.shift is None:
            return Column(self.labels.source, array, dtype, self.row_shape)
        mask = dataset.arrays[self.shift.mask] if self.shift.mask else None
        return _ShiftedColumn(self.labels.source, array, dtype, self.row_shape, ignored=self.shift.ignored, mask=mask)


def channel_move(target: Array, row_shape: Shape) -> tuple[int, int] | None:
    """Return the move that gives images as targets the output's shape, if they need one."""
    if target.ndim != 4 or target.shape[1:] == row_shape:
        return None
    return next((move for move in ((3, 1), (1, 3)) if np.moveaxis(target, *move).shape[1:] == row_shape), None)
