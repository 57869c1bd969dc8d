"""What YOLO and Pascal VOC share: a label file for each image, and splits by folders or by lists of images."""

from abc import abstractmethod
from functools import cached_property

from onnxfit.core.errors import Notice, Refusal, listing
from onnxfit.data.boxes.files import folder_of
from onnxfit.data.boxes.finding import Finder
from onnxfit.data.boxes.labels import LabelledImage, flaw, shown
from onnxfit.data.boxes.layout import BoxLayout
from onnxfit.data.boxes.pairing import Stems, guess_label_folders, is_in_label_folder, pair
from onnxfit.data.boxes.sources import BoxPart, ImageList, Sources
from onnxfit.data.boxes.splits import by_split, choose_parts, split_named


class LabelFiles(BoxLayout):
    @property
    @abstractmethod
    def stems(self) -> Stems:
        """Every file that is a label file if an image has its name."""

    @abstractmethod
    def is_surely_label(self, file: str) -> bool:
        """Tell by its content."""

    @abstractmethod
    def guess_splits(self, by_folders: dict[str, BoxPart], may_lack_training: bool) -> dict[str, BoxPart]:
        """Return the splits, given those that the folders' names suggest."""

    @abstractmethod
    def guess_classes(self) -> list[str]: ...

    @abstractmethod
    def read_files(self, label_files: dict[str, str], sources: Sources) -> list[LabelledImage]:
        """Read the label file of each of these images."""

    def guess(self, may_lack_training: bool) -> Sources:
        label_folders = guess_label_folders(self.files, self.stems)
        label_files = pair(self.files, self.stems, label_folders)
        if not label_files:
            detail = f"No label file has the name of an image. The labels are {listing(self.stems, 2)}"
            raise Refusal("missing_target", f"{detail}, and the images {listing(self.files.images, 2)}.")
        groups = by_split(label_folders, self.files.top)
        splits = self.guess_splits(
            {split: BoxPart(folders=group) for split, group in groups.items()}, may_lack_training
        )
        labelled = self._labelled(splits, label_files, may_lack_training)
        training, held_out, notices = choose_parts(labelled, may_lack_training)
        self.notices += notices

        used = {folder_of(image) for part in (training, held_out) if part for image in self._images(part)}
        used_folders = {folder: others for folder, others in label_folders.items() if folder in used}
        self._check_unpaired(set(label_files.values()), {other for others in used_folders.values() for other in others})
        return Sources(
            layout=self.name,
            training=training,
            held_out=held_out,
            label_folders=used_folders,
            listed_classes=self.guess_classes(),
        )

    def read(self, part: BoxPart, sources: Sources) -> list[LabelledImage]:
        label_files = pair(self.files, self.stems, sources.label_folders)
        images = self._images(part)
        labelled = self.read_files({image: label_files[image] for image in images if image in label_files}, sources)
        return labelled + [LabelledImage(image) for image in images if image not in label_files]

    def guess_list(self, file: str) -> ImageList:
        return ImageList(file=file, roots=self._finder.guess_roots(file, (path for _, path in self._listed(file))))

    @cached_property
    def _finder(self) -> Finder:
        return Finder(self.files.images, self.files.top, suffix_optional=True)

    def _listed(self, file: str) -> list[tuple[int, str]]:
        return [(number, line.strip('"')) for number, line in self.files.lines(file) if not line.startswith("#")]

    def _images(self, part: BoxPart) -> list[str]:
        images = {image for folder in part.folders for image in self.files.images_by_folder[folder]}
        for source in part.lists:
            for number, path in self._listed(source.file):
                if (image := self._finder.find(path, source.roots)) is None:
                    raise flaw(source.file, f"line {number}", f"the archive has no image {shown(path)}.")
                images.add(image)
        return sorted(images)

    def _labelled(
        self, splits: dict[str, BoxPart], label_files: dict[str, str], may_lack_training: bool
    ) -> dict[str, BoxPart]:
        """Leave out the splits without any label file. Their images are unlabelled, not empty."""
        labelled: dict[str, BoxPart] = {}
        for split in ("train", "val", "test"):
            if split not in splits or (split == "test" and {"train", "val"} <= labelled.keys()):
                continue
            images = self._images(splits[split])
            if any(image in label_files for image in images):
                labelled[split] = splits[split]
            elif split == "train" and not may_lack_training:
                detail = f"None of the {len(images):,} training images has a label file of its name"
                raise Refusal("missing_target", f"{detail}: {listing(images, 3)}." if images else f"{detail}.")
            elif split == "val":
                self.notices.append(Notice("split_changed", "The validation split has no labels, so it is not used."))
        if not labelled:
            raise Refusal("missing_target", "No image in any of the splits has a label file of its name.")
        return labelled

    def _check_unpaired(self, paired: set[str], used_folders: set[str]) -> None:
        unpaired = [file for file in self.stems if file not in paired and self.is_surely_label(file)]
        if orphans := [file for file in unpaired if folder_of(file) in used_folders or self._is_lost(file)]:
            detail = f"There is no image with the name of {listing(orphans, 3)}."
            raise Refusal("invalid_dataset", f"{detail} Add the images, or remove these label files.")
        if unpaired:
            self.notices.append(Notice("data_unused", f"The label files {listing(unpaired, 3)} are not used."))

    def _is_lost(self, file: str) -> bool:
        """Tell a label whose whole folder of images is missing."""
        path = file.removeprefix(self.files.top)
        is_needed = is_in_label_folder(path) and split_named(folder_of(path)) != "test"
        return is_needed and self.stems[file] not in self.files.image_stems
