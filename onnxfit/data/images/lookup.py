"""Finds the image that a table's cell names, though the cell may lack its folder, its suffix or its zeros."""

import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection
from functools import cached_property

from onnxfit.core.decided import Decided
from onnxfit.data.images.folders import SPLIT_WORDS
from onnxfit.data.images.pictures import has_image_suffix
from onnxfit.data.images.side_files import folder_of
from onnxfit.data.tables.cells import trimmed
from onnxfit.data.text.cells import as_label

_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_Key = tuple[str, ...]


class Lookup(Decided):
    """Where a table's images are looked for. It is the same for all rows, so that no row finds a namesake."""

    folder: str
    """Only the images below it count."""
    depth: int = 0
    """How many of the folders in front of a cell's file name count. Any others are those of another machine."""
    folder_splits: dict[str, str | None] | None = None
    """Where the splits' folders repeat names: the folders that a row of each split means."""


def split_in(name: str) -> str | None:
    """Return the one split among the words of a name such as `trainLabels` or `test-jpg`."""
    words = [word.lower() for word in _WORDS.findall(name)]
    found = [split for split, word in SPLIT_WORDS.items() if any(re.fullmatch(f"{word}(set)?", x) for x in words)]
    return found[0] if len(found) == 1 else None


def path_in(cell: object) -> list[str]:
    """Return a cell's folders and then its file name, as the archive would spell them."""
    text = "" if cell is None else as_label(trimmed(str(cell)))
    parts = unicodedata.normalize("NFC", text).replace("\\", "/").split("/")
    return [part for part in parts if part not in ("", ".", "..")]


class ImageIndex:
    def __init__(self, names: Collection[str]) -> None:
        self.names = names
        self._by_depth: dict[int, dict[_Key, list[str]]] = {}
        self._splits: dict[str, str | None] = {}

    @cached_property
    def top(self) -> str:
        """The folders that enclose all images."""
        return folder_of(posixpath.commonprefix(list(self.names)))

    def split_of(self, path: str) -> str | None:
        """Return the split that a file's folders name."""
        folder = folder_of(path.removeprefix(self.top))
        if folder not in self._splits:
            self._splits[folder] = next(filter(None, map(split_in, folder.split("/"))), None)
        return self._splits[folder]

    def find(self, path: list[str], table: str, lookup: Lookup, split: str = "train") -> list[str]:
        """Return every image that fits equally well."""
        beside_table = folder_of(table) + "/".join(path)
        if beside_table in self.names:
            return [beside_table]
        if not path:
            return []
        *folders, name = (part.casefold() for part in path[-1 - lookup.depth :])
        index = self._index(len(folders))
        for key in _keys_of_cell(name):
            found = [image for image in index.get((*folders, key), ()) if image.startswith(lookup.folder)]
            if lookup.folder_splits:
                found = [image for image in found if self.split_of(image) == lookup.folder_splits[split]]
            if len(found) > 1:
                found = [image for image in found if _stem(image) == beside_table] or found
                found = [image for image in found if posixpath.basename(image).startswith(path[-1])] or found
            if found:
                return sorted(found)
        return []

    def _index(self, depth: int) -> dict[_Key, list[str]]:
        """Key the images by their last folders and by each way to call the file."""
        if depth not in self._by_depth:
            index = self._by_depth[depth] = defaultdict(list)
            for image in self.names:
                *folders, name = image.casefold().split("/")[-1 - depth :]
                for key in {f"name {name}", f"stem {_stem(name)}", f"number {_unpadded(_stem(name))}"}:
                    index[(*folders, key)].append(image)
        return self._by_depth[depth]


def _keys_of_cell(name: str) -> list[str]:
    """The surest first. Images are often converted to another format after their table was written."""
    return [f"name {name}", f"stem {name}", f"stem {_stem(name)}", f"number {_unpadded(_stem(name))}"]


def _stem(name: str) -> str:
    return name.rpartition(".")[0] if has_image_suffix(name) else name


def _unpadded(stem: str) -> str:
    return stem.lstrip("0") if stem.isdigit() else stem
