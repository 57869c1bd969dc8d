"""The names that people give their arrays, columns and folders."""

import re
from collections.abc import Collection, Sequence

INPUT_NAMES = ("x", "input", "inputs", "features", "images", "image", "data", "arr_0")
TARGET_NAMES = ("y", "labels", "label", "targets", "target", "masks", "mask", "arr_1")
CLASS_LIST_NAMES = ("classes", "class_names")
SPLITS = {"train": "train(?:ing)?", "val": "val(?:id(?:ation)?)?", "test": "test(?:ing)?"}


def split_of(name: str) -> tuple[str | None, str]:
    """`x_train`, `train_x` and `trainX` are the part `train` of `x`."""
    for split, word in SPLITS.items():
        for pattern in (rf"(.+[_ -]|[xy]){word}", rf"{word}([_ -].+|[xy])"):
            if found := re.fullmatch(pattern, name, re.IGNORECASE):
                return split, found[1].strip("_ -")
    return None, name


def find_array(arrays: Collection[str], names: Sequence[str]) -> str | None:
    """The first of the names that the dataset has: exactly, or else in any case, or else with a split's name."""
    for name in names:
        for plain in (str, str.lower, lambda text: split_of(text)[1].lower()):
            if len(found := [key for key in arrays if plain(key) == plain(name)]) == 1:
                return found[0]
    return None
