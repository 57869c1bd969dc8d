"""The pictures of an archive, and the text files that may label them."""

import json
import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from onnxfit.core.errors import TooLarge
from onnxfit.core.unicode import valid_text
from onnxfit.data.archive import is_litter
from onnxfit.data.images.album import Album
from onnxfit.data.images.pictures import has_image_suffix

_SUFFIXES = (".txt", ".names", ".labels", ".yaml", ".yml", ".json", ".xml")
_MAX_TEXT_BYTES = 2 << 30


def folder_of(path: str) -> str:
    return path[: path.rfind("/") + 1]


def common_folder(paths: Iterable[str]) -> str:
    common = posixpath.commonpath(set(map(folder_of, paths)))
    return common and f"{common}/"


def filename_of(path: str) -> str:
    return path[path.rfind("/") + 1 :]


def stem_of(path: str) -> str:
    """Return what a label shares with its image: `a` for `A.jpg`, `a.txt` and `a.jpg.txt`."""
    stem = posixpath.splitext(filename_of(path))[0]
    if "." in stem and has_image_suffix(stem) and not has_image_suffix(path):
        return stem_of(stem)
    return stem.lower()


def parts_of(written: str) -> list[str]:
    """Split a path that a file gives, in the form that the archive's names have."""
    path = unicodedata.normalize("NFC", valid_text(written)).strip().replace("\\", "/")
    return [part for part in path.split("/") if part not in ("", ".")]


def by_folder(paths: Iterable[str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for path in paths:
        groups[folder_of(path)].append(path)
    return dict(groups)


@dataclass
class Files:
    album: Album
    encoding: str | None = None

    @cached_property
    def images(self) -> list[str]:
        return sorted(self.album.outlines)

    @cached_property
    def images_by_folder(self) -> dict[str, list[str]]:
        return by_folder(self.images)

    @cached_property
    def image_stems(self) -> set[str]:
        return set(map(stem_of, self.images))

    @cached_property
    def top(self) -> str:
        """The folder around everything. Its name means nothing."""
        return common_folder([*self.images, *self.ending_in(*_SUFFIXES)])

    def ending_in(self, *suffixes: str) -> list[str]:
        names = self.album.archive.names
        return sorted(name for name in names if name.lower().endswith(suffixes) and not is_litter(name))

    def text(self, name: str) -> str:
        data = self._contents[name]
        encoding = json.detect_encoding(data)
        with suppress(UnicodeError):
            return data.decode(encoding)
        if encoding != "utf-8" or self.encoding:
            return valid_text(data.decode(self.encoding or encoding, "replace"))
        return valid_text(data)

    def lines(self, name: str) -> Iterator[tuple[int, str]]:
        """Yield the lines that are not blank, each with its number."""
        for number, line in enumerate(self.text(name).splitlines(), start=1):
            if stripped := line.strip().strip("\ufeff\x1a"):
                yield number, stripped

    @cached_property
    def _contents(self) -> dict[str, bytes]:
        """They are read in one pass, since a compressed tar cannot seek."""
        archive = self.album.archive
        wanted = set(self.ending_in(*_SUFFIXES))
        contents = {}
        total_bytes = 0
        for member in archive.members():
            if member.name in wanted:
                total_bytes += member.size
                if total_bytes > _MAX_TEXT_BYTES:
                    detail = f"With {member.name!r}, the label files pass {_MAX_TEXT_BYTES >> 30} GiB."
                    raise TooLarge("dataset_too_large", f"{detail} Remove those that are not needed.")
                contents[member.name] = archive.read(member)
        return contents
