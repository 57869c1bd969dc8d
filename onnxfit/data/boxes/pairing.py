"""Pairs images with label files of the same name, as YOLO and Pascal VOC have them."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping

from onnxfit.core.errors import Refusal, listing
from onnxfit.data.boxes.files import Files, by_folder, filename_of, folder_of, stem_of
from onnxfit.data.boxes.splits import split_named

_IMAGE_WORDS = re.compile(r"(?<![a-z])(?:jpegimages|images?|imgs?)(?![a-z])")
_LABEL_WORDS = re.compile(r"(?<![a-z])(?:labels?|annotations?|anns?|xmls?|txts?)(?![a-z])")
Stems = Mapping[str, str]
"""For each label file, the stem of its image."""


def is_in_image_folder(path: str) -> bool:
    return _IMAGE_WORDS.search(folder_of(path).lower()) is not None


def is_in_label_folder(path: str) -> bool:
    return _LABEL_WORDS.search(folder_of(path).lower()) is not None


def guess_label_folders(files: Files, labels: Stems) -> dict[str, list[str]]:
    """Return for each folder of labelled images the folders of their labels.

    The names of the folders count first, since every split may have a `0001.jpg`.
    """
    images = {folder: set(map(stem_of, names)) for folder, names in files.images_by_folder.items()}
    free = {folder: {labels[name] for name in names} for folder, names in by_folder(labels).items()}
    splits = {folder: split_named(folder.removeprefix(files.top)) for folder in (*images, *free)}
    keys: list[Callable[[str], object]] = [_place, lambda folder: _place(folder)[-1:], lambda _: None]
    paired: dict[str, list[str]] = {}
    for key in keys:
        alike = defaultdict(list)
        for folder in free:
            alike[key(folder)].append(folder)
        found = {}
        for folder in sorted(images.keys() - paired.keys()):
            others = [other for other in alike[key(folder)] if len({splits[folder], splits[other]} - {None}) < 2]
            shared = {other: stems for other in others if (stems := images[folder] & free[other])}
            if shared:
                found[folder] = _without_copies(folder, shared, may_choose=key is _place)
        paired |= _without_rivals(found, files.top)
        for folder in {other for others in paired.values() for other in others}:
            free.pop(folder, None)
    return paired


def pair(files: Files, labels: Stems, label_folders: Mapping[str, list[str]]) -> dict[str, str]:
    """Return the label file of each image that has one."""
    by_stem = defaultdict(list)
    for label, stem in labels.items():
        by_stem[folder_of(label), stem].append(label)
    owners: dict[str, str] = {}
    for folder, others in label_folders.items():
        for image in files.images_by_folder[folder]:
            found = [label for other in others for label in by_stem.get((other, stem_of(image)), ())]
            if len(found) > 1:  # Names may differ only in their capitals.
                found = [label for label in found if _bare(label) == _bare(image)] or found
            if len(found) > 1:
                raise Refusal("invalid_dataset", f"{listing(found, 3)} each label {image!r}. Keep one of them.")
            if found and owners.setdefault(found[0], image) != image:
                detail = f"{found[0]!r} could label {owners[found[0]]!r} or {image!r}. Keep one of the images."
                raise Refusal("invalid_dataset", detail)
    return {image: label for label, image in owners.items()}


def _bare(path: str) -> str:
    return filename_of(path).rpartition(".")[0]


def _place(folder: str) -> tuple[str, ...]:
    """Return what `images/train/` shares with `labels/train/`, and `train_images/` with `train_labels/`."""
    parts = _LABEL_WORDS.sub("", _IMAGE_WORDS.sub("", folder.lower())).split("/")
    return tuple(filter(None, (part.strip("_- .") for part in parts)))


def _without_copies(folder: str, shared: dict[str, set[str]], may_choose: bool) -> dict[str, set[str]]:
    """Of the folders that label some of a folder's images, drop those that only repeat another's names."""
    kept: dict[str, set[str]] = {}
    for other in sorted(shared, key=lambda other: (-len(shared[other]), "labels/" not in other, other)):
        first = next((first for first, stems in kept.items() if stems & shared[other]), None)
        if first is None:
            kept[other] = shared[other]
        elif not (may_choose and shared[other] <= kept[first]):
            detail = f"The folders {first!r} and {other!r} both have labels for the images in {folder!r}."
            raise Refusal("invalid_dataset", f"{detail} Keep one of them.")
    return kept


def _without_rivals(found: dict[str, dict[str, set[str]]], top: str) -> dict[str, list[str]]:
    """Masks and previews have the names of the images too. A folder that is called `images` gets their labels."""
    named = {folder for folder in found if is_in_image_folder(folder.removeprefix(top))}
    taken = {(other, stem) for folder in named for other, stems in found[folder].items() for stem in stems}
    return {
        folder: list(shared)
        for folder, shared in found.items()
        if folder in named or taken.isdisjoint((other, stem) for other, stems in shared.items() for stem in stems)
    }
