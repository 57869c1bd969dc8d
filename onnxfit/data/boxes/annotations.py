"""An archive's checked boxes, in the pixels of their images, whatever their layout. They are parsed once."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from onnxfit.core.errors import Notice, Refusal, listing
from onnxfit.data.boxes.coco import Coco
from onnxfit.data.boxes.files import Files
from onnxfit.data.boxes.labels import Label, LabelledImage
from onnxfit.data.boxes.layout import BoxLayout
from onnxfit.data.boxes.placing import Placer
from onnxfit.data.boxes.scenes import Boxes
from onnxfit.data.boxes.sources import BoxPart, Layout, Sources
from onnxfit.data.boxes.voc import Voc
from onnxfit.data.boxes.yolo import Yolo
from onnxfit.data.cache import converted

LAYOUTS: tuple[type[BoxLayout], ...] = (Coco, Voc, Yolo)
"""Of two that label as many images, the first is read: it says more, such as what is a crowd."""


@dataclass(frozen=True)
class Split:
    names: list[str]
    boxes: Boxes
    crowds: Boxes
    image_ids: list[int | str] | None


@dataclass(frozen=True)
class Annotations:
    training: Split
    held_out: Split | None
    class_names: list[str]
    notices: list[Notice]


@dataclass
class BoxArchive:
    files: Files

    @cached_property
    def layouts(self) -> list[Layout]:
        """Those of which the archive has files, the one that labels the most images first."""

        def find(_: Path) -> list[Layout]:
            counts = {
                name: count for name, reader in self._readers.items() if (count := reader.count_images()) is not None
            }
            return sorted(counts, key=lambda name: -counts[name])

        found: list[Layout] = self._once(["box layouts"], find)[1]
        return found

    def title(self, layout: Layout) -> str:
        return self._readers[layout].title

    def guess(self, may_lack_training: bool) -> tuple[Sources, list[Notice]]:
        """The archive must have a layout."""

        def guess(_: Path) -> dict[str, Any]:
            first, *others = (self._readers[name] for name in self.layouts)
            sources = first.guess(may_lack_training).model_copy(update={"encoding": self.files.encoding})
            if others:
                unused = " and ".join(other.title for other in others)
                detail = f"The boxes are read from {first.title}'s files. Those of {unused} are not used."
                first.notices.append(Notice("data_unused", detail))
            return {"sources": sources.model_dump(), "notices": _stored(first.notices)}

        _, facts = self._once(["box sources", may_lack_training], guess)
        return Sources.model_validate(facts["sources"]), [Notice(*notice) for notice in facts["notices"]]

    def guess_for_ids(self) -> Sources:
        """Return what a prediction needs, which is no labels."""
        reader = self._readers["coco"]
        assert isinstance(reader, Coco)
        sources = reader.guess_for_ids() or Sources(layout=next(iter(self.layouts), "images"), training=BoxPart())
        return sources.model_copy(update={"encoding": self.files.encoding})

    def read_ids(self, sources: Sources) -> list[int | str] | None:
        """Return an id for every image, unless two would have the same. One that no file names has its path."""
        reader = self._readers["coco"]
        assert isinstance(reader, Coco)
        if not sources.training.lists:
            return None
        _, ids = self._once(["image ids", sources.model_dump()], lambda _: reader.read_ids(sources.training))
        return _if_distinct([ids.get(name, name) for name in self.files.images])

    def read(self, sources: Sources) -> Annotations:
        folder, facts = self._once(["boxes", sources.model_dump()], lambda draft: self._convert(sources, draft))
        splits = [
            Split(
                split["names"],
                _load(folder / f"boxes{number}.npz"),
                _load(folder / f"crowds{number}.npz"),
                split["ids"],
            )
            for number, split in enumerate(facts["splits"])
        ]
        notices = [Notice(*notice) for notice in facts["notices"]]
        return Annotations(splits[0], splits[1] if len(splits) > 1 else None, facts["class_names"], notices)

    @cached_property
    def _readers(self) -> dict[Layout, BoxLayout]:
        return {layout.name: layout(self.files) for layout in LAYOUTS}

    def _once(self, key: list[object], convert: Any) -> tuple[Path, Any]:
        return converted(self.files.album.archive.file, [*key, self.files.encoding], convert)

    def _convert(self, sources: Sources, folder: Path) -> dict[str, Any]:
        reader = self._readers[sources.layout]
        parts = [part for part in (sources.training, sources.held_out) if part]
        splits, notices = _kept_apart(
            *(sorted(reader.read(part, sources), key=lambda image: image.name) for part in parts)
        )
        placer = Placer(self.files.album)
        placed = [placer.place(images) for images in splits]
        class_names = _class_names(sources, {label.class_name for split in placed for own in split for label in own})
        for number, labels in enumerate(placed):
            _save(
                folder / f"boxes{number}.npz",
                [[label for label in own if not label.is_crowd] for own in labels],
                class_names,
            )
            _save(
                folder / f"crowds{number}.npz",
                [[label for label in own if label.is_crowd] for own in labels],
                class_names,
            )
        notices += placer.notices() + _untrained_classes(*placed)
        notices += self._image_notices([image for images in splits for image in images])
        return {
            "splits": [
                {"names": [image.name for image in images], "ids": _if_distinct([image.id for image in images])}
                for images in splits
            ],
            "class_names": class_names,
            "notices": _stored(notices),
        }

    def _image_notices(self, images: list[LabelledImage]) -> list[Notice]:
        notices = []
        if empty := [image for image in images if not image.labels]:
            detail = f"Of {len(images):,} images, {len(empty):,} count as background, with no object in them"
            detail += f": {listing((image.name for image in empty), 3)}."
            if without_file := sum(image.file is None for image in empty):
                detail += f" The label file is missing for {without_file:,}. Remove images that are not labelled yet."
            notices.append(Notice("images_background", detail))
        if unused := sorted(set(self.files.images) - {image.name for image in images}):
            notices.append(Notice("data_unused", f"The images {listing(unused, 3)} are not used."))
        return notices


def _kept_apart(
    training: list[LabelledImage], held_out: list[LabelledImage] | None = None
) -> tuple[list[list[LabelledImage]], list[Notice]]:
    """Return splits that share no image, so that the validation figures mean what they say."""
    if held_out is None:
        return [training], []
    by_name = {image.name: image for image in held_out}
    for image in training:
        other = by_name.get(image.name, image)
        if sorted(label.corners for label in image.labels) != sorted(label.corners for label in other.labels):
            detail = f"{image.file!r} and {other.file!r} give {image.name!r} different boxes."
            raise Refusal("invalid_dataset", f"{detail} Are the images of one split missing from the archive?")
    rest = [image for image in training if image.name not in by_name]
    if not rest:
        return [training], [Notice("split_changed", "The validation split has all training images, so it is not used.")]
    if not any(image.labels for image in held_out):
        return [training], [Notice("split_changed", "The validation split has no boxes, so it is not used.")]
    if shared := [image.name for image in training if image.name in by_name]:
        detail = f"{listing(shared, 3)} are in the validation split too, so they are not trained on."
        return [rest, held_out], [Notice("split_changed", detail)]
    return [training, held_out], []


def _untrained_classes(training: list[list[Label]], held_out: Iterable[list[Label]] = ()) -> list[Notice]:
    trained = {label.class_name for own in training for label in own}
    if others := sorted({label.class_name for own in held_out for label in own} - trained):
        detail = (
            f"Only the validation split has boxes of {listing(others, 5)}. Are they spelled as in the training one?"
        )
        return [Notice("classes_untrained", detail)]
    return []


def _class_names(sources: Sources, found: set[str]) -> list[str]:
    if sources.layout == "yolo" and not sources.listed_classes:
        return [str(number) for number in range(max(map(int, found), default=-1) + 1)]
    unlisted = found.difference(sources.listed_classes)
    return sources.listed_classes + sorted(unlisted, key=lambda name: (len(name) if name.isdecimal() else 0, name))


def _if_distinct(ids: list[Any]) -> list[int | str] | None:
    return ids if None not in ids and len(set(ids)) == len(ids) else None


def _stored(notices: Iterable[Notice]) -> list[tuple[str, str]]:
    return [(notice.code, notice.detail) for notice in notices]


def _save(path: Path, labels: list[list[Label]], class_names: list[str]) -> None:
    positions = {name: position for position, name in enumerate(class_names)}
    np.savez(
        path,
        corners=np.array([label.corners for own in labels for label in own], np.float64).reshape(-1, 4),
        classes=np.array([positions[label.class_name] for own in labels for label in own], np.int64),
        starts=np.cumsum([0, *map(len, labels)], dtype=np.int64),
    )


def _load(path: Path) -> Boxes:
    with np.load(path) as arrays:
        return Boxes(**arrays)
