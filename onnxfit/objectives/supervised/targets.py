"""The way from a dataset's array to a term's targets, as it was decided."""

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


class TargetBinding(Decided):
    labels: Labels
    moved_axis: tuple[int, int] | None
    """From where and to where the channels of an image move."""
    dtype: str
    row_shape: Shape

    @classmethod
    def of(cls, labels: Labels, dataset: Dataset, term: Term) -> "TargetBinding":
        return cls(
            labels=labels,
            moved_axis=channel_move(dataset.arrays[labels.source], term.shape),
            dtype="int64" if term.has_indices else "float32",
            row_shape=term.target_shape,
        )

    def column(self, dataset: Dataset) -> Column:
        array = self.labels.read(dataset)
        if self.moved_axis:
            array = np.moveaxis(array, *self.moved_axis)
        return Column(self.labels.source, array, np.dtype(self.dtype), self.row_shape)


def channel_move(target: Array, row_shape: Shape) -> tuple[int, int] | None:
    """Return the move that gives images as targets the output's shape, if they need one."""
    if target.ndim != 4 or target.shape[1:] == row_shape:
        return None
    return next((move for move in ((3, 1), (1, 3)) if np.moveaxis(target, *move).shape[1:] == row_shape), None)
