"""Finds a model's inputs among a dataset's arrays, and checks that they fit."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from onnxfit.config.data import DataConfig
from onnxfit.core.arrays import Array, Arrays
from onnxfit.core.errors import Notice, Refusal, listing
from onnxfit.core.ports import InputSpec
from onnxfit.data.dataset import Dataset
from onnxfit.data.examples import Column, first_offender
from onnxfit.data.layout import arrange
from onnxfit.data.names import CLASS_LIST_NAMES, INPUT_NAMES, TARGET_NAMES, find_array
from onnxfit.data.preparation import Preparation, choose_preparation

_SAMPLE_ROWS, _SCALE_FACTOR = 16, 30


@dataclass(frozen=True)
class Feed:
    """An array on its way into one input."""

    column: Column
    preparation: Preparation
    notices: list[Notice]

    def describe(self) -> dict[str, Any]:
        column, preparation = self.column, self.preparation
        bits = {"bits": 8 * column.array.dtype.itemsize} if preparation.are_pixels else {}
        return preparation.describe(column.row_shape) | bits


def match_inputs(
    entries: Sequence[InputSpec],
    dataset: Dataset,
    targets: Collection[str | None],
    config: DataConfig,
    like: dict[str, Feed],
) -> dict[str, Feed]:
    """`like` holds the training data's feeds, when validation data is matched."""
    images = [entry for entry in entries if len(entry.shape or ()) > 3]
    feeds = {}
    for entry in entries:
        name = entry.port.name
        source = _source(name, dataset, targets, config, alone=len(entries) == 1)
        if source in dataset.categories:
            raise Refusal("invalid_value", f"Array {source!r} holds text, where input {name!r} needs numbers.")
        is_float = entry.port.dtype is not None and entry.port.dtype.is_floating_point()
        is_meant = len(entries) == 1 or (entry in images if images else is_float)
        feeds[name] = _feed(entry, source, dataset, config if is_meant else DataConfig(), like.get(name))
    return feeds


def _source(name: str, dataset: Dataset, targets: Collection[str | None], config: DataConfig, alone: bool) -> str:
    arrays = dataset.arrays
    if dataset.format == "images":
        return "images"
    named = str(config.features[0]) if config.features and not dataset.is_table and alone else None
    source = find_array(arrays, [named or name])
    if source is None and alone and not named:
        others = [key for key in arrays if key not in (*targets, *CLASS_LIST_NAMES)]
        others = others or [key for key in arrays if key.lower() not in (*TARGET_NAMES, *CLASS_LIST_NAMES)]
        source = find_array(others, INPUT_NAMES) or (others[0] if len(others) == 1 else None)
    if source is None:
        remedy = f"Name an array {name!r}" + (", or set `data.features` to the name of one." if alone else ".")
        detail = f"The dataset has no array for the model's input {name!r}; it has {listing(arrays)}. {remedy}"
        raise Refusal("missing_input", detail)
    return source


