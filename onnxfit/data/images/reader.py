"""An archive of images as a dataset, at the size that the model takes."""

from collections import Counter
from functools import cached_property
from typing import Any

import numpy as np

from onnxfit.config.data import DataConfig
from onnxfit.core.decided import Decided
from onnxfit.core.errors import Notice, Refusal, listing
from onnxfit.data.archive import Archive, is_zip
from onnxfit.data.boxes.report import with_boxes
from onnxfit.data.dataset import Dataset, Needs, Reading
from onnxfit.data.foreign import foreign_format
from onnxfit.data.images.album import Album
from onnxfit.data.images.folders import every_image, guess_folders, only_store
from onnxfit.data.images.labelling import Rule, choose_labelling, select
from onnxfit.data.images.legend import Legend
from onnxfit.data.images.masks import MaskForm, choose_mask_forms
from onnxfit.data.images.parts import Part, Unpaired
from onnxfit.data.images.resizing import STRETCH, Resizing
from onnxfit.data.images.shaping import choose_channels, choose_resizing, choose_size
from onnxfit.data.images.tables import TablePart
from onnxfit.data.reader import Glimpse, Reader


class ImagePart(Decided):
    rule: Rule
    binary_masks: bool = False
    """Black is class 0 and white is class 1."""
    legend: Legend | None = None

    @classmethod
    def of(cls, rule: Rule, masks: MaskForm) -> "ImagePart":
        return cls(rule=rule, binary_masks=masks.is_binary, legend=masks.legend)


class ImageDecision(Decided):
    size: tuple[int, int]
    channels: int
    deep: bool
    """The pixels have 16 bits."""
    training: ImagePart
    held_out: ImagePart | None
    resizing: Resizing = STRETCH


class ImageReader(Reader):
    @staticmethod
    def recognises(glimpse: Glimpse) -> bool:
        return glimpse.archive is not None and not foreign_format(glimpse)

    @cached_property
    def _album(self) -> Album:
        return Album(Archive(self.file, "zip" if is_zip(self.file) else "tar"))

    def describe(self, config: DataConfig, thorough: bool) -> dict[str, Any]:
        training, validation = self._likely_parts(config)
        if thorough:
            self._album.verify()
        report = {
            "rows": len(training.images),
            "validation_rows": len(validation.images),
            "classes": training.class_names or (sorted(set(training.labels)) if training.labels else None),
            "class_counts": dict(Counter(training.labels)) if training.labels else None,
            "masks": training.masks is not None,
        }
        return with_boxes(report, self._album, config.encoding)

    def decide(self, needs: Needs) -> tuple[ImageDecision, list[Notice]]:
        album = self._album
        outlines = album.outlines
        if len(needs.inputs) != 1:
            inputs = listing(entry.port.name for entry in needs.inputs)
            raise Refusal("missing_input", f"Images fill one input, but the model takes {inputs}. Upload an .npz.")
        labelling = choose_labelling(album, needs)
        training, validation = labelling.select(album)

        training_outlines = [outlines[name] for name in training.images]
        channels = choose_channels(needs.inputs[0], needs.config, training_outlines)
        size = choose_size(needs, training_outlines)
        masks = choose_mask_forms(album, needs, size, training, validation)
        decision = ImageDecision(
            size=size,
            channels=channels,
            deep=any(outlines[name].deep for name in training.images + validation.images),
            training=ImagePart.of(labelling.training, masks.training),
            held_out=ImagePart.of(labelling.validation, masks.validation) if labelling.validation else None,
            resizing=choose_resizing(needs, size, has_masks=bool(training.masks)),
        )

        notices = labelling.notices + masks.notices
        if decision.resizing.resize or any(item.size != size for item in training_outlines):
            notices.append(Notice("images_resized", decision.resizing.explain(size)))
        used = {name for part in (training, validation) for name in (*part.images, *(part.masks or ()))}
        used |= labelling.explained | masks.explained
        if unused := [name for name in (*sorted(outlines), *album.other_files()) if name not in used]:
            notices.append(Notice("data_unused", f"The files {listing(unused, 3)} are not used."))
        return decision, notices

    def read(self, reading: Reading) -> Dataset:
        decision = reading.decided_as(ImageDecision)
        dataset = self._read_part(reading, decision, decision.training)
        if decision.held_out:
            dataset.held_out = self._read_part(reading, decision, decision.held_out)
        return dataset

    def _likely_parts(self, config: DataConfig) -> tuple[Part, Part]:
        """A prediction needs no labels, and a job's settings may cure a table. Any other job refuses them later."""
        names = list(self._album.outlines)
        try:
            return choose_labelling(self._album, Needs([], [], config, new_head=True)).select(self._album)
        except Unpaired:
            return every_image(names).select(names)
        except Refusal:
            folders = guess_folders(names)
            are_unsure = folders.training.masks or only_store(folders.training.classes)
            return (every_image(names) if are_unsure else folders).select(names)

    def _read_part(self, reading: Reading, decision: ImageDecision, chosen: ImagePart) -> Dataset:
        album = self._album
        part = select(chosen.rule, album)
        images = album.images(part.images, (*decision.size, decision.channels), decision.deep, decision.resizing)
        recorded = decision.resizing.describe()
        if isinstance(chosen.rule, TablePart):
            recorded["labels"] = chosen.rule.labels.describe()
        choices = {
            "size": list(decision.size),
            "binary_masks": chosen.binary_masks,
            "legend": chosen.legend,
            "recorded": recorded,
        }
        dataset = Dataset(reading, {"images": images}, row_names=part.images, choices=choices)
        dataset.class_names = part.class_names
        if part.targets is not None:
            dataset.target = "labels"
            dataset.arrays["labels"] = part.targets
        elif part.labels:
            classes, codes = np.unique(part.labels, return_inverse=True)
            dataset.target = "labels"
            dataset.arrays["labels"] = codes
            dataset.categories["labels"] = classes.tolist()
        elif part.masks and chosen.legend:
            dataset.target = "masks"
            dataset.arrays["masks"] = album.classes(part.masks, decision.size, chosen.legend)
            dataset.class_names = chosen.legend.classes
        elif part.masks:
            dataset.target = "masks"
            dataset.arrays["masks"] = album.masks(part.masks, decision.size, chosen.binary_masks)
        return dataset
