"""The names that people give their arrays, columns and folders."""

import re
from collections.abc import Collection, Sequence

INPUT_NAMES = ("x", "input", "inputs", "features", "images", "image", "data", "arr_0")
TARGET_NAMES = ("y", "labels", "label", "targets", "target", "masks", "mask", "arr_1")
CLASS_LIST_NAMES = ("classes", "class_names")
SPLITS = {"train": "train(?:ing)?", "val": "val(?:id(?:ation)?)?", "test": "test(?:ing)?"}


def split_of(name: str) -> tuple[str | None, str]:
    """Return the split that a name holds, and the rest: `x_train`, `train_x` and `trainX` are `train` and `x`."""
    for split, word in SPLITS.items():
        for pattern in (rf"(.+[_ -]|[xy]){word}", rf"{word}([_ -].+|[xy])"):
            if found := re.fullmatch(pattern, name, re.IGNORECASE):
                return split, found[1].strip("_ -")
    return None, name


def as_identifier(name: str) -> str:
    """Return the name that skl2onnx gives the input for a column: `fare paid` is `fare_paid`, and `1st` is `_1st`."""
    return re.sub(r"^(?=[0-9])|[^\w+]", "_", name)


def by_split(names: Collection[str]) -> dict[str | None, list[str]]:
    """Group the names, in the order of no split, training, validation and test."""
    groups: dict[str | None, list[str]] = {split: [] for split in (None, *SPLITS)}
    for name in names:
        groups[split_of(name)[0]].append(name)
    return groups


def find_array(arrays: Collection[str], names: Sequence[str]) -> str | None:
    """Return the array with the first of the names: exactly, or else in any case, or else beside a split's name."""
    for name in names:
        for normalised in (str, str.lower, _without_split):
            found = [key for key in arrays if normalised(key) == normalised(name)]
            if len(found) == 1:
                return found[0]
    return None


def _without_split(name: str) -> str:
    _, rest = split_of(name)
    return rest.lower()
