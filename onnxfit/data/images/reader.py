"""An archive of images as a dataset, at the size that the model takes."""

import math
from collections import Counter
from functools import cached_property
from typing import Any

import numpy as np

from onnxfit.config.data import MAX_SIDE, DataConfig
from onnxfit.core.decided import Decided
from onnxfit.core.errors import Notice, Refusal, listing
from onnxfit.core.ports import InputSpec
from onnxfit.data import remedies
from onnxfit.data.archive import Archive, is_zip
from onnxfit.data.boxes.report import box_layout, with_boxes
from onnxfit.data.dataset import Dataset, Needs, Reading
from onnxfit.data.examples import first_offender
from onnxfit.data.foreign import foreign_format
from onnxfit.data.images.album import Album
from onnxfit.data.images.folders import every_image, guess_folders
from onnxfit.data.images.parts import Part, PartRule, Unpaired
from onnxfit.data.images.pictures import Outline
from onnxfit.data.images.resizing import STRETCH, Resizing
from onnxfit.data.reader import Glimpse, Reader

_LARGEST_UNASKED_PIXELS = 1024 * 1024
_ASPECT_TOLERANCE = 0.02


class ImagePart(Decided):
    rule: PartRule
    binary_masks: bool = False
    """Black is class 0 and white is class 1."""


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
        names = list(self._album.outlines)
        folders = guess_folders(names)
        try:
            training, validation = folders.select(names)
        except Unpaired:  # A prediction needs no masks. Any other job refuses them when it reads the file.
            training, validation = every_image(names).select(names)
        if thorough:
            self._album.verify()
        report = {
            "rows": len(training.images),
            "validation_rows": len(validation.images),
            "classes": sorted(set(training.labels)) if training.labels else None,
            "class_counts": dict(Counter(training.labels)) if training.labels else None,
            "masks": training.masks is not None,
        }
        return with_boxes(report, self._album, config.encoding)

    def decide(self, needs: Needs) -> tuple[ImageDecision, list[Notice]]:
        outlines = self._album.outlines
        names = list(outlines)
        if needs.every_row:
            folders = every_image(names)
        else:
            known_classes = needs.class_names if needs.like or needs.as_deployed else None
            folders = guess_folders(names, known_classes or (), may_lack_training=needs.as_deployed)
        training, validation = folders.select(names)
        if len(needs.inputs) != 1:
            inputs = listing(entry.port.name for entry in needs.inputs)
            raise Refusal("missing_input", f"Images fill one input, but the model takes {inputs}. Upload an .npz.")
        if needs.labelled and folders.why_unlabelled:
            raise self._no_labels(folders.why_unlabelled)

        training_outlines = [outlines[name] for name in training.images]
        channels = _choose_channels(needs.inputs[0], needs.config, training_outlines)
        size = _choose_size(needs, training_outlines)
        # Where the training masks have other values too, 255 is a class or means unlabelled.
        may_be_binary = needs.like is None or needs.like.choices.get("binary_masks", False)
        is_binary = self._has_binary_masks(training, size) and may_be_binary
        held_out = None
        if folders.validation:
            may_be_binary = may_be_binary if needs.like else is_binary
            is_also_binary = self._has_binary_masks(validation, size) and may_be_binary
            held_out = ImagePart(rule=folders.validation, binary_masks=is_also_binary)
        decision = ImageDecision(
            size=size,
            channels=channels,
            deep=any(outlines[name].deep for name in training.images + validation.images),
            training=ImagePart(rule=folders.training, binary_masks=is_binary),
            held_out=held_out,
            resizing=_choose_resizing(needs, size, has_masks=bool(training.masks)),
        )
        return decision, self._notices(decision, training, validation)

    def read(self, reading: Reading) -> Dataset:
        decision = reading.decided_as(ImageDecision)
        dataset = self._read_part(reading, decision, decision.training)
        if decision.held_out:
            dataset.held_out = self._read_part(reading, decision, decision.held_out)
        return dataset

    def _read_part(self, reading: Reading, decision: ImageDecision, chosen: ImagePart) -> Dataset:
        album = self._album
        part = chosen.rule.select(album.outlines)
        images = album.images(part.images, (*decision.size, decision.channels), decision.deep, decision.resizing)
        choices = {
            "size": list(decision.size),
            "binary_masks": chosen.binary_masks,
            "recorded": decision.resizing.describe(),
        }
        dataset = Dataset(reading, {"images": images}, row_names=part.images, choices=choices)
        if part.labels:
            classes, codes = np.unique(part.labels, return_inverse=True)
            dataset.target = "labels"
            dataset.arrays["labels"] = codes
            dataset.categories["labels"] = classes.tolist()
        elif part.masks:
            dataset.target = "masks"
            dataset.arrays["masks"] = album.masks(part.masks, decision.size, chosen.binary_masks)
        return dataset

    def _no_labels(self, reason: str) -> Refusal:
        if layout := box_layout(self._album):
            detail = f"The images are labelled with boxes, in {layout}'s layout, and those need a detector."
            return Refusal("missing_target", f"{detail} This model takes a folder for each class, or masks.")
        advice = "Pack only a folder for each class, or `images/` with `masks/`."
        advice += " The task `predict` needs no labels."
        tables = [name for name in self._album.other_files() if name.lower().endswith((".csv", ".tsv", ".parquet"))]
        if tables:
            advice += f" Labels are not read from {listing(tables, 3)}; to train on a table, upload it by itself."
        return Refusal("missing_target", f"The images have no labels: {reason}. {advice}")

    def _has_binary_masks(self, part: Part, size: tuple[int, int]) -> bool:
        """Tell whether the part has masks of only black and white. Refuse a mask that does not fit its image."""
        if not part.masks:
            return False
        outlines = self._album.outlines
        for image, mask in zip(part.images, part.masks, strict=True):
            _check_proportions(image, outlines[image], outlines[mask])
        masks = self._album.masks(part.masks, size, binary=False)
        if first_offender(masks, lambda chunk: (chunk != 0) & (chunk != 255)):
            return False
        return first_offender(masks, lambda chunk: chunk == 255) is not None

    def _notices(self, decision: ImageDecision, training: Part, validation: Part) -> list[Notice]:
        outlines = self._album.outlines
        notices = []
        if decision.training.binary_masks:
            notices.append(Notice("masks_binary", "In the masks, black is class 0 and white is class 1."))
        if decision.resizing.resize or any(outlines[name].size != decision.size for name in training.images):
            notices.append(Notice("images_resized", decision.resizing.explain(decision.size)))
        used = {name for part in (training, validation) for name in (*part.images, *(part.masks or ()))}
        if unused := sorted(outlines.keys() - used) + self._album.other_files():
            notices.append(Notice("data_unused", f"The files {listing(unused, 3)} are not used."))
        return notices


