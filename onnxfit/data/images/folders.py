"""Guesses what the folders of an archive say about its images: their split, and their class or their mask."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from onnxfit.core.errors import listing
from onnxfit.data.images.parts import Part, PartRule
from onnxfit.data.names import SPLITS, split_of

_IMAGE_FOLDERS = ("images", "image", "imgs", "img", "jpegimages", "701_stillsraw_full")
_MASK_FOLDERS = (
    "masks",
    "mask",
    "labels",
    "annotations",
    "segmentationclass",
    "gt",
    "ground_truth",
    "labeledapproved_full",
)
SPLIT_WORDS = SPLITS | {"val": f"(?:{SPLITS['val']}|eval|dev)"}
_MAIN_SHARE = 0.98
"""A folder with this share of the images is the dataset, and not one of its classes."""
_MASK_ENDING = re.compile(r"[_. -](mask|seg|segmentation|labels?|gt)$", re.IGNORECASE)
_SHORT_ENDING = re.compile(r"_[LP]$")
"""CamVid's. It counts only in a folder of masks."""
_STORE = re.compile(r"(.*[_ -])?(images?|imgs?|part|batch|shard|chunk|fold)[_ -]?\d+", re.IGNORECASE)
_SPLIT_OF_FILES = re.compile(
    rf"({'|'.join(SPLIT_WORDS.values())})[_ -]?(jpe?g|png|tiff?|imgs?|photos|pictures|files)([_ -].*)?", re.IGNORECASE
)
_ANNOTATED = "annot"
"""CVAT and SegNet put the masks of `train` into `trainannot`."""
Paths = dict[str, list[str]]
"""For each file, the folders above it that are still unexplained."""


@dataclass(frozen=True)
class Folders:
    training: PartRule
    validation: PartRule | None = None
    why_unlabelled: str | None = None
    """Why the training images have neither classes nor masks."""

    def select(self, names: Sequence[str]) -> tuple[Part, Part]:
        """Return the images for training, and those for validation."""
        return self.training.select(names), self.validation.select(names) if self.validation else Part([])


def guess_folders(names: Sequence[str], classes: Collection[str] = (), may_lack_training: bool = False) -> Folders:
    """`classes` are those that the labels must be among, if the images are not trained on."""
    known = _lowered(classes)
    splits = _splits(names, known, may_lack_training)
    if "train" not in splits:
        rule, why_unlabelled = _guess_part(splits["val"], known)
        return Folders(rule, None, why_unlabelled)
    training, why_unlabelled = _guess_part(splits["train"], known)
    return Folders(training, _guess_validation(splits, _lowered(training.classes)), why_unlabelled)


def every_image(names: Sequence[str]) -> Folders:
    """Take the images of all folders as one part without labels, and leave out only masks."""
    splits = _splits(names, set(), may_lack_training=True)
    rules = [_guess_part(paths, set())[0] for paths in splits.values()]
    folders = [folder for rule in rules if not rule.masks_beside for folder in rule.masks]
    endings = sorted({ending for rule in rules if rule.masks_beside for ending in rule.mask_endings})
    return Folders(PartRule(images={"": None}, skipped=folders, mask_endings=endings, masks_beside=bool(endings)))


def only_store(folders: Collection[str]) -> bool:
    """Tell whether folders are named like `images_part_1` or `train-jpg`, which seldom are classes."""
    return bool(folders) and all(_STORE.fullmatch(name) or _SPLIT_OF_FILES.fullmatch(name) for name in folders)


def _guess_validation(splits: dict[str | None, Paths], classes: set[str]) -> PartRule | None:
    for split in ("val", "test"):
        if split not in splits:
            continue
        rule, _ = _guess_part(splits[split], classes)
        # The folders of a test split may be anything, such as `test/unknown`.
        has_classes = rule.classes if split == "val" else classes & _lowered(rule.classes)
        if rule.masks or has_classes:
            return rule
    return None


def _lowered(names: Iterable[str]) -> set[str]:
    return {name.lower() for name in names}


def _splits(names: Sequence[str], classes: set[str], may_lack_training: bool) -> dict[str | None, Paths]:
    paths = {name: name.split("/")[:-1] for name in sorted(names)}
    are_classes = {"val", "test"} <= set(map(split_named, classes))
    return _by_split(_with_splits_apart(_without_top(paths, classes)), may_lack_training and not are_classes)


def _without_top(paths: Paths, classes: set[str]) -> Paths:
    """Drop the folders that enclose the dataset, and any picture beside them, such as a preview."""
    while len(tops := _tops(paths)) == 1:
        inside = {name: folders[1:] for name, folders in paths.items() if folders}
        is_class = tops[0].lower() in classes and classes.isdisjoint(_lowered(_tops(inside)))
        if is_class or len(inside) * 2 <= len(paths):
            break
        paths = inside
    return paths


def _tops(paths: Paths) -> list[str]:
    return sorted({folders[0] for folders in paths.values() if folders})


