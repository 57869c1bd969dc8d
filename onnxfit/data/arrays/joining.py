"""Joins the splits of each input's array, for a job that wants every row."""

from pathlib import Path

import numpy as np

from onnxfit.core.arrays import Array, Arrays
from onnxfit.core.errors import Notice, Refusal, listing
from onnxfit.core.uploads import DatasetFile
from onnxfit.data.cache import check_room, converted, mapped
from onnxfit.data.dataset import Needs
from onnxfit.data.examples import chunks
from onnxfit.data.names import INPUT_NAMES, TARGET_NAMES, by_split, find_array, split_of

Pieces = dict[str, list[str]]
"""For each input's name without a split, such as `x`, its arrays in the order of training, validation and test."""

_ADVICE = "To predict only one of them, set `data.features` to its name."


def find_pieces(arrays: Arrays, needs: Needs) -> Pieces:
    """Return the arrays of all inputs, or nothing if an input has none."""
    with_rows = [name for name, array in arrays.items() if array.ndim and len(array)]
    splits = by_split(with_rows).values()
    stems = list(dict.fromkeys(split_of(name)[1] for name in with_rows))
    pieces = {}
    for entry in needs.inputs:
        stem = _stem_for(entry.port.name, stems, needs)
        if stem is None:
            return {}
        pieces[stem] = [name for split in splits if (name := find_array(split, [stem]))]
    return pieces if all(pieces.values()) else {}


def check_pieces(arrays: Arrays, pieces: Pieces) -> None:
    """Refuse arrays that do not make one, and inputs whose rows would not line up."""
    for names in pieces.values():
        _check_alike({name: arrays[name] for name in names})
    lengths = {tuple((split_of(name)[0] or "train", len(arrays[name])) for name in names) for names in pieces.values()}
    if len(lengths) > 1:
        told = ", ".join(f"{name!r} has {len(arrays[name])}" for names in pieces.values() for name in names)
        detail = f"In each split, the inputs must have one row for each example, but {told}."
        raise Refusal("row_mismatch", detail, upload="dataset")


def describe_join(arrays: Arrays, pieces: Pieces) -> Notice:
    names = next(iter(pieces.values()))
    counts = ", then ".join(f"{len(arrays[name]):,} of {name!r}" for name in names)
    return Notice("rows_joined", f"The rows are {counts}.")


def target_names(needs: Needs) -> list[str]:
    """Return the names that a target's array may have."""
    return [*map(str, needs.config.targets), *(port.name for port in needs.outputs), *TARGET_NAMES]


def joined(file: DatasetFile, arrays: Arrays, names: list[str]) -> Array:
    """Return the named arrays as one, memory-mapped."""
    parts = [arrays[name] for name in names]
    dtype = np.result_type(*(part.dtype for part in parts))
    shape = (sum(map(len, parts)), *parts[0].shape[1:])

    def convert(folder: Path) -> None:
        check_room(file, dtype.itemsize * sum(part.size for part in parts))
        with (folder / "array").open("wb") as target:
            for part in parts:
                for _, chunk in chunks(part):
                    target.write(chunk.astype(dtype, copy=False).tobytes())

    folder, _ = converted(file, ["joined", names], convert)
    return mapped(folder / "array", dtype, shape)


def _stem_for(name: str, stems: list[str], needs: Needs) -> str | None:
    if len(needs.inputs) > 1:
        return find_array(stems, [name])
    if needs.config.features:
        return find_array(stems, [str(needs.config.features[0])])
    if found := find_array(stems, [name, *INPUT_NAMES]):
        return found
    others = [stem for stem in stems if not find_array([stem], target_names(needs))]
    return others[0] if len(others) == 1 else None


def _check_alike(parts: Arrays) -> None:
    subject = f"The arrays {listing(parts)}"
    holds_text = [part.dtype.kind in "US" for part in parts.values()]
    if any(holds_text) and not all(holds_text):
        raise Refusal("invalid_value", f"{subject} mix text and numbers. {_ADVICE}", upload="dataset")
    if len({part.shape[1:] for part in parts.values()}) > 1:
        raise Refusal("shape_mismatch", f"{subject} have rows of different shapes. {_ADVICE}", setting="data.features")
    types = {part.dtype.name for part in parts.values()}
    if len(types) > 1 and types & {"uint8", "uint16"}:
        detail = f"{subject} have different types, and pixels are scaled by their type. {_ADVICE}"
        raise Refusal("ambiguous_scaling", detail, setting="data.features")
