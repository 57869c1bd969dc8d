"""Class labels: their names, their order, and text labels as indices."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from onnxfit.core.arrays import Array
from onnxfit.core.errors import Notice, Refusal, listing
from onnxfit.data import remedies
from onnxfit.data.examples import chunks, first_offender
from onnxfit.data.tables.names import folded


def are_numbers(texts: Collection[str]) -> bool:
    """Tell whether every text could be a class index."""
    return all(text.isascii() and text.isdigit() and len(text) < 10 for text in texts)


def has_numerals(names: Collection[str]) -> bool:
    """Tell whether any class has a number for its name."""
    return any(re.fullmatch(r"-?\d+(\.\d+)?", name) for name in names)


def has_spelled_numerals(names: Collection[str]) -> bool:
    """Tell whether any class has a name such as `01` or `1.50`, which is lost when it is read as a number."""
    return has_numerals([name for name in names if not re.fullmatch(r"0|-?[1-9]\d*", name)])


def are_whole(array: Array) -> bool:
    return first_offender(array, lambda chunk: chunk != np.floor(chunk)) is None


def are_within_unit(array: Array) -> bool:
    return first_offender(array, lambda chunk: (chunk < 0) | (chunk > 1)) is None


def distinct(array: Array, ignored: int) -> Array:
    """Return the whole numbers that are there, in rising order."""
    present = np.unique(np.concatenate([np.unique(chunk) for _, chunk in chunks(array)]))
    whole = np.clip(present.astype(float), -(2**53), 2**53).astype(np.int64)
    return np.asarray(whole[whole != ignored])


def are_among(array: Array, names: Collection[str]) -> bool:
    """Tell whether each row is one number, and that number is the name of a class."""
    numerals = [float(name) for name in names if has_numerals([name])]
    if not (numerals and array.ndim and array.size == len(array) and array.dtype.kind in "iuf"):
        return False
    return not first_offender(array, lambda chunk: ~np.isin(chunk, numerals))


def in_order(texts: Collection[str]) -> list[str]:
    """Sort classes as PyTorch and Keras sort folders, except that numbers go by their value."""
    return sorted(texts, key=int) if are_numbers(texts) else sorted(texts)


def merged_spellings(texts: Sequence[str], codes: Array, outputs: Collection[int]) -> tuple[list[str], list[Notice]]:
    """Return the classes of typed labels, each in its commonest spelling.

    Labels that differ only in case or spacing are one class, unless the model has an output for each spelling.
    `outputs` are the sizes of the model's outputs.
    """
    counts = np.zeros(len(texts), np.int64)
    for _, chunk in chunks(codes):
        counts += np.bincount(chunk.ravel(), minlength=len(texts))
    spellings: dict[str, Counter[str]] = {}
    for text, count in zip(texts, counts, strict=True):
        spellings.setdefault(folded(text), Counter())[text] = int(count)
    if len(texts) in outputs and len(spellings) not in outputs:
        return in_order(texts), []
    names = [spellings[key].most_common(1)[0][0] for key in in_order(spellings)]
    if strays := [text for text in texts if text not in names]:
        detail = f"The labels {listing(strays)} are taken for other spellings of a class."
        return names, [Notice("labels_merged", f"{detail} To keep them apart, list every class in `data.classes`.")]
    return names, []


def as_indices(source: str, codes: Array, texts: Sequence[str], names: Sequence[str]) -> Array:
    """Turn codes of `texts` into indices of the class `names`. `source` is the array's name."""
    if not names:
        detail = (
            f"{source!r} has the labels {listing(texts)}, but the training data's classes are only numbered. "
            "List their names in `data.classes`."
        )
        raise Refusal("label_out_of_range", detail, setting="data.classes", upload="dataset")
    exact = {name: index for index, name in enumerate(names)}
    alike = {folded(name): index for index, name in enumerate(names)}
    positions = alike | exact
    found = [positions.get(text, positions.get(folded(text))) for text in texts]
    if unknown := [text for text, index in zip(texts, found, strict=True) if index is None]:
        detail = f"{source!r} has the labels {listing(unknown)}, which are not among the classes {listing(names)}."
        if len(texts) <= len(names):
            detail += " If they are other names for those, list one for each in `data.classes`."
        raise _other_classes(detail, "data.classes")
    return np.asarray(np.array(found, np.int32)[codes])


def renumbered(source: str, array: Array, own: Sequence[str] | None, names: Sequence[str], ignored: int) -> Array:
    """Turn labels that are numbers into indices of the class `names`.

    The numbers index the dataset's `own` class names, or else are names themselves. The value `ignored` stays.
    """
    has_rows_of_scores = array.size != len(array) and array.dtype.kind == "f"
    if has_rows_of_scores and own and len(own) in array.shape[1:]:
        detail = (
            f"The rows of {source!r} are in the order {listing(own)}, but the classes are {listing(names)}. "
            "Save the labels as indices."
        )
        raise _other_classes(detail, "replace_head")
    values, codes = np.unique(array, return_inverse=True)
    counted = values != np.int64(ignored)
    texts = [_name_of(value, own or ()) for value in values[counted].tolist()]
    indices = np.full(len(values), ignored, np.int32)
    indices[counted] = as_indices(source, np.arange(len(texts)), texts, names)
    return np.asarray(indices[codes].reshape(array.shape))


def _name_of(label: float, own: Sequence[str]) -> str:
    if label != int(label):
        return str(label)
    index = int(label)
    return own[index] if 0 <= index < len(own) else str(index)


def _other_classes(detail: str, setting: str) -> Refusal:
    return Refusal("label_out_of_range", detail, remedies=[remedies.NEW_HEAD], setting=setting, upload="dataset")
