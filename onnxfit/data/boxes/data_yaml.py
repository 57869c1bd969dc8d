"""YOLO's `data.yaml`: the classes' names, and where each split is."""

import posixpath
import re
from dataclasses import dataclass
from typing import Any

import yaml

from onnxfit.core.errors import Refusal, listing, one_line
from onnxfit.data.boxes.class_lists import numbered_names
from onnxfit.data.boxes.files import Files, by_folder, folder_of, parts_of, stem_of
from onnxfit.data.boxes.labels import MAX_CLASSES, as_number, flaw, shown
from onnxfit.data.boxes.splits import split_named

_MAX_CHARACTERS = 1 << 20
_MAX_PATHS = 1000
_CLASS_KEY = re.compile(r"""(?:^|[\r{,])[ \t]*["']?(?:names|nc)["']?[ \t]*:""", re.MULTILINE)
_SPLIT_KEYS = {"train": ("train",), "val": ("val", "valid", "validation"), "test": ("test",)}
_NULLS = ("", "~", "null", "Null", "NULL", "None")


@dataclass(frozen=True)
class DataYaml:
    file: str
    values: dict[str, Any]
    """Lists, mappings and texts. Aliases share their value, so nothing here may walk all of it."""

    def class_names(self) -> list[str]:
        match self.values.get("names"):
            case list(listed):
                names = numbered_names(self.file, {str(number): name for number, name in enumerate(listed)})
            case dict(numbered):
                names = numbered_names(self.file, numbered)
            case _:
                return []
        if names and self.class_count() not in (None, len(names)):
            detail = f"{self.file!r} has `nc: {self.class_count()}`, but {len(names)} names: {listing(names, 4)}."
            raise Refusal("invalid_dataset", detail)
        return names

    def class_count(self) -> int | None:
        count = as_number(self.values.get("nc"))
        return int(count) if count and 1 <= count <= MAX_CLASSES else None

    def paths(self, split: str) -> list[str]:
        given: Any = next((self.values[key] for key in _SPLIT_KEYS[split] if key in self.values), [])
        paths = given if isinstance(given, list) else [given]
        if len(paths) > _MAX_PATHS or not all(isinstance(path, str) for path in paths):
            detail = f"In {self.file!r}, `{split}` must be a path or a list of up to {_MAX_PATHS:,} paths."
            raise Refusal("invalid_dataset", detail)
        return [path for path in paths if path not in _NULLS]

    def locate(self, written: str, places: dict[str, str]) -> str | None:
        """Return the folder or the list that a path means. `places` has them by their paths in small letters.

        The path is often from the user's machine, or starts with a `../` too many, so its longest known end counts.
        """
        home = folder_of(self.file).lower()
        root = self.values.get("path")
        own = parts_of(written.lower())[-32:]
        parts = [*(parts_of(root.lower())[-32:] if isinstance(root, str) else []), *own]
        for path in (parts, own):
            if (exact := posixpath.normpath("/".join([f"./{home}", *path]))) in places:
                if ".." not in path or split_named(f"{exact}/") == split_named("/".join([*own, ""])):
                    return places[exact]
        for start in range(len(parts)):
            ending = "/".join(parts[start:])
            found = [path for path in places if f"/{path}".endswith(f"/{ending}")]
            found = [path for path in found if path.startswith(home)] or found
            if len(found) > 1 and home + ending not in found:
                detail = f"In {self.file!r}, {shown(written)} could be {listing((places[path] for path in found), 3)}."
                raise Refusal("invalid_dataset", f"{detail} Give its path from that file's folder.")
            if found:
                return places[found[0] if len(found) == 1 else home + ending]
            # The `images` of a missing `valid/images` are not those of `train/images`.
            if start >= len(parts) - len(own) and split_named(f"{parts[start]}/"):
                if not split_named("/".join([*parts[start + 1 :], ""])) and not ending.endswith(".txt"):
                    break
        return None


def find_yamls(files: Files) -> list[DataYaml]:
    """Return the one of each folder. A model's or a run's YAML beside it names no classes, or no splits."""
    found = {
        file: _read(files, file) for file in files.ending_in(".yaml", ".yml") if _CLASS_KEY.search(files.text(file))
    }
    found = {file: read for file, read in found.items() if "backbone" not in read.values}
    found = {file: read for file, read in found.items() if "train" in read.values or "val" in read.values} or found
    chosen = []
    for group in by_folder(found).values():
        first, *others = [file for file in group if stem_of(file) == "data"] or group
        if any(_summary(found[other]) != _summary(found[first]) for other in others):
            detail = f"{listing(group, 3)} each describe the dataset. Keep one, or call it `data.yaml`."
            raise Refusal("invalid_dataset", detail)
        chosen.append(found[first])
    return chosen


def _summary(read: DataYaml) -> list[list[str]]:
    return [read.class_names(), *map(read.paths, _SPLIT_KEYS)]


def _read(files: Files, file: str) -> DataYaml:
    text = files.text(file)
    if len(text) > _MAX_CHARACTERS:
        raise Refusal("invalid_dataset", f"{file!r} has over {_MAX_CHARACTERS:,} characters.")
    try:
        # This loader builds no objects, merges nothing, and leaves names such as `no` and `007` as they were typed.
        values = yaml.load(text, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise flaw(file, f"line {line}", f"this is not valid YAML ({error.problem}).") from error
    except (yaml.YAMLError, RecursionError, ValueError, OverflowError) as error:
        raise Refusal("invalid_dataset", f"{file!r} is not valid YAML ({one_line(error)}).") from error
    if not isinstance(values, dict):
        raise Refusal("invalid_dataset", f"{file!r} must have keys such as `train` and `names`.")
    return DataYaml(file, values)
