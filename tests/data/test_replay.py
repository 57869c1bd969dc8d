"""What was decided about a dataset is replayed from its JSON, whatever the guessing code says by then."""

import gzip
import json
import shutil
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir
import pytest
import safetensors.numpy
from pydantic import BaseModel

from onnxfit.config.data import DataConfig
from onnxfit.core.ports import InputSpec, Port
from onnxfit.data.dataset import Needs, Reading
from onnxfit.data.formats import read_dataset, reread_dataset
from onnxfit.data.matching import InputBinding, match_inputs
from tests.data import test_colour_masks as colour_masks
from tests.data import test_image_tables as image_tables
from tests.data import test_images as images
from tests.data import test_tables as tables
from tests.data.files import parquet, png, tarred, written, zipped
from tests.support import dataset_file

X, Y, PIXELS = tables.X, tables.Y, images.PIXELS
FLOATS = images.floats()
MASKS = (PIXELS[..., 0] > 127).astype(np.uint8)
GUESSERS = [
    "formats.find_contents",
    "formats._recognise",
    "arrays.reader._split",
    "arrays.reader._find_class_list",
    "arrays.reader.find_array",
    "images.reader.guess_folders",
    "images.reader.choose_labelling",
    "images.reader.choose_size",
    "images.reader.choose_channels",
    "images.reader.choose_mask_forms",
    "images.tables.survey_table",
    "images.tables.LabelGuess",
    "images.folders._MASK_ENDING",
    "tables.delimited.encoding_of",
    "tables.delimited.detect_dialect",
    "tables.delimited.looks_like_footer",
    "tables.parquet._detect_layout",
    "tables.reader.assign_roles",
    "matching.find_array",
    "matching.arrange",
    "matching.arrange_pictures",
    "matching.choose_preparation",
]


def takes(*row_shape, channel_axis=None, **known):
    shape = (None, *row_shape)
    return InputSpec(Port("x", ir.DataType.FLOAT, shape), shape, channel_axis, **known)


ROWS = takes(4)
PICTURES = takes(3, 6, 8, channel_axis=1)


@dataclass
class Case:
    data: object
    entry: InputSpec
    inputs: np.ndarray
    targets: np.ndarray
    config: dict = field(default_factory=dict)
    held_out_rows: int = 0


def segmentation():
    files = {}
    for row, (image, mask) in enumerate(zip(PIXELS, MASKS, strict=True)):
        split = "train" if row < 9 else "val"
        files[f"set/images/{split}/{row:02}.png"] = png(image)
        files[f"set/masks/{split}/{row:02}_mask.png"] = png(mask * 255)
    return files


CASES = {
    "German CSV": Case(tables.SAME["German Excel"], ROWS, X, tables.NAMES[Y]),
    "a footer": Case(tables.SAME["totals and a source"], ROWS, X, tables.NAMES[Y]),
    "a title, gzipped": Case(gzip.compress(tables.SAME["titles"]), ROWS, X, tables.NAMES[Y]),
    "a zipped table": Case(tables.SAME["zipped"], ROWS, X, tables.NAMES[Y]),
    "chosen columns": Case(
        tables.SAME["an id"], takes(2), X[:, [3, 0]] - 2, X[:, [1]], {"features": [4, 1], "target": "width", "mean": 2}
    ),
    "Parquet": Case(parquet({"kind": tables.NAMES[Y], "x": X.tolist()}), ROWS, X, tables.NAMES[Y]),
    "npz": Case(
        {"x_train": PIXELS, "y_train": images.Y, "x_test": PIXELS[:2], "y_test": Y[:2], "classes": np.array([*"abc"])},
        PICTURES,
        FLOATS[:, ::-1],
        images.Y,
        {"channel_order": "bgr", "target": "y"},
        held_out_rows=2,
    ),
    "flat rows": Case(
        safetensors.numpy.save({"flat": PIXELS.reshape(12, -1), "kind": images.Y}),
        PICTURES,
        FLOATS,
        images.Y,
        {"layout": "channels_last", "target": "kind"},
    ),
    "npy": Case(written(lambda buffer: np.save(buffer, PIXELS[..., 0])), PICTURES, FLOATS[:, [0, 0, 0]], None),
    "class folders": Case(tarred(images.folders(top="set/")), PICTURES, FLOATS, np.array(images.CLASSES)[images.Y]),
    "a table of labels": Case(zipped(image_tables.SEVERAL["spaces"]), PICTURES, FLOATS, image_tables.TAGS),
    "colour masks": Case(zipped(colour_masks.CVAT), PICTURES, FLOATS, colour_masks.MASKS),
    "masks": Case(zipped(segmentation()), PICTURES, FLOATS[:9], MASKS[:9], held_out_rows=3),
}


class Stored(BaseModel):
    reading: Reading
    binding: InputBinding


def contents(dataset):
    if dataset is None:
        return None
    arrays = [(name, array.dtype, array.shape, array.tobytes()) for name, array in dataset.arrays.items()]
    facts = (dataset.format, dataset.target, dataset.categories, dataset.class_names, dataset.row_names)
    return arrays, facts, dataset.choices, contents(dataset.held_out)


@pytest.mark.parametrize("cache", ["kept", "lost"])
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_a_reading_and_a_binding_are_replayed_without_guessing(case, cache, tmp_path, monkeypatch):
    file = dataset_file(tmp_path, case.data)
    config = DataConfig(**case.config)
    first = read_dataset(file, Needs([case.entry], [], config))
    feed = match_inputs([case.entry], first, [first.target], config, {})["x"]
    stored = Stored(reading=first.reading, binding=feed.binding).model_dump(mode="json")
    text = json.dumps(stored, sort_keys=True)  # A database may reorder the keys.
    assert len(text) < 1500

    for name in GUESSERS:
        monkeypatch.setattr(f"onnxfit.data.{name}", None)
    if cache == "lost":
        shutil.rmtree(file.cache)
    replayed = Stored.model_validate_json(text)
    again = reread_dataset(file, replayed.reading)

    assert contents(again) == contents(first)
    assert replayed.binding == feed.binding
    inputs = replayed.binding.column(again).take(np.arange(len(case.inputs)))
    np.testing.assert_allclose(inputs, case.inputs, rtol=1e-6)
    assert (len(again.held_out.arrays[again.held_out.target]) if again.held_out else 0) == case.held_out_rows
    if case.targets is not None:
        targets = again.arrays[again.target]
        if again.target in again.categories:
            targets = np.array(again.categories[again.target])[targets]
        np.testing.assert_array_equal(targets, case.targets)


def test_the_reading_of_images_does_not_grow_with_their_number(tmp_path):
    def reading(count):
        files = {f"{name}/{name}{i}/{i}.png": png(PIXELS[0]) for name in "ab" for i in range(count)}
        return read_dataset(dataset_file(tmp_path, zipped(files)), Needs([PICTURES], [], DataConfig())).reading

    assert reading(1) == reading(30)
