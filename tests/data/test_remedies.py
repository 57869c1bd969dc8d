"""A refusal says where to look, and each of its remedies gets past it."""

import numpy as np
import pytest

from onnxfit.core.errors import Refusal
from tests.data import test_colour_masks as masks
from tests.data import test_image_tables as tables
from tests.data.files import png, zipped
from tests.data.test_images import PIXELS, Y, cnn, folders
from tests.data.test_tables import BODY, REFUSED, SAME, THOUSANDS, X, saved
from tests.support import fit, linear, refused

FLAT = {"x": PIXELS.reshape(12, -1), "y": Y}
ROWS = {"x": X[:12], "y": Y}
RIVALS = saved([["class", *"abcd", "label"], *([y, *x, 2 - y] for x, y in zip(X, Y, strict=False))])
TWO_SIZES = zipped(folders() | {"bus/z.png": png(PIXELS[0, :4])})
WAVELENGTHS = saved([[400, 410, 420, 430, "setosa"], *BODY])
DARK = {"x": PIXELS // 16, "y": Y}
LAYOUTS = ["Channels come first", "Channels come last"]
TWO_TABLES = zipped(tables.images() | {"a.csv": tables.named(), "b.csv": tables.named()})
TWO_IDS = zipped(tables.images() | {"a.csv": tables.table("a,b,label", lambda i: f"{i},{11 - i},{'xyz'[Y[i]]}")})
TWO_TARGETS = zipped(tables.with_table("a,b,c,kind", lambda i: f"{tables.cells(tables.HOT[i])},{'xyz'[Y[i]]}"))
PAIRS = zipped(tables.with_table("kind", lambda i: ["a b", "b c", "a c"][Y[i]]))
SMOOTHED = zipped(masks.pairs(masks.off_by(3)) | {"labelmap.txt": masks.LABELMAP})
CASES = {
    "two tables": (cnn(), TWO_TABLES, {}, "data.table", ["Read a.csv", "Read b.csv"]),
    "two columns of ids": (cnn(), TWO_IDS, {}, "data.file_column", ["a names the images", "b names the images"]),
    "labels of images": (cnn(), TWO_TARGETS, {}, "data.target", ["Predict the 3 columns of 0 and 1", "Predict kind"]),
    "pairs of words": (cnn(), PAIRS, {}, "data.label_separator", ["They are several labels", "It is one class"]),
    "smoothed masks": (
        masks.segmenter(), SMOOTHED, {}, "data.other_colours", ["Ignore those pixels", "Take the nearest colour"]
    ),
    "size": (cnn("3, h, w"), TWO_SIZES, {}, "data.size", ["Resize to 224 × 224"]),
    "the model's size": (cnn("3, 4, 5"), {"x": PIXELS, "y": Y}, {}, "data.size", ["Resize to 4 × 5"]),
    "decimal": (linear(), THOUSANDS, {}, "data.decimal", ["1.5 is one and a half", "1,5 is one and a half"]),
    "header": (linear(), WAVELENGTHS, {}, "data.header", ["It names the columns", "It is data"]),
    "a header that was denied": (linear(), SAME["clean"], {"header": False}, "data.header", ["It names the columns"]),
    "scaling": (cnn(), DARK, {}, "data.divide_by", ["They are pixels", "Leave them as they are"]),
    "flat arrays": (cnn(), FLAT, {}, "data.layout", LAYOUTS),
    "a flat input": (linear(144), zipped(folders()), {}, "data.layout", LAYOUTS),
    "rival targets": (linear(), RIVALS, {"features": [*"abcd"]}, "data.target", ["Predict label", "Predict class"]),
    "nothing to resize": (linear(), ROWS, {"size": 8}, "data.size", ["Do not resize"]),
    "nothing to augment": (linear(), ROWS, {"augment": True}, "data.augment", ["Do not augment"]),
    "no colours": (linear(), ROWS, {"channel_order": "bgr"}, "data.channel_order", ["Keep the channels' order"]),
}  # fmt: skip


@pytest.mark.parametrize(("model", "data", "config", "setting", "labels"), CASES.values(), ids=CASES)
def test_each_remedy_cures_its_refusal(model, data, config, setting, labels):
    with pytest.raises(Refusal) as caught:
        fit(model, data, data=config)
    assert caught.value.setting == setting
    assert [remedy.label for remedy in caught.value.remedies] == labels
    for remedy in caught.value.remedies:
        assert np.isfinite(fit(model, data, data=config | remedy.config["data"]).metrics["loss"])


def test_columns_without_names_are_offered_as_targets():
    with refused("ambiguous_target") as caught:
        fit(linear(), REFUSED["classes first, unnamed"][0])
    assert [remedy.config for remedy in caught.value.remedies] == [{"data": {"target": name}} for name in "04"]


def test_other_classes_than_the_models_are_cured_by_a_new_head():
    model = fit(linear(), SAME["clean"]).model
    data = SAME["clean"].replace(b"setosa", b"rose")
    with refused("label_out_of_range") as caught:
        fit(model, data)
    (remedy,) = caught.value.remedies
    assert remedy.label == "Replace the head"
    assert "rose" in fit(model, data, **remedy.config).report["data"]["class_names"]


@pytest.mark.parametrize("data", [b"\x89HDF", REFUSED["empty cell"][0], {"x": X[:12, :3], "y": Y}])
def test_a_refusal_about_the_file_points_at_the_dataset(data):
    with pytest.raises(Refusal) as caught:
        fit(linear(), data)
    assert caught.value.upload == "dataset"