def _feed(entry: InputSpec, source: str, dataset: Dataset, config: DataConfig, like: Feed | None) -> Feed:
    port, array, from_pictures = entry.port, dataset.arrays[source], dataset.format == "images"
    subject = f"Array {source!r}" if source == port.name else f"Array {source!r}, for input {port.name!r},"
    subject = "Each pixel" if from_pictures else "The table" if dataset.is_table else subject
    if port.dtype is None or port.dtype.numpy().kind in "OUS" or port.shape == ():
        detail = f"Input {port.name!r} is not a numeric tensor with rows along its first axis, so it cannot be fed."
        raise Refusal("unsupported_input", detail)
    if any("batch" in str(dim).lower() for dim in (port.shape or ())[1:]):
        raise Refusal("unsupported_input", f"Input {port.name!r} {port.describe()} must have its batch axis first.")
    size = None if from_pictures or not config.size else entry.image_size(config.size)
    if size and not entry.image_axes:
        raise Refusal("invalid_config", f"`data.size` needs images, but input {port.name!r} takes {port.describe()}.")
    array, layout = _picture_layout(entry, array, config) if from_pictures else (array, config.layout)
    arranged = arrange(entry, "The array of images" if from_pictures else subject, array, layout, any_size=bool(size))
    if array.size == 0:
        raise Refusal("empty_dataset", f"{subject} is empty.")
    dtype = np.dtype(np.float32) if port.dtype.is_floating_point() else port.dtype.numpy()
    _check_values(subject, array, dtype)

    row_shape = list(arranged.row_shape)
    for axis, side in zip(entry.image_axes or (), size or (), strict=False):
        row_shape[axis - 1] = side
    if like and like.column.array.dtype.newbyteorder("=") == array.dtype.newbyteorder("="):
        preparation, notices = like.preparation, list[Notice]()
    else:
        preparation, notices = choose_preparation(entry, subject, array, tuple(row_shape), config, dataset)
    preparation = replace(preparation, size=size if tuple(row_shape) != arranged.row_shape else None)
    if arranged.change and not from_pictures:
        notices.append(Notice("layout_changed", f"{subject} has shape {list(array.shape)}, so {arranged.change}."))

    def prepare(batch: Array) -> Array:
        return preparation.apply(batch.reshape(len(batch), *arranged.row_shape))

    feed = Feed(Column(source, arranged.view, dtype, tuple(row_shape), prepare), preparation, notices)
    if like and like.column.array.dtype != array.dtype and (like.preparation.are_pixels or preparation.are_pixels):
        _check_same_scale(feed.column, like.column)
    return feed


def _check_same_scale(column: Column, training: Column) -> None:
    """Pixels are scaled by their type, so validation data of another type may end up on another scale."""
    values = [
        item.take(np.arange(min(len(item.array), _SAMPLE_ROWS))).astype(np.float32) for item in (column, training)
    ]
    narrow, wide = sorted(float(np.ptp(item)) for item in values)
    if narrow and wide > _SCALE_FACTOR * narrow:
        spans = [f"{item.min():.3g} to {item.max():.3g}" for item in values]
        detail = f"{column.source!r} would be fed as {spans[0]}, and the training data as {spans[1]}."
        raise Refusal("ambiguous_scaling", f"{detail} Save both as {training.array.dtype.name}, on the same scale.")


def _picture_layout(entry: InputSpec, array: Array, config: DataConfig) -> tuple[Array, str]:
    """Decoded images have their channels last. For a flat input, only the user knows where they belong."""
    if len(entry.shape or ()) == 2 and array.shape[-1] > 1:
        if config.layout is None:
            detail = f"Input {entry.port.name!r} takes flat rows, and the images have colours."
            raise Refusal("ambiguous_layout", f"{detail} Set `data.layout` to `channels_first` or `channels_last`.")
        return np.moveaxis(array, -1, 1 if config.layout == "channels_first" else -1), config.layout
    return array, "channels_last"


def _check_values(subject: str, array: Array, dtype: np.dtype) -> None:
    check_numbers(subject, array)
    if dtype.kind != "f" and not np.can_cast(array.dtype, dtype):
        if found := first_offender(array, lambda chunk: chunk.astype(dtype) != chunk):
            detail = f"{subject} holds {found[1]} in row {found[0]} (counting from 0), but the model takes {dtype}."
            raise Refusal("invalid_value", detail)


def check_numbers(subject: str, array: Array) -> None:
    if array.dtype.kind not in "biuf":
        raise Refusal("invalid_value", f"{subject} holds text, where the model needs numbers.")
    if array.dtype.kind == "f" and (found := first_offender(array, lambda c: ~np.isfinite(c.astype(np.float32)))):
        detail = f"{subject} holds {found[1]} in row {found[0]} (counting from 0). Remove or fill in such rows."
        raise Refusal("invalid_value", detail)


def count_rows(arrays: Arrays) -> int:
    counts = {name: len(array) if array.ndim else 0 for name, array in arrays.items()}
    if len(set(counts.values())) > 1:
        told = ", ".join(f"{name!r} has {count}" for name, count in counts.items())
        raise Refusal("row_mismatch", f"The arrays must have one row for each example, but {told}.")
    return next(iter(counts.values()))