def _check_proportions(name: str, image: Outline, mask: Outline) -> None:
    if abs(math.log(image.height * mask.width / (image.width * mask.height))) > _ASPECT_TOLERANCE:
        detail = (
            f"Image {name!r} is {image.height} by {image.width} pixels, but its mask {mask.height} by {mask.width}."
        )
        raise Refusal("shape_mismatch", detail)


def _choose_channels(entry: InputSpec, config: DataConfig, outlines: list[Outline]) -> int:
    channels = entry.channels or max(item.channels for item in outlines)
    shape = entry.shape or ()
    if len(shape) == 2 and isinstance(shape[1], int):  # The length of a flat row tells grey from colour.
        pixels = math.prod(config.size or outlines[0].size)
        channels = {pixels: 1, 3 * pixels: 3}.get(shape[1], channels)
    if channels not in (1, 3, 4) or len(shape) > 4:
        raise Refusal("shape_mismatch", f"Input {entry.port.name!r} {entry.port.describe()} does not take images.")
    return channels


def _choose_resizing(needs: Needs, size: tuple[int, int], has_masks: bool) -> Resizing:
    """Resize as the training data was, or else as the model's metadata says. A crop would drop labelled pixels."""
    entry = needs.inputs[0].earlier
    if needs.like and "recorded" in needs.like.choices:
        entry = needs.like.choices["recorded"] | {"size": size}
    resizing = Resizing.recorded_in(entry, size)
    if has_masks and needs.config.resize == "crop":
        detail = "Images with masks are always stretched whole, so `data.resize` cannot be `crop`."
        raise Refusal("invalid_config", detail, setting="data.resize")
    if has_masks or needs.config.resize == "stretch":
        return resizing.stretching()
    return resizing.cropping(size) if needs.config.resize == "crop" else resizing


def _choose_size(needs: Needs, outlines: list[Outline]) -> tuple[int, int]:
    """Take the size of the config or the model, of the training data, of the metadata, or else of the images."""
    entry = needs.inputs[0]
    training_size = needs.like.choices.get("size") if needs.like else None
    match entry.image_size(needs.config.size) or training_size or entry.earlier.get("size"):
        case [int(height), int(width)] if 0 < height <= MAX_SIDE and 0 < width <= MAX_SIDE:
            return height, width
    sizes = {item.size for item in outlines}
    height, width = outlines[0].size
    if len(sizes) == 1 and height * width <= _LARGEST_UNASKED_PIXELS:
        return height, width
    have = f"{len(sizes)} different sizes" if len(sizes) > 1 else f"{height} by {width} pixels"
    detail = (
        f"The images have {have}, and the model does not say which size it wants. "
        "Set `data.size`; 224 is usual for photos."
    )
    raise Refusal("ambiguous_size", detail, remedies=[remedies.resize(224, 224)], setting="data.size")
