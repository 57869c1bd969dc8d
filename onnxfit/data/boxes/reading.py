"""An archive of images with boxes as a dataset, letterboxed to the size that the model takes."""

import numpy as np

from onnxfit.config.data import DataConfig
from onnxfit.core.decided import Decided
from onnxfit.core.errors import Notice, Refusal, listing
from onnxfit.core.uploads import DatasetFile
from onnxfit.data.archive import Archive, is_zip
from onnxfit.data.boxes.annotations import BoxArchive, Split
from onnxfit.data.boxes.files import Files
from onnxfit.data.boxes.letterbox import frame_of, letterboxed_boxes, letterboxed_pixels
from onnxfit.data.boxes.scenes import BoxDataset, Boxes, Scenes
from onnxfit.data.boxes.sources import Layout, Sources
from onnxfit.data.damage import dataset_blamed
from onnxfit.data.images.album import Album
from onnxfit.data.packing import is_archive

_LAYOUTS = "YOLO's layout (a .txt for each image), COCO's (JSON) or Pascal VOC's (an .xml for each image)"


class BoxReading(Decided):
    sources: Sources
    size: tuple[int, int]
    channels: int
    every_row: bool = False
    """All images make up one part, and their labels are not read."""

    @property
    def layout(self) -> Layout:
        return self.sources.layout


def decide_boxes(
    file: DatasetFile,
    size: tuple[int, int],
    channels: int,
    config: DataConfig,
    *,
    every_row: bool = False,
    may_lack_training: bool = False,
) -> tuple[BoxReading, list[Notice]]:
    """Choose how to read the file and check every box, or refuse the file. `size` is a height and a width."""
    with dataset_blamed():
        if channels not in (1, 3, 4):
            raise Refusal("shape_mismatch", f"The model takes {channels} channels, but an image has 1, 3 or 4.")
        archive = _open(file, config.encoding)
        _check_for_images(archive.files.album, every_row)
        sources, notices = _decide_for_ids(archive) if every_row else _decide_for_labels(archive, may_lack_training)
    if deep := [name for name, outline in archive.files.album.outlines.items() if outline.deep]:
        notices.append(Notice("images_reduced", f"The 16 bits of {listing(deep, 3)} are scaled down to 8."))
    return BoxReading(sources=sources, size=size, channels=channels, every_row=every_row), notices


def read_boxes(file: DatasetFile, reading: BoxReading) -> BoxDataset:
    """Read the file as was decided. The first time decodes the images, and refuses one that is damaged."""
    sources = reading.sources
    with dataset_blamed():
        archive = _open(file, sources.encoding)
        album = archive.files.album
        if reading.every_row:
            names = archive.files.images
            split = Split(names, Boxes.none(len(names)), Boxes.none(len(names)), archive.read_ids(sources))
            return BoxDataset(_scenes(album, split, reading), None, sources.listed_classes, sources.category_ids)
        found = archive.read(sources)
        training = _scenes(album, found.training, reading)
        held_out = _scenes(album, found.held_out, reading) if found.held_out else None
        return BoxDataset(training, held_out, found.class_names, sources.category_ids)


def _open(file: DatasetFile, encoding: str | None) -> BoxArchive:
    return BoxArchive(Files(Album(Archive(file, "zip" if is_zip(file) else "tar")), encoding))


def _check_for_images(album: Album, every_row: bool) -> None:
    file = album.archive.file
    wanted = "A detector takes a zip or a tar of images" + ("." if every_row else f", with boxes in {_LAYOUTS}.")
    if not is_archive(file):
        raise Refusal("invalid_dataset", f"{file.filename!r} is no archive of images. {wanted}")
    try:
        _ = album.outlines
    except Refusal as refusal:
        if refusal.code != "empty_dataset":
            raise
        held = f"only {listing(album.archive.names, 3)}" if album.archive.names else "no files"
        raise Refusal("invalid_dataset", f"{file.filename!r} has no images; it holds {held}. {wanted}") from refusal


def _decide_for_labels(archive: BoxArchive, may_lack_training: bool) -> tuple[Sources, list[Notice]]:
    if not archive.layouts:
        detail = f"The images have no boxes. A detector needs them in {_LAYOUTS}."
        if others := archive.files.album.other_files():
            detail += f" None were found in {listing(others, 3)}."
        raise Refusal("missing_target", f"{detail} The task `predict` needs no labels.")
    sources, notices = archive.guess(may_lack_training)
    return sources, notices + archive.read(sources).notices


def _decide_for_ids(archive: BoxArchive) -> tuple[Sources, list[Notice]]:
    sources = archive.guess_for_ids()
    if sources.training.lists and archive.read_ids(sources) is None:
        files = listing((source.file for source in sources.training.lists), 3)
        detail = f"{files} give different images the same id, so their ids are not used. Upload one split to keep them."
        return sources, [Notice("data_unused", detail)]
    return sources, []


def _scenes(album: Album, split: Split, reading: BoxReading) -> Scenes:
    originals = [album.outlines[name].size for name in split.names]
    sizes = np.array(originals, np.int64)
    frames = np.array([frame_of(original, reading.size) for original in originals], np.int64)
    return Scenes(
        names=split.names,
        pixels=letterboxed_pixels(album, split.names, reading.size, reading.channels),
        frames=frames,
        sizes=sizes,
        boxes=letterboxed_boxes(split.boxes, sizes, frames),
        crowds=letterboxed_boxes(split.crowds, sizes, frames),
        image_ids=split.image_ids,
    )
