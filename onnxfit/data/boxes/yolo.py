"""YOLO's layout: a text file of boxes for each image, and perhaps a `data.yaml` or a list of the classes."""

from functools import cached_property

from onnxfit.core.errors import Notice, Refusal, listing
from onnxfit.data.boxes.class_lists import agreed_names, is_class_list, read_class_list, read_notes
from onnxfit.data.boxes.data_yaml import DataYaml, find_yamls
from onnxfit.data.boxes.files import filename_of, folder_of, stem_of
from onnxfit.data.boxes.label_files import LabelFiles
from onnxfit.data.boxes.labels import LabelledImage, at, shown
from onnxfit.data.boxes.pairing import Stems, is_in_label_folder
from onnxfit.data.boxes.sources import BoxPart, Sources
from onnxfit.data.boxes.splits import by_split, split_named
from onnxfit.data.boxes.yolo_rows import Row, as_label, read_rows, refuse_keypoints, starts_with_row
from onnxfit.data.images.pictures import has_image_suffix


class Yolo(LabelFiles):
    name = "yolo"
    title = "YOLO"

    @cached_property
    def stems(self) -> Stems:
        return {file: stem_of(file) for file in self.files.ending_in(".txt") if not self._is_other_text(file)}

    def is_surely_label(self, file: str) -> bool:
        return starts_with_row(self.files, file)

    def count_images(self) -> int | None:
        paired = [file for file, stem in self.stems.items() if stem in self.files.image_stems]
        has_folder = any(is_in_label_folder(file.removeprefix(self.files.top)) for file in paired)
        return len(paired) if has_folder or any(map(self.is_surely_label, self.stems)) else None

    def guess_splits(self, by_folders: dict[str, BoxPart], may_lack_training: bool) -> dict[str, BoxPart]:
        """Go by `data.yaml`, else by lists such as Darknet's `train.txt`, else by the folders' names."""
        if posed := [read.file for read in self._yamls if "kpt_shape" in read.values]:
            detail = f"{posed[0]!r} has `kpt_shape`, but keypoints are not trained."
            raise Refusal(
                "invalid_dataset", f"{detail} Remove it, and keep the first five numbers of each label's row."
            )
        splits = dict(by_folders)
        stated = {split: part for split in ("train", "val", "test") if (part := self._stated_part(split))}
        lists = [file for file in self.files.ending_in(".txt") if split_named(filename_of(file))]
        for split, group in by_split(filter(self._is_image_list, lists), self.files.top).items():
            if split not in stated and not (stated and split == "train" and split in splits):
                splits[split] = BoxPart(lists=[self.guess_list(file) for file in group])
        splits |= stated
        for split in ("train", "val"):
            if split not in stated:
                self._tell_of_missing(split, split in splits, may_lack_training)
        return splits

    def guess(self, may_lack_training: bool) -> Sources:
        return super().guess(may_lack_training).model_copy(update={"has_names": bool(self._names)})

    def guess_classes(self) -> list[str]:
        if self._names:
            return self._names
        self.notices.append(Notice("classes_unnamed", "No file names the classes, so they go by their numbers."))
        count = max((read.class_count() or 0 for read in self._yamls), default=0)
        return [str(number) for number in range(count)]

    @cached_property
    def _names(self) -> list[str]:
        files = self.files
        lists = {read.file: names for read in self._yamls if (names := read.class_names())}
        if not lists:
            texts = [file for file in files.ending_in(".txt", ".names", ".labels") if file not in self.stems]
            lists = {file: names for file in filter(is_class_list, texts) if (names := read_class_list(files, file))}
        if not lists:
            lists = {file: names for file in files.ending_in("notes.json") if (names := read_notes(files, file))}
        return agreed_names(lists)

    def read_files(self, label_files: dict[str, str], sources: Sources) -> list[LabelledImage]:
        rows = {image: read_rows(self.files, file) for image, file in label_files.items()}
        refuse_keypoints([row for own in rows.values() for row in own])
        images = []
        for image, own in rows.items():
            labels = [as_label(row, _class_name(row, sources.listed_classes)) for row in own]
            images.append(LabelledImage(image, label_files[image], labels, in_shares=True))
        return images

    @cached_property
    def _yamls(self) -> list[DataYaml]:
        return find_yamls(self.files)

    @cached_property
    def _places(self) -> dict[str, str]:
        """What `data.yaml` can name: the folders that have images below them, and the lists."""
        places = {".": ""} | {file.lower(): file for file in self.files.ending_in(".txt") if file not in self.stems}
        for folder in self.files.images_by_folder:
            while folder:
                places[folder[:-1].lower()] = folder
                folder = folder_of(folder[:-1])
        return places

    def _stated_part(self, split: str) -> BoxPart | None:
        found = {
            (read.file, path): read.locate(path, self._places) for read in self._yamls for path in read.paths(split)
        }
        places = sorted({place for place in found.values() if place is not None})
        if not places:
            return None
        for (file, path), place in found.items():
            if place is None and split != "test":
                raise Refusal("invalid_dataset", f"{file!r} names {shown(path)}, but the archive has no images there.")
        lists = [place for place in places if filename_of(place)]
        above = tuple(place for place in places if place not in lists)
        folders = [folder for folder in self.files.images_by_folder if folder.startswith(above)]
        return BoxPart(folders=folders, lists=[self.guess_list(file) for file in lists])

    def _tell_of_missing(self, split: str, is_replaced: bool, may_lack_training: bool) -> None:
        for read in self._yamls:
            if not (paths := read.paths(split)) or (may_lack_training and split == "train"):
                continue
            detail = f"{read.file!r} has {shown(paths[0])} for `{split}`, but the archive has no images there."
            if split == "train" and not is_replaced:
                raise Refusal("invalid_dataset", detail)
            instead = " The split is told by the names of the folders." if is_replaced else ""
            self.notices.append(Notice("split_changed", detail + instead))

    def _is_other_text(self, file: str) -> bool:
        if is_class_list(file) or filename_of(file).lower().startswith(("readme", "licen")):
            return not self.is_surely_label(file)
        return self._is_image_list(file)

    def _is_image_list(self, file: str) -> bool:
        first = next((line for _, line in self.files.lines(file) if not line.startswith("#")), "")
        return not first[-1:].isdigit() and has_image_suffix(first.strip('"'))


def _class_name(row: Row, names: list[str]) -> str:
    if not names:
        return str(row.class_number)
    if row.class_number >= len(names):
        detail = f"class {row.class_number} is past the dataset's {len(names)} classes ({listing(names, 4)})"
        raise Refusal("label_out_of_range", f"{at(row.file, row.spot)}: {detail}, which are numbered from 0.")
    return names[row.class_number]
