"""Finds a model's inputs among a dataset's arrays, and checks that they fit."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxfit.config.data import DataConfig
from onnxfit.core.arrays import Array, Arrays
from onnxfit.core.errors import Notice, Refusal, listing
from onnxfit.core.ports import InputSpec, Port
from onnxfit.data import remedies
from onnxfit.data.binding import InputBinding, Preparation
from onnxfit.data.damage import dataset_blamed
from onnxfit.data.dataset import Dataset
from onnxfit.data.examples import Column
from onnxfit.data.layout import arrange, arrange_pictures
from onnxfit.data.names import CLASS_LIST_NAMES, INPUT_NAMES, TARGET_NAMES, as_identifier, find_array
from onnxfit.data.preparation import choose_preparation
from onnxfit.data.values import check_kind, check_numbers, check_values, may_have_gaps, missing_values

__all__ = ["Feed", "InputBinding", "check_numbers", "count_rows", "match_inputs"]

_SAMPLE_ROWS = 16
_SCALE_FACTOR = 30
"""Values whose ranges differ by more than this are on different scales."""


@dataclass(frozen=True)
class Feed:
    """An array on its way into one input."""

    binding: InputBinding
    column: Column
    notices: list[Notice]

    @property
    def preparation(self) -> Preparation:
        return self.binding.preparation

    def describe(self) -> dict[str, Any]:
        return self.binding.describe()


def match_inputs(
    entries: Sequence[InputSpec],
    dataset: Dataset,
    targets: Collection[str | None],
    config: DataConfig,
    like: dict[str, Feed],
) -> dict[str, Feed]:
    """Decide how each input is fed. `like` holds the training data's feeds, when validation data is matched."""
    configured = _configured_inputs(entries)
    feeds = {}
    with_gaps = {}
    with dataset_blamed():
        for entry in entries:
            name = entry.port.name
            source = _source(name, dataset, targets, config, alone=len(entries) == 1)
            check_kind(entry, source, dataset)
            feeds[name] = _feed(entry, source, dataset, config if name in configured else DataConfig(), like.get(name))
            if may_have_gaps(entry, source, dataset):
                with_gaps[source] = _subject(entry.port, source, dataset)
    if with_gaps:
        next(iter(feeds.values())).notices.extend(missing_values(with_gaps, dataset))
    return feeds


def _configured_inputs(entries: Sequence[InputSpec]) -> list[str]:
    """Return the inputs that the config's size and scaling apply to: a lone one, else images, else floats."""
    if len(entries) == 1:
        return [entries[0].port.name]
    if images := [entry.port.name for entry in entries if len(entry.shape or ()) > 3]:
        return images
    return [entry.port.name for entry in entries if entry.port.dtype and entry.port.dtype.is_floating_point()]


def _source(name: str, dataset: Dataset, targets: Collection[str | None], config: DataConfig, alone: bool) -> str:
    """Return the name of the array that feeds an input. `alone` says that the model has no other input."""
    arrays = dataset.arrays
    if dataset.format == "images":
        return "images"
    if alone and config.features and not dataset.is_table:
        source = find_array(arrays, [str(config.features[0])])
    else:
        source = find_array(arrays, [name]) or next((key for key in arrays if as_identifier(key) == name), None)
        if source is None and alone:
            source = _likeliest_input(arrays, targets)
    if source is not None:
        return source
    detail = (
        f"The dataset has no array for the model's input {name!r}; it has {listing(arrays)}. Name an array {name!r}"
    )
    if alone:
        detail += ", or set `data.features` to the name of one."
        raise Refusal("missing_input", detail, setting="data.features")
    raise Refusal("missing_input", f"{detail}.")


def _likeliest_input(arrays: Arrays, targets: Collection[str | None]) -> str | None:
    others = [name for name in arrays if name not in (*targets, *CLASS_LIST_NAMES)]
    if not others:  # An autoencoder's input is also its target.
        others = [name for name in arrays if name.lower() not in (*TARGET_NAMES, *CLASS_LIST_NAMES)]
    if len(others) == 1:
        return others[0]
    return find_array(others, INPUT_NAMES)


