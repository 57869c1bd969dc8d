"""What the folders of an archive say about its images: their split, and their class or their mask."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from onnxfit.data.names import SPLITS
from onnxfit.errors import Refusal, listing

_IMAGE_FOLDERS = ("images", "image", "imgs", "img", "jpegimages")
_MASK_FOLDERS = ("masks", "mask", "labels", "annotations", "segmentationclass")
_MASK_ENDING = re.compile(r"[_. -](mask|seg|segmentation|labels?|gt)$", re.IGNORECASE)
Paths = dict[str, list[str]]
"""For each file, the folders above it that are still unexplained."""


@dataclass
class Part:
    """The images of one split, in the order of their names."""

    images: list[str]
    labels: list[str] | None = None
    masks: list[str] | None = None
    unlabelled: str = "they are not in folders that name their classes"
    """Why it has neither."""


@dataclass
class Folders:
    training: Part
    validation: Part | None
    unused: list[str] = field(default_factory=list)


def read_folders(names: Sequence[str]) -> Folders:
    splits = _by_split(_without_top({name: name.split("/")[:-1] for name in sorted(names)}))
    training, validation = _part(splits["train"]), None
    for split in ("val", "test"):
        if validation is None and split in splits:
            part = _part(splits[split], training.labels)
            known = set(map(str.lower, training.labels or ()))
            if part.masks or (part.labels and (split == "val" or known & set(map(str.lower, part.labels)))):
                validation = part
    used = {name for part in (training, validation) if part for name in (*part.images, *(part.masks or ()))}
    return Folders(training, validation, sorted(set(names) - used))


def _without_top(paths: Paths, keep: int = 0) -> Paths:
    """A picture that lies beside the one top folder, such as a preview, goes with it."""
    while len({folders[0] for folders in paths.values() if folders}) == 1:
        inside = {name: folders[1:] for name, folders in paths.items() if folders}
        if len(inside) * 2 <= len(paths) or max(map(len, inside.values())) < keep:
            break
        paths = inside
    return paths


def _split_named(folder: str) -> str | None:
    patterns = {split: rf"(.*[_ -])?{word}([_ -]?(set|data|images|\d+))?" for split, word in SPLITS.items()}
    return next((split for split, pattern in patterns.items() if re.fullmatch(pattern, folder, re.IGNORECASE)), None)


def _by_split(paths: Paths) -> dict[str | None, Paths]:
    """A class may be called `train`, so that name is a split only beside `val` or `test`."""
    for level in (0, 1):
        kinds = {name: _split_named(name) for name in {f[level] for f in paths.values() if len(f) > level}}
        if "train" in kinds.values() and {"val", "test"} & set(kinds.values()):
            splits: dict[str | None, Paths] = defaultdict(dict)
            for name, folders in paths.items():
                if len(folders) > level:
                    splits[kinds[folders[level]]][name] = folders[:level] + folders[level + 1 :]
            return dict(splits)
    return {"train": paths}


def _part(paths: Paths, training_labels: list[str] | None = None) -> Part:
    paths = _without_top(paths, keep=1 if training_labels else 0)
    tops = {folders[0] for folders in paths.values() if folders}
    images, masks = ([top for top in tops if top.lower() in usual] for usual in (_IMAGE_FOLDERS, _MASK_FOLDERS))
    if len(images) == len(masks) == 1:
        return _paired(paths, images[0], masks[0])
    if len(tops) < (1 if training_labels else 2):
        return Part(list(paths))
    below = [frozenset(f[1] for f in paths.values() if f[:1] == [top] and len(f) > 1) for top in sorted(tops)[:3]]
    if len(below) > 1 and len(set(below)) == 1 and len(below[0]) > 1:
        return Part(
            list(paths), unlabelled=f"the classes could be {listing(sorted(tops))} or {listing(sorted(below[0]))}"
        )
    labelled = sorted((folders[0], name) for name, folders in paths.items() if folders)
    return Part([name for _, name in labelled], labels=[label for label, _ in labelled])


def _paired(paths: Paths, image_folder: str, mask_folder: str) -> Part:
    def by_stem(top: str) -> dict[str, str]:
        found: dict[str, str] = {}
        for name, folders in paths.items():
            if folders[:1] == [top]:
                stem = "/".join([*folders[1:], PurePosixPath(name).stem])
                if found.setdefault(stem, name) != name:
                    raise Refusal("invalid_dataset", f"{found[stem]!r} and {name!r} differ only in their ending.")
        return found

    images = by_stem(image_folder)
    masks = {
        stem if stem in images else _MASK_ENDING.sub("", stem): name for stem, name in by_stem(mask_folder).items()
    }
    for these, others, lacking in ((images, masks, "mask"), (masks, images, "image")):
        if alone := [name for stem, name in these.items() if stem not in others]:
            raise Refusal("invalid_dataset", f"There is no {lacking} with the name of {listing(alone, 3)}.")
    return Part(list(images.values()), masks=[masks[stem] for stem in images])