def _with_splits_apart(paths: Paths) -> Paths:
    """Read `train_cats` beside `train_dogs` and `test_cats` as `train/cats`, and `train_masks` as `train/masks`."""
    parts = {top: split_of(top) for top in _tops(paths)}
    parts |= {masks: (split_named(images), "masks") for images, masks in _annotated(parts).items()}
    has_masks = any(split and rest.lower() in _MASK_FOLDERS for split, rest in parts.values())
    if has_masks:  # CamVid has `train` beside `train_labels`.
        parts |= {top: (split_named(top), "images") for top, (split, _) in parts.items() if not split}
    splits = [split for split, _ in parts.values()]
    if None in splits or splits.count("train") < 2 or not (has_masks or len(set(splits)) > 1):
        return paths
    return {name: [*map(str, parts[folders[0]]), *folders[1:]] for name, folders in paths.items() if folders}


def _annotated(folders: Collection[str]) -> dict[str, str]:
    return {name: name + _ANNOTATED for name in folders if name + _ANNOTATED in folders}


def split_named(folder: str) -> str | None:
    for split, word in SPLIT_WORDS.items():
        if re.fullmatch(rf"(.*[_ -])?{word}([_ -]?(set|data|images|\d+))?", folder, re.IGNORECASE):
            return split
    return None


def _by_split(paths: Paths, may_lack_training: bool) -> dict[str | None, Paths]:
    """Group the files by split. A class may be called `train`, so that is a split only beside `val` or `test`."""
    for level in (0, 1):
        deep_enough = {name: folders for name, folders in paths.items() if len(folders) > level}
        kinds = {folder: split_named(folder) for folder in {folders[level] for folders in deep_enough.values()}}
        found = set(kinds.values())
        if ("train" in found and found & {"val", "test"}) or (may_lack_training and found == {"val", "test"}):
            splits: dict[str | None, Paths] = defaultdict(dict)
            for name, folders in deep_enough.items():
                splits[kinds[folders[level]]][name] = folders[:level] + folders[level + 1 :]
            return dict(splits)
    return {"train": paths}


def _guess_part(paths: Paths, classes: set[str]) -> tuple[PartRule, str | None]:
    """Return the rule for one split, and the reason if it gives no labels."""
    paths = _without_top(paths, classes)
    tops = _tops(paths)
    images = [top for top in tops if top.lower() in _IMAGE_FOLDERS]
    masks = [top for top in tops if top.lower() in _MASK_FOLDERS]
    if annotated := _annotated(tops):
        images, masks = list(annotated), list(annotated.values())
    if len(images) == len(masks) == 1:
        return _mask_rule(_below(paths, images[0]), _below(paths, masks[0])), None
    if classes.isdisjoint(_lowered(tops)) and (reason := _why_no_classes(paths)):
        folders = _top_paths(paths)
        if endings := _endings_beside(paths):
            return PartRule(images=dict.fromkeys(folders), masks=folders, mask_endings=endings, masks_beside=True), None
        return PartRule(images=dict.fromkeys(folders)), reason
    labelled = {_top_path(name, folders): folders[0] for name, folders in paths.items() if folders}
    return PartRule(images=dict(labelled)), None


def _below(paths: Paths, top: str) -> Paths:
    return {name: folders for name, folders in paths.items() if folders[:1] == [top]}


def _top_path(name: str, unexplained: list[str]) -> str:
    """Return the path in the archive down to a file's first unexplained folder, and its split's if that follows."""
    folders = name.split("/")[:-1]
    depth = len(folders) - len(unexplained[1:])
    return "".join(f"{folder}/" for folder in folders[:depth])


def _top_paths(paths: Paths) -> list[str]:
    return sorted({_top_path(name, folders) for name, folders in paths.items()})


def _mask_rule(images: Paths, masks: Paths) -> PartRule:
    stems = [PurePosixPath(name).stem for name in masks]
    matches = (_MASK_ENDING.search(stem) or _SHORT_ENDING.search(stem) for stem in stems)
    endings = sorted({match[0] for match in matches if match})
    return PartRule(images=dict.fromkeys(_top_paths(images)), masks=_top_paths(masks), mask_endings=endings)


def _endings_beside(paths: Paths) -> list[str]:
    """Return the endings of the masks, if most images have one beside them, as `a_mask.png` is beside `a.jpg`."""
    stems = {name.removesuffix(PurePosixPath(name).suffix) for name in paths}
    matches = [match for stem in stems if (match := _MASK_ENDING.search(stem)) and stem[: match.start()] in stems]
    return sorted({match[0] for match in matches}) if 3 * len(matches) > len(stems) else []


def _why_no_classes(paths: Paths) -> str | None:
    tops = _tops(paths)
    if len(tops) < 2:
        return "they are not in folders that name their classes"
    if deeper := _deeper_classes(paths):
        return f"the classes could be {listing(tops)} or {listing(deeper)}"
    return None


def _deeper_classes(paths: Paths) -> list[str]:
    """Return the main folder's subfolders, if they could be the classes instead.

    They could if the other folders repeat them, or if those may be just something beside the data.
    """
    counts = Counter(folders[0] for folders in paths.values() if folders)
    below: dict[str, set[str]] = {top: set() for top in counts}
    for folders in paths.values():
        if len(folders) > 1:
            below[folders[0]].add(folders[1])
    main = max(counts, key=lambda top: (len(below[top]), counts[top]))
    others = [names for top, names in below.items() if top != main]
    are_repeated = all(names and names <= below[main] for names in others)
    holds_nearly_all = counts[main] >= _MAIN_SHARE * counts.total()
    is_the_training_split = split_named(main) == "train" and not any(others)
    if len(below[main]) > 1 and (are_repeated or holds_nearly_all or is_the_training_split):
        return sorted(below[main])
    return []