def _feed(entry: InputSpec, source: str, dataset: Dataset, config: DataConfig, like: Feed | None) -> Feed:
    array = dataset.arrays[source]
    subject = _subject(entry.port, source, dataset)
    dtype = _fed_type(entry.port, dataset.as_deployed)
    if dataset.format == "images":
        size = None  # The reader has resized them.
        arrangement = arrange_pictures(entry, array, config.layout)
    else:
        size = _wanted_size(entry, config)
        arrangement = arrange(entry, subject, array, config.layout, any_size=size is not None)
    if array.size == 0:
        raise Refusal("empty_dataset", f"{subject} is empty.")
    remarks = check_values(entry, subject, source, dataset, dtype)

    sizes = list(arrangement.view.row_shape)
    for axis, side in zip(entry.image_axes or (), size or (), strict=False):
        sizes[axis - 1] = side
    row_shape = tuple(sizes)
    notices: list[Notice] = []
    if like and like.column.array.dtype.newbyteorder("=") == array.dtype.newbyteorder("="):
        preparation = like.preparation
    else:
        preparation, notices = choose_preparation(entry, subject, array, row_shape, config, dataset)
    if arrangement.change:
        notices.append(Notice("layout_changed", f"{subject} has shape {list(array.shape)}, so {arrangement.change}."))

    needs_resizing = row_shape != arrangement.view.row_shape
    binding = InputBinding(
        source=source,
        source_bits=8 * array.dtype.itemsize,
        view=arrangement.view,
        preparation=preparation.model_copy(update={"size": size if needs_resizing else None}),
        dtype=dtype.name,
        row_shape=row_shape,
        is_text=entry.port.takes_text,
    )
    feed = Feed(binding, binding.column(dataset), notices + remarks)
    if like and like.column.array.dtype != array.dtype and (like.preparation.are_pixels or preparation.are_pixels):
        _check_same_scale(feed.column, like.column)
    return feed


def _subject(port: Port, source: str, dataset: Dataset) -> str:
    """Return what a sentence about the input's values starts with."""
    if dataset.format == "images":
        return "Each pixel"
    if dataset.is_table:
        return "The table"
    if source == port.name:
        return f"Array {source!r}"
    return f"Array {source!r}, for input {port.name!r},"


def _fed_type(port: Port, as_deployed: bool) -> np.dtype:
    """Return the type that an input is fed in, or refuse an input that no dataset can feed."""
    if port.dtype is None:
        detail = f"Input {port.name!r} is not a tensor, so it cannot be fed."
        raise Refusal("unsupported_input", detail, upload="model")
    if port.takes_text:
        return np.dtype(object if as_deployed else np.int64)
    declared = port.dtype.numpy()
    if not port.dtype.is_floating_point() or (as_deployed and declared == np.float64):
        return declared
    return np.dtype(np.float32)


def _wanted_size(entry: InputSpec, config: DataConfig) -> tuple[int, int] | None:
    if config.size is None:
        return None
    if not entry.image_axes:
        detail = f"`data.size` needs images, but input {entry.port.name!r} takes {entry.port.describe()}."
        raise Refusal("invalid_config", detail, remedies=[remedies.NO_RESIZING], setting="data.size")
    return entry.image_size(config.size)


def _check_same_scale(validation: Column, training: Column) -> None:
    """Pixels are scaled by their type, so validation data of another type may end up on another scale."""
    samples = [_sample(validation), _sample(training)]
    narrow, wide = sorted(float(np.ptp(sample)) for sample in samples)
    if narrow and wide > _SCALE_FACTOR * narrow:
        spans = [f"{sample.min():.3g} to {sample.max():.3g}" for sample in samples]
        detail = f"{validation.source!r} would be fed as {spans[0]}, and the training data as {spans[1]}."
        raise Refusal("ambiguous_scaling", f"{detail} Save both as {training.array.dtype.name}, on the same scale.")


def _sample(column: Column) -> Array:
    return column.take(np.arange(min(len(column.array), _SAMPLE_ROWS))).astype(np.float32)


def count_rows(arrays: Arrays) -> int:
    """Return the number of rows that the arrays share, or refuse them."""
    counts = {name: len(array) if array.ndim else 0 for name, array in arrays.items()}
    if len(set(counts.values())) > 1:
        told = ", ".join(f"{name!r} has {count}" for name, count in counts.items())
        raise Refusal("row_mismatch", f"The arrays must have one row for each example, but {told}.", upload="dataset")
    return next(iter(counts.values()))
