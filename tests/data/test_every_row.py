"""A prediction reads every example, and no labels."""

import numpy as np
import pytest

from onnxfit.config.data import DataConfig
from onnxfit.data.dataset import Needs
from onnxfit.data.formats import read_dataset
from tests.data.files import parquet, png, zipped
from tests.data.test_images import PIXELS
from tests.data.test_replay import PICTURES, ROWS, segmentation, takes
from tests.data.test_tables import BODY, COLUMNS, HEADER, X, saved
from tests.support import dataset_file, refused

FEATURES = HEADER[:4]
TRAINED = takes(4, earlier={"features": FEATURES}, earlier_targets=("species",))


def read(folder, data, entry, every_row=True, **config):
    job = {"labelled": False, "every_row": every_row, "as_deployed": every_row}
    needs = Needs([entry], [], DataConfig(**config), class_names=["a", "b"], **job)
    return read_dataset(dataset_file(folder, data), needs)


def with_target(spell, name="species"):
    return saved([[*FEATURES, name], *([*row[:4], spell(number)] for number, row in enumerate(BODY))])


TABLES = {
    "no target": saved([FEATURES, *X]),
    "no header": saved(X),
    "an empty target": with_target(lambda _: ""),
    "an empty target with a usual name": with_target(lambda _: "", "label"),
    "question marks": with_target(lambda _: "?"),
    "unknown labels": with_target(lambda number: f"kind {number % 3}"),
    "some labels": with_target(lambda number: "a" if number % 2 else ""),
    "Parquet nulls": parquet(COLUMNS | {"species": [None] * len(X)}),
}
FOR_PREDICTION = {
    "a placeholder": with_target(lambda _: 0),
    "names first": saved([["name", *FEATURES], *([f"flower {number}", *row] for number, row in enumerate(X))]),
}
SHUFFLED = saved([["note", "count", *FEATURES[::-1], "zero"], *([row[4], 3, *row[3::-1], 0] for row in BODY)])


@pytest.mark.parametrize("entry", [ROWS, TRAINED], ids=["by position", "by name"])
@pytest.mark.parametrize("name", TABLES | FOR_PREDICTION)
def test_a_table_gives_only_its_features(name, entry, tmp_path):
    dataset = read(tmp_path, (TABLES | FOR_PREDICTION)[name], entry)
    assert list(dataset.arrays) == ["x"]
    assert dataset.target is None
    assert dataset.row_names is None
    np.testing.assert_array_equal(dataset.arrays["x"], X)


@pytest.mark.parametrize("entry", [ROWS, TRAINED], ids=["by position", "by name"])
@pytest.mark.parametrize("data", TABLES.values(), ids=TABLES)
def test_a_job_that_needs_no_labels_does_not_mind_unusable_ones(data, entry, tmp_path):
    np.testing.assert_array_equal(read(tmp_path, data, entry, every_row=False).arrays["x"], X)


@pytest.mark.parametrize("every_row", [False, True])
def test_the_features_are_found_by_the_names_that_the_model_carries(every_row, tmp_path):
    np.testing.assert_array_equal(read(tmp_path, SHUFFLED, TRAINED, every_row).arrays["x"], X)


@pytest.mark.parametrize("data", [TABLES["no target"], TABLES["unknown labels"]])
def test_the_target_of_the_training_config_may_be_missing(data, tmp_path):
    np.testing.assert_array_equal(read(tmp_path, data, ROWS, target="species").arrays["x"], X)


def test_a_missing_feature_is_not_matched_by_position(tmp_path):
    with refused("missing_column", "'depth'", "trained on"):
        read(tmp_path, saved([[*FEATURES[:3], "height"], *X]), TRAINED)
    with refused("shape_mismatch", "gives 3", "'label'"):
        read(tmp_path, saved([[*FEATURES[:3], "label"], *X]), ROWS)


def test_every_image_is_read_in_the_order_of_the_names(tmp_path):
    names = ["loose.png", "test/7.png", "train/b/1.png", "train/mask/0.png", "unsorted/x.png", "val/b/2.png"]
    files = {name: png(image) for name, image in reversed(list(zip(names, PIXELS, strict=False)))}
    dataset = read(tmp_path, zipped(files), PICTURES)
    assert dataset.row_names == names
    assert dataset.held_out is None
    assert list(dataset.arrays) == ["images"]
    np.testing.assert_array_equal(dataset.arrays["images"], PIXELS[: len(names)])


def test_masks_are_not_predicted_for_and_need_not_be_complete(tmp_path):
    files = segmentation()
    del files["set/masks/train/00_mask.png"]
    dataset = read(tmp_path, zipped(files), PICTURES)
    assert dataset.row_names == [name for name in files if "/images/" in name]
    np.testing.assert_array_equal(dataset.arrays["images"], PIXELS)
