"""COCO's layout: a JSON file for each split, or one for all."""

import re
from contextlib import suppress
from functools import cached_property

from onnxfit.core.errors import Notice, Refusal, listing
from onnxfit.core.unicode import with_valid_text
from onnxfit.data.boxes.coco_file import CocoFile, path_of
from onnxfit.data.boxes.files import filename_of, folder_of, parts_of, stem_of
from onnxfit.data.boxes.finding import Finder
from onnxfit.data.boxes.labels import LabelledImage, flaw, shown, size_from
from onnxfit.data.boxes.layout import BoxLayout
from onnxfit.data.boxes.sources import BoxPart, ImageList, Sources
from onnxfit.data.boxes.splits import by_split, choose_parts

_SECTION = re.compile(r'"(?:images|annotations|categories)"\s*:')
_USUAL_NAME = re.compile(r"(?:instances.*|.*\.coco)\.json", re.IGNORECASE)


class Coco(BoxLayout):
    name = "coco"
    title = "COCO"

    def count_images(self) -> int | None:
        stems = set()
        is_present = False
        for name in self._candidates:
            try:
                if (file := self._file(name)) and file.has_boxes:
                    stems |= {stem_of("/".join(parts_of(path))) for path in file.paths}
                    is_present = True
            except Refusal:  # It is raised again if no other layout does better.
                is_present = True
        return sum(stem_of(image) in stems for image in self.files.images) if is_present else None

    def guess(self, may_lack_training: bool) -> Sources:
        found = {name: file for name in self._candidates if (file := self._file(name))}
        groups = by_split(
            (name for name in found if found[name].has_boxes or found[name].is_only_backgrounds), self.files.top
        )
        groups = {
            split: _preferred(group) for split, group in groups.items() if any(found[name].has_boxes for name in group)
        }
        if not groups:
            raise Refusal("missing_target", f"There are no boxes in {listing(found, 3)}.")
        splits = {split: [self._guess_list(found[name]) for name in group] for split, group in groups.items()}
        if splits.keys() == {"train"}:
            splits = self._split_by_folders(splits["train"]) or splits
        training, held_out, notices = choose_parts(splits, may_lack_training)
        self.notices += notices
        used = [source.file for source in (*training, *(held_out or ()))]
        if unused := [name for name in found if name not in used]:
            self.notices.append(Notice("data_unused", f"The label files {listing(unused, 3)} are not used."))
        return _sources([found[name] for name in used], training, held_out)

    def read(self, part: BoxPart, sources: Sources) -> list[LabelledImage]:
        images: dict[str, LabelledImage] = {}
        for source in part.lists:
            file = self._file(source.file)
            assert file is not None
            labels = file.labels()
            for key, name in self._locate(file, source).items():
                entry = file.images[key]
                if name is None:
                    raise flaw(file.name, f"image {key}", f"the archive has no image {shown(path_of(entry))}.")
                if earlier := images.get(name):
                    detail = f"{name!r} is also image {shown(earlier.id)} of {earlier.file!r}. Keep one of them."
                    raise flaw(file.name, f"image {key}", detail)
                if source.only_in is None or folder_of(name) in source.only_in:
                    size = size_from(entry.get("height"), entry.get("width"))
                    images[name] = LabelledImage(name, file.name, labels[key], stated_size=size, id=_id_of(file, key))
        return list(images.values())

    def guess_for_ids(self) -> Sources | None:
        """Return the files that give images their ids, with or without boxes. No flaw of theirs stops a prediction."""
        usable = {}
        for name in self._candidates:
            with suppress(Refusal):
                if (file := self._file(name)) and file.categories and (source := self._guess_list(file)).roots:
                    usable[name] = file, source
        chosen = [usable[name] for name in _preferred(list(usable))]
        return _sources([file for file, _ in chosen], [source for _, source in chosen], None) if chosen else None

    def read_ids(self, part: BoxPart) -> dict[str, int | str]:
        ids: dict[str, int | str] = {}
        for source in part.lists:
            file = self._file(source.file)
            assert file is not None
            ids = {name: _id_of(file, key) for key, name in self._locate(file, source).items() if name} | ids
        return ids

    @cached_property
    def _candidates(self) -> list[str]:
        names = self.files.ending_in(".json")
        return [
            name for name in names if _USUAL_NAME.fullmatch(filename_of(name)) or _SECTION.search(self.files.text(name))
        ]

    @cached_property
    def _parsed(self) -> dict[str, CocoFile | None]:
        return {}

    @cached_property
    def _finder(self) -> Finder:
        return Finder(self.files.images, self.files.top)

    def _file(self, name: str) -> CocoFile | None:
        if name not in self._parsed:
            self._parsed[name] = CocoFile.parse(name, self.files.text(name))
        return self._parsed[name]

    def _guess_list(self, file: CocoFile) -> ImageList:
        return ImageList(file=file.name, roots=self._finder.guess_roots(file.name, file.paths))

    def _locate(self, file: CocoFile, source: ImageList) -> dict[str, str | None]:
        return {key: self._finder.find(path, source.roots) for key, path in zip(file.images, file.paths, strict=True)}

    def _split_by_folders(self, lists: list[ImageList]) -> dict[str, list[ImageList]] | None:
        """Return the splits of files that name images in `train/` as well as in `val/` or `test/`."""
        folders = set()
        for source in lists:
            file = self._file(source.file)
            assert file is not None
            folders |= {folder_of(name) for name in self._locate(file, source).values() if name}
        groups = by_split(folders, self.files.top)
        if len(groups) < 2 or "train" not in groups:
            return None
        return {
            split: [source.model_copy(update={"only_in": group}) for source in lists] for split, group in groups.items()
        }


def _preferred(names: list[str]) -> list[str]:
    """COCO itself has keypoints and stuff for the same images, beside its `instances`."""
    has_instances = any(filename_of(name).startswith("instances") for name in names)
    others = ("person_keypoints", "stuff", "panoptic", "captions") if has_instances else ()
    return [name for name in names if not filename_of(name).startswith(others)]


def _id_of(file: CocoFile, key: str) -> int | str:
    given = file.images[key]["id"]
    return str(with_valid_text(given)) if isinstance(given, str) else int(given)


def _sources(files: list[CocoFile], training: list[ImageList], held_out: list[ImageList] | None) -> Sources:
    """The files may number their categories differently, so a class goes by its name."""
    keys: dict[str, str] = {}
    for file in files:
        keys |= {name: key for key, name in file.categories.items() if name not in keys}
    ids = [int(key) for key in keys.values() if re.fullmatch(r"-?[0-9]{1,18}", key)]
    return Sources(
        layout="coco",
        training=BoxPart(lists=training),
        held_out=BoxPart(lists=held_out) if held_out else None,
        listed_classes=list(keys),
        category_ids=ids if len(set(ids)) == len(keys) else None,
    )
