"""The images of one split, and the rule that picks them from an archive by their folders."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import PurePosixPath

from onnxfit.core.arrays import Array
from onnxfit.core.decided import Decided
from onnxfit.core.errors import Refusal, listing


class Unpaired(Refusal):
    """The images and the masks do not pair by their names."""


@dataclass(frozen=True)
class Part:
    """The images of one split, in the order of their classes and then of their paths."""

    images: list[str]
    labels: list[str] | None = None
    masks: list[str] | None = None
    targets: Array | None = None
    """The numbers that a table gives, which count in place of `labels`."""
    class_names: list[str] | None = None


class PartRule(Decided):
    """Where a split's files are. A folder is its whole path with a closing slash, and includes its subfolders."""

    images: dict[str, str | None]
    """Each folder of images, with its class if they are labelled."""
    masks: list[str] = []
    mask_endings: list[str] = []
    """What the names of masks add to those of their images, such as `_mask`."""
    skipped: list[str] = []
    """Folders that are left out, though they lie in a folder of images."""
    masks_beside: bool = False
    """The masks lie among the images, and only their endings tell them apart."""

    @property
    def classes(self) -> set[str]:
        return {label for label in self.images.values() if label is not None}

    def select(self, names: Iterable[str]) -> Part:
        """Return the part that these pictures make up, or refuse images and masks that do not pair."""
        names = sorted(names)
        skipped = _folders_of(names, set(self.skipped))
        folders = _folders_of([name for name in names if name not in skipped], self.images)
        masks = _folders_of(names, set(self.masks))
        if self.masks_beside:
            masks = {name: folder for name, folder in masks.items() if self._has_ending(name)}
            folders = {name: folder for name, folder in folders.items() if not self._has_ending(name)}
        if self.masks:
            return self._paired(_by_stem(folders), _by_stem(masks))
        if not self.classes:
            return Part(list(folders))
        labels = {name: str(self.images[folder]) for name, folder in folders.items()}
        images = sorted(labels, key=labels.__getitem__)
        return Part(images, labels=[labels[name] for name in images])

    def _has_ending(self, name: str) -> bool:
        return PurePosixPath(name).stem.endswith(tuple(self.mask_endings))

    def _paired(self, images: dict[str, str], masks_by_own_stem: dict[str, str]) -> Part:
        masks = {}
        for stem, name in masks_by_own_stem.items():
            if stem not in images:
                ending = next((ending for ending in self.mask_endings if stem.endswith(ending)), "")
                stem = stem.removesuffix(ending)
            masks[stem] = name
        for these, others, lacking in ((images, masks, "mask"), (masks, images, "image")):
            if alone := [name for stem, name in these.items() if stem not in others]:
                raise Unpaired("invalid_dataset", f"There is no {lacking} with the name of {listing(alone, 3)}.")
        return Part(list(images.values()), masks=[masks[stem] for stem in images])


def _folders_of(names: list[str], folders: Collection[str]) -> dict[str, str]:
    """Return the files that lie below one of the folders, each with the nearest such folder."""
    found = {}
    for name in names:
        folder = _parent(name)
        while folder and folder not in folders:
            folder = _parent(folder[:-1])
        if folder in folders:
            found[name] = folder
    return found


def _parent(path: str) -> str:
    return path[: path.rfind("/") + 1]


def _by_stem(folders: dict[str, str]) -> dict[str, str]:
    """Key each file by its path below its folder, without the suffix."""
    found: dict[str, str] = {}
    for name, folder in folders.items():
        stem = name.removeprefix(folder).removesuffix(PurePosixPath(name).suffix)
        if stem in found:
            raise Unpaired("invalid_dataset", f"{found[stem]!r} and {name!r} differ only in their ending.")
        found[stem] = name
    return found
