"""Tells splits by the names of folders and files, and chooses those to train and to validate on."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import TypeVar

from onnxfit.core.errors import Notice, Refusal
from onnxfit.data.names import SPLITS

T = TypeVar("T")
_WORDS = {
    "train": f"(?:{SPLITS['train']}|trainval)",
    "val": f"(?:{SPLITS['val']}|minival|eval|dev)",
    "test": f"(?:{SPLITS['test']}(?:-dev)?)",
}
_ENDINGS = r"(?:[_ .-]?(?:set|data|images?|imgs?|labels?|annotations?|\d))*"
_IN_FOLDER = {split: re.compile(rf"(?:.*[_ .-])?{word}{_ENDINGS}") for split, word in _WORDS.items()}
_IN_FILE = {split: re.compile(rf"(?:.*[^a-z])?{word}(?:set)?[^a-z].*") for split, word in _WORDS.items()}


def split_named(path: str) -> str | None:
    """Return the split that a file's name holds, or else its nearest folder's."""
    *folders, filename = path.lower().split("/")
    for name, patterns in [(filename, _IN_FILE), *((folder, _IN_FOLDER) for folder in reversed(folders))]:
        for split in ("train", "test", "val"):  # `test-dev` is a test split.
            if patterns[split].fullmatch(name[-255:]):
                return split
    return None


def by_split(paths: Iterable[str], top: str) -> dict[str, list[str]]:
    """Group paths by split. Those that name none are for training, unless there is `train` and a second split."""
    groups = defaultdict(list)
    for path in paths:
        groups[split_named(path.removeprefix(top))].append(path)
    unnamed = groups.pop(None, [])
    if unnamed and ("train" not in groups or len(groups) == 1):  # A class may be called `train`.
        groups["train"] += unnamed
    return {str(split): sorted(members) for split, members in groups.items()}


def choose_parts(splits: Mapping[str, T], may_lack_training: bool) -> tuple[T, T | None, list[Notice]]:
    """Return the training part and the held-out one, of at least one split."""
    others = [split for split in ("val", "test") if split in splits]
    if "train" in splits:
        return splits["train"], splits[others[0]] if others else None, []
    if may_lack_training:
        return splits[others[0]], None, []
    if len(others) > 1:
        raise Refusal("invalid_dataset", "The boxes have a validation and a test split, but none to train on.")
    detail = f"The archive's only labelled split is named as {others[0]!r}. It is trained on."
    return splits[others[0]], None, [Notice("split_changed", detail)]
