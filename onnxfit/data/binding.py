"""How an array of a dataset becomes one of the model's inputs. Nothing here guesses."""

from typing import Any

import numpy as np

from onnxfit.core.arrays import Array, Shape
from onnxfit.core.decided import Decided
from onnxfit.core.text import numbers_of
from onnxfit.data.dataset import Dataset
from onnxfit.data.examples import Column
from onnxfit.data.images.pictures import resize_plane


class View(Decided):
    """Another arrangement of an array's axes, in the order of its steps. Axes count the rows' own as 0."""

    split_rows: Shape | None = None
    """The shape that each row is unfolded to."""
    move_axis: tuple[int, int] | None = None
    """Where the channels are, and where they go."""
    repeat_to: Shape | None = None
    """The shape that each row is broadcast to."""
    row_shape: Shape
    """The shape that each row ends with. That may take a copy, so it is given one batch at a time."""

    def of(self, array: Array) -> Array:
        """Take every step but the last, without a copy."""
        if self.split_rows is not None:
            array = array.reshape(len(array), *self.split_rows)
        if self.move_axis is not None:
            array = np.moveaxis(array, *self.move_axis)
        if self.repeat_to is not None:
            array = np.broadcast_to(array, (len(array), *self.repeat_to))
        return array


class Preparation(Decided):
    """What is done to an input's values, in the order of the steps. Inference must do the same."""

    channel_axis: int | None = None
    image_axes: tuple[int, int] | None = None
    takes_colours: bool = False
    """The input has three channels."""
    size: tuple[int, int] | None = None
    to_bgr: bool = False
    divide_by: int | float = 1
    mean: list[float] | None = None
    std: list[float] | None = None
    are_pixels: bool = False

    @property
    def scales(self) -> bool:
        return self.divide_by != 1 or bool(self.mean or self.std)

    def apply(self, batch: Array, in_float64: bool = False) -> Array:
        axis = self.channel_axis or batch.ndim - 1
        if self.size:
            batch = self._resized(batch, self.size)
        if self.to_bgr:
            batch = np.flip(batch, axis)
        if self.scales:
            batch = self._scaled(batch, axis, in_float64)
        return batch

    def _resized(self, batch: Array, size: tuple[int, int]) -> Array:
        assert self.image_axes is not None
        planes = np.moveaxis(batch, self.image_axes, (-2, -1))
        resized = np.stack([resize_plane(plane, size) for plane in planes.reshape(-1, *planes.shape[-2:])])
        return np.moveaxis(resized.reshape(*planes.shape[:-2], *size), (-2, -1), self.image_axes)

    def _scaled(self, batch: Array, axis: int, in_float64: bool) -> Array:
        dtype = np.float64 if in_float64 or batch.dtype.itemsize == 8 else np.float32
        along_axis = (-1,) + (1,) * (batch.ndim - 1 - axis)
        batch = np.array(batch, dtype, order="C")
        batch /= dtype(self.divide_by)
        if self.mean:
            batch -= np.array(self.mean, dtype).reshape(along_axis)
        if self.std:
            batch /= np.array(self.std, dtype).reshape(along_axis)
        return batch


class InputBinding(Decided):
    """All that was decided about one input and one dataset."""

    source: str
    """The array's name in the dataset."""
    source_bits: int
    view: View
    preparation: Preparation
    dtype: str
    row_shape: Shape
    """The shape of a row as the model gets it."""
    is_text: bool = False
    """The array holds codes of texts. A deployed model gets those texts, and the engines get their numbers."""

    def column(self, dataset: Dataset) -> Column:
        array = self.view.of(dataset.arrays[self.source])
        if self.is_text:
            texts = dataset.categories[self.source]
            fed = np.array(texts, object) if self.dtype == "object" else numbers_of(texts)
            return Column(self.source, array, fed.dtype, self.row_shape, fed.take)
        return Column(self.source, array, np.dtype(self.dtype), self.row_shape, self._prepare)

    def _prepare(self, batch: Array) -> Array:
        return self.preparation.apply(batch.reshape(len(batch), *self.view.row_shape), self.dtype == "float64")

    def describe(self) -> dict[str, Any]:
        """Return the input's entry for reports and for the model's metadata."""
        steps = self.preparation
        described: dict[str, Any] = {"shape": list(self.row_shape)}
        if steps.channel_axis:
            described["layout"] = "channels_first" if steps.channel_axis == 1 else "channels_last"
        if steps.image_axes and (steps.are_pixels or steps.size or steps.to_bgr):
            order = "bgr" if steps.to_bgr else "rgb"
            described["size"] = [self.row_shape[axis - 1] for axis in steps.image_axes]
            described["channel_order"] = order if steps.takes_colours else None
        described |= {"pixels": steps.are_pixels, "divide_by": steps.divide_by, "mean": steps.mean, "std": steps.std}
        if steps.are_pixels:
            described["bits"] = self.source_bits
        return described
