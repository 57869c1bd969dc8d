"""What the folders of an archive say about its images: their split, and their class or their mask."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from onnxfit.core.errors import Refusal, listing
from onnxfit.data.names import SPLITS, split_of

_IMAGE_FOLDERS = ("images", "image", "imgs", "img", "jpegimages")
_MASK_FOLDERS = ("masks", "mask", "labels", "annotations", "segmentationclass", "gt", "ground_truth")
_SPLIT_WORDS = SPLITS | {"val": f"(?:{SPLITS['val']}|eval|dev)"}
_MAIN_SHARE = 0.98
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


def read_folders(names: Sequence[str], classes: Collection[str] = ()) -> Folders:
    """`classes` are those of the training data, if these are validation data."""
    known = set(map(str.lower, classes))
    paths = _without_top({name: name.split("/")[:-1] for name in sorted(names)}, known)
    splits = _by_split(_with_splits_apart(paths))
    training, validation = _part(splits["train"], known), None
    known = set(map(str.lower, training.labels or ()))
    for split in ("val", "test"):
        if validation is None and split in splits:
            part = _part(splits[split], known)
            if part.masks or (part.labels and (split == "val" or known & set(map(str.lower, part.labels)))):
                validation = part
    used = {name for part in (training, validation) if part for name in (*part.images, *(part.masks or ()))}
    return Folders(training, validation, sorted(set(names) - used))


def _without_top(paths: Paths, classes: set[str]) -> Paths:
    """A picture that lies beside the one top folder, such as a preview, goes with it."""
    while len(tops := _tops(paths)) == 1:
        inside = {name: folders[1:] for name, folders in paths.items() if folders}
        is_class = tops[0].lower() in classes and classes.isdisjoint(map(str.lower, _tops(inside)))
        if is_class or len(inside) * 2 <= len(paths):
            break
        paths = inside
    return paths


def _tops(paths: Paths) -> list[str]:
    return sorted({folders[0] for folders in paths.values() if folders})


def _with_splits_apart(paths: Paths) -> Paths:
    """`train_cats` beside `train_dogs` and `test_cats` is `train/cats`, and `train_masks` is `train/masks`."""
    parts = {top: split_of(top) for top in _tops(paths)}
    splits = [split for split, _ in parts.values()]
    has_masks = any(rest.lower() in _MASK_FOLDERS for _, rest in parts.values())
    if None in splits or splits.count("train") < 2 or not (has_masks or len(set(splits)) > 1):
        return paths
    return {name: [*map(str, parts[folders[0]]), *folders[1:]] for name, folders in paths.items() if folders}


def _split_named(folder: str) -> str | None:
    patterns = {split: rf"(.*[_ -])?{word}([_ -]?(set|data|images|\d+))?" for split, word in _SPLIT_WORDS.items()}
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


def _part(paths: Paths, classes: set[str]) -> Part:
    paths = _without_top(paths, classes)
    tops = _tops(paths)
    images, masks = ([top for top in tops if top.lower() in usual] for usual in (_IMAGE_FOLDERS, _MASK_FOLDERS))
    if len(images) == len(masks) == 1:
        return _paired(paths, images[0], masks[0])
    if classes.isdisjoint(map(str.lower, tops)):
        if len(tops) < 2:
            return Part(list(paths))
        if deeper := _deeper_classes(paths):
            return Part(list(paths), unlabelled=f"the classes could be {listing(tops)} or {listing(deeper)}")
    labelled = sorted((folders[0], name) for name, folders in paths.items() if folders)
    return Part([name for _, name in labelled], labels=[label for label, _ in labelled])


def _deeper_classes(paths: Paths) -> list[str]:
    """One folder's subfolders, if the others repeat them, or may be just something beside the data."""
    counts = Counter(folders[0] for folders in paths.values() if folders)
    below: dict[str, set[str]] = {top: set() for top in counts}
    for folders in paths.values():
        if len(folders) > 1:
            below[folders[0]].add(folders[1])
    main = max(counts, key=lambda top: (len(below[top]), counts[top]))
    others = [names for top, names in below.items() if top != main]
    are_repeated = all(names and names <= below[main] for names in others)
    is_the_data = counts[main] >= _MAIN_SHARE * counts.total() or (_split_named(main) == "train" and not any(others))
    return sorted(below[main]) if len(below[main]) > 1 and (are_repeated or is_the_data) else []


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
