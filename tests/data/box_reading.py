"""Reads archives of boxes for the tests, into forms that compare with what was written."""

from dataclasses import dataclass

import numpy as np
import pytest

from onnxfit.config.data import DataConfig
from onnxfit.core.errors import Refusal
from onnxfit.data.boxes.reading import BoxReading, decide_boxes, read_boxes
from onnxfit.data.boxes.scenes import BoxDataset
from tests.data.box_files import NAMES, pictures
from tests.data.files import zipped
from tests.support import dataset_file

SIZE = (48, 48)
TRAIN = pictures(4)
VAL = pictures(3, seed=1)


@dataclass
class Found:
    reading: BoxReading
    dataset: BoxDataset
    notices: dict
    """The details by their codes."""

    @property
    def splits(self):
        return [contents(part, self.dataset) for part in (self.dataset.training, self.dataset.held_out) if part]


def read(folder, files, size=SIZE, channels=3, config=None, **options):
    """`files` are an archive's by their paths, or its bytes."""
    file = dataset_file(folder, files if isinstance(files, bytes) else zipped(files))
    reading, notices = decide_boxes(file, size, channels, DataConfig(**config or {}), **options)
    details = {
        notice.code: " ".join(other.detail for other in notices if other.code == notice.code) for notice in notices
    }
    return Found(reading, read_boxes(file, reading), details)


def refusal(folder, files, code="invalid_dataset", **options):
    with pytest.raises(Refusal) as raised:
        read(folder, files, **options)
    assert (raised.value.code, raised.value.upload) == (code, "dataset"), raised.value.detail
    return raised.value.detail


def contents(scenes, dataset):
    """Each image's size, and its boxes by their class's name in the original's pixels."""
    rows = []
    for row in range(len(scenes)):
        corners, classes = scenes.boxes.of_image(row)
        original = np.round(scenes.in_original_pixels(row, corners), 2).tolist()
        boxes = [(dataset.class_names[kind], *box) for kind, box in zip(classes, original, strict=True)]
        rows.append((tuple(scenes.sizes[row].tolist()), boxes))
    return rows


def expected(part, names=NAMES):
    return [(picture.pixels.shape[:2], [(names[kind], *box) for kind, *box in picture.boxes]) for picture in part]
