"""Class labels: their names, and text labels as indices."""

import numpy as np

from onnxfit.arrays import Array, Arrays
from onnxfit.data.matching import find_array
from onnxfit.data.npz import CLASS_NAME_ARRAYS
from onnxfit.errors import Refusal, listing


def is_text(array: Array) -> bool:
    return array.dtype.kind in "US"


def _text(array: Array) -> Array:
    return np.char.decode(array, "utf-8", "replace") if array.dtype.kind == "S" else np.asarray(array)


def declared_names(arrays: Arrays) -> list[str] | None:
    source = find_array(arrays, CLASS_NAME_ARRAYS)
    if source is None or arrays[source].ndim != 1 or not is_text(arrays[source]):
        return None
    return [str(name) for name in _text(arrays[source])]


def distinct_names(labels: Array) -> list[str]:
    return [str(name) for name in np.unique(_text(labels))]


def as_indices(source: str, labels: Array, names: list[str]) -> Array:
    found, inverse = np.unique(_text(labels), return_inverse=True)
    positions = {name: index for index, name in enumerate(names)}
    if unknown := [str(name) for name in found if name not in positions]:
        detail = (
            f"Array {source!r} has the labels {listing(unknown)}, which are not among the classes {listing(names)}."
        )
        raise Refusal("label_out_of_range", f"{detail} For other classes, set `replace_head` to true.")
    return np.array([positions[name] for name in found], np.int64)[inverse].reshape(labels.shape)
