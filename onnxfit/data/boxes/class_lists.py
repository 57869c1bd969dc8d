"""The files that list a dataset's classes, one on each line or as Label Studio's `notes.json`."""

import json
from collections import Counter
from collections.abc import Mapping

from onnxfit.core.errors import Refusal, listing
from onnxfit.data.boxes.files import Files, filename_of
from onnxfit.data.boxes.labels import MAX_CLASSES, as_name, shown

_FILENAMES = ("classes.txt", "class_names.txt", "predefined_classes.txt", "labels.txt", "names.txt", "labelmap.txt")


def is_class_list(file: str) -> bool:
    return filename_of(file).lower() in _FILENAMES or file.lower().endswith((".names", ".labels"))


def read_class_list(files: Files, file: str) -> list[str]:
    names = [as_name(line) for _, line in files.lines(file)]
    if filename_of(file).lower() == "labelmap.txt":  # CVAT writes `name:colour:parts:actions`.
        return [name.partition(":")[0] for name in names if not name.startswith(("#", "background:"))]
    return names


def read_notes(files: Files, file: str) -> list[str]:
    """Return no names if the file is not Label Studio's."""
    try:
        names = {str(entry["id"]): entry["name"] for entry in json.loads(files.text(file))["categories"]}
    except (ValueError, LookupError, TypeError, RecursionError):
        return []
    return numbered_names(file, names)


def numbered_names(file: str, names: Mapping[str, object]) -> list[str]:
    """Return names in the order of their numbers. A number that is left out is its own name."""
    found = {}
    for key, name in names.items():
        if not (key.isdecimal() and len(key) < 10 and int(key) < MAX_CLASSES):
            detail = f"In {file!r}, {shown(key)} is not a class number from 0 to {MAX_CLASSES - 1:,}."
            raise Refusal("invalid_dataset", detail)
        if not isinstance(name, str | int) or not str(name).strip():
            raise Refusal("invalid_dataset", f"In {file!r}, class {key} has no name, but {shown(name)}.")
        found[int(key)] = as_name(str(name))
    return [found.get(number, str(number)) for number in range(max(found, default=-1) + 1)]


def agreed_names(lists: Mapping[str, list[str]]) -> list[str]:
    """Return the longest of the files' lists. A tool adds to its list as it goes, so others may be its start."""
    if not lists:
        return []
    longest = max(lists, key=lambda file: len(lists[file]))
    names = lists[longest]
    for file, others in lists.items():
        if others != names[: len(others)]:
            detail = f"{longest!r} and {file!r} list different classes: {listing(names, 4)} and {listing(others, 4)}."
            raise Refusal("invalid_dataset", f"{detail} Number the classes alike, and keep one list.")
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise Refusal("invalid_dataset", f"{longest!r} lists {listing(twice, 3)} twice. Give each class its own name.")
    return names
