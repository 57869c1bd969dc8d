"""Checks an array's values against what a model's input takes: numbers, gaps, text and categories."""

import math
from collections.abc import Callable, Collection, Sequence
from functools import partial

import numpy as np

from onnxfit.core.arrays import Array, Shape
from onnxfit.core.errors import Notice, Refusal, listing
from onnxfit.core.ports import InputSpec
from onnxfit.data.categories import Cells, check_categories, unknown_categories
from onnxfit.data.dataset import Dataset
from onnxfit.data.examples import chunks, first_offender


def check_kind(entry: InputSpec, source: str, dataset: Dataset) -> None:
    holds_text = source in dataset.categories
    if holds_text != entry.port.takes_text:
        held, needed = ("text", "numbers") if holds_text else ("numbers", "text")
        raise Refusal(
            "invalid_value", f"Array {source!r} holds {held}, where input {entry.port.name!r} needs {needed}."
        )


def check_values(entry: InputSpec, subject: str, source: str, dataset: Dataset, dtype: np.dtype) -> list[Notice]:
    """Refuse the values that the input cannot take, and warn of those that it takes in a way of its own."""
    array = dataset.arrays[source]
    if may_have_gaps(entry, source, dataset):
        takes_gaps = np.True_ if dataset.as_deployed else _mask_of(entry.intake.imputed, array.shape[1:])
        _refuse_values(subject, array, lambda chunk: np.isinf(chunk.astype(dtype)) | (np.isnan(chunk) & ~takes_gaps))
    elif not entry.port.takes_text:
        _check_fit(subject, array, dtype)
    if entry.port.takes_text or entry.intake.categories:
        return _check_categories(entry, subject, array, dataset.categories.get(source), dataset)
    return []


def may_have_gaps(entry: InputSpec, source: str, dataset: Dataset) -> bool:
    """A model that runs as it is may get NaN anywhere. One that is trained must fill it in itself."""
    takes_floats = entry.port.dtype is not None and entry.port.dtype.is_floating_point()
    holds_floats = dataset.arrays[source].dtype.kind == "f"
    return takes_floats and holds_floats and (dataset.as_deployed or bool(entry.intake.imputed))


def check_numbers(subject: str, array: Array) -> None:
    """Refuse text, and numbers that are not finite in float32."""
    if array.dtype.kind not in "biuf":
        raise Refusal("invalid_value", f"{subject} holds text, where the model needs numbers.", upload="dataset")
    if array.dtype.kind == "f":
        _refuse_values(subject, array, lambda chunk: ~np.isfinite(chunk.astype(np.float32)))


def _check_fit(subject: str, array: Array, dtype: np.dtype) -> None:
    check_numbers(subject, array)
    if dtype.kind == "f" or np.can_cast(array.dtype, dtype):
        return
    if found := first_offender(array, lambda chunk: chunk.astype(dtype) != chunk):
        row, value = found
        detail = f"{subject} holds {value} in row {row} (counting from 0), but the model takes {dtype}."
        raise Refusal("invalid_value", detail)


def _mask_of(columns: Collection[int], row_shape: Shape) -> Array:
    return np.isin(np.arange(math.prod(row_shape)), list(columns)).reshape(row_shape)


def _refuse_values(subject: str, array: Array, is_bad: Callable[[Array], Array]) -> None:
    if found := first_offender(array, is_bad):
        row, value = found
        detail = f"{subject} holds {value} in row {row} (counting from 0). Remove or fill in such rows."
        raise Refusal("invalid_value", detail, upload="dataset")


def missing_values(subjects: dict[str, str], dataset: Dataset) -> list[Notice]:
    """Warn once of the NaN in these arrays, each of which is given with its name in a message."""
    gaps = {source: _rows_with_nan(dataset.arrays[source]) for source in subjects}
    gaps = {source: rows for source, rows in gaps.items() if len(rows)}
    if not gaps:
        return []
    first = next(iter(gaps))
    subject = subjects[first] if len(subjects) == 1 else f"The dataset, in {listing(gaps)},"
    count = len(np.unique(np.concatenate(list(gaps.values()))))
    outcome = "The model gets NaN there." if dataset.as_deployed else "The model's Imputer fills them in."
    detail = f"{subject} lacks a value in {count:,} of {len(dataset.arrays[first]):,} rows. {outcome}"
    return [Notice("values_missing", detail)]


def _rows_with_nan(array: Array) -> Array:
    runs = [(start, np.isnan(chunk).reshape(len(chunk), -1).any(axis=1)) for start, chunk in chunks(array)]
    return np.concatenate([start + np.flatnonzero(has_nan) for start, has_nan in runs])


def _told_apart(subject: str, entry: InputSpec, dataset: Dataset) -> str:
    """A table may feed several inputs, and a warning must say which it means."""
    is_one_of_several = dataset.is_table and not dataset.choices.get("features")
    return f"{subject}, for input {entry.port.name!r}," if is_one_of_several else subject


def _check_categories(
    entry: InputSpec, subject: str, array: Array, texts: Sequence[str] | None, dataset: Dataset
) -> list[Notice]:
    subject = _told_apart(subject, entry, dataset)
    rows = array.reshape(len(array), -1)
    notices = []
    for column in range(rows.shape[1]):
        categories = entry.intake.categories.get(column)
        where = f"{subject.rstrip(',')}, at position {column} of its rows," if rows.shape[1] > 1 else subject
        cells = Cells(rows[:, column], texts, partial(_place, where))
        check_categories(cells, categories, may_be_empty=dataset.as_deployed)
        if categories:
            notices += unknown_categories(where, cells, categories)
    return notices


def _place(subject: str, row: int) -> str:
    return f"{subject.rstrip(',')}, in row {row} (counting from 0),"
