"""The oracle is the same masks as arrays of class numbers."""

import io
from functools import cache

import numpy as np
import pytest
from PIL import Image

from onnxfit.config.data import DataConfig
from onnxfit.core.ports import InputSpec, Port
from onnxfit.data.dataset import Needs
from onnxfit.data.formats import read_dataset
from tests.data.files import encoded, png, zipped
from tests.data.test_images import CONFIG, PIXELS
from tests.support import dataset_file, fit, make_model, refused

NAMES = ["background", "road", "sky"]
COLOURS = np.array([[0, 0, 0], [128, 64, 128], [70, 130, 180], [224, 224, 192]], np.uint8)
MASKS = PIXELS[..., 0] % 3
WITH_VOID = PIXELS[..., 0] % 4
TABLE = list(zip(NAMES, COLOURS.tolist(), strict=False))
LABELMAP = "# label:color_rgb:parts:actions\n" + "".join(f"{name}:{r},{g},{b}::\n" for name, (r, g, b) in TABLE)
CLASS_DICT = "name,r,g,b\n" + "".join(f"{name}, {r}, {g}, {b}\n" for name, (r, g, b) in TABLE)
LABEL_COLORS = "".join(f"{r} {g} {b}\t\t{name}\r\n" for name, (r, g, b) in TABLE)
VALUES = "Pixel Value, Class\n0, background\n5, road\n10, sky\n"
AS_HEX = {name: "#" + bytes(colour).hex() for name, colour in TABLE}


def segmenter(classes=3):
    text = (
        f"m (float[n, 3, 6, 8] x) => (float[n, {classes}, 6, 8] y) {{ c = Conv(x, w) r = Relu(c) y = Conv(r, head) }}"
    )
    return make_model(text, {"w": (4, 3, 1, 1), "head": (classes, 4, 1, 1)})


def coloured(mask):
    return png(COLOURS[mask])


def with_palette(mask, order=(0, 1, 2, 3)):
    image = Image.fromarray(np.argsort(order).astype(np.uint8)[mask])
    image.putpalette(COLOURS[list(order)].tobytes())
    return encoded(image)


def pairs(encode=coloured, masks=MASKS, image="images/{:02}.png", mask="masks/{:02}.png", rows=range(12)):
    return {image.format(i): png(PIXELS[i]) for i in rows} | {mask.format(i): encode(masks[i]) for i in rows}


def roboflow(split, rows=range(12)):
    files = pairs(lambda x: png(x * 5), MASKS, split + "/{:02}.rf.a.jpg", split + "/{:02}.rf.a_mask.png", rows)
    return files | {f"{split}/_classes.csv": VALUES}


CVAT = pairs(image="JPEGImages/{:02}.jpg", mask="SegmentationClass/{:02}.png") | {"labelmap.txt": LABELMAP}
SAME = {
    "CVAT": (CVAT, {}),
    "CamVid": (pairs(image="train/{:02}.png", mask="train_labels/{:02}_L.png") | {"class_dict.csv": CLASS_DICT}, {}),
    "label_colors.txt": (pairs() | {"label_colors.txt": "\ufeff" + LABEL_COLORS}, {}),
    "CVAT's CamVid": (pairs(image="a/{:02}.png", mask="aannot/{:02}.png") | {"label_colors.txt": LABEL_COLORS}, {}),
    "Roboflow": (roboflow("train"), {}),
    "a palette": (pairs(with_palette) | {"labelmap.txt": LABELMAP}, {}),
    "another palette": (pairs(lambda x: with_palette(x, (2, 0, 1))) | {"a.txt": LABELMAP}, {"table": "a.txt"}),
    "the config": (pairs(), {"colours": AS_HEX}),
    "twice the size": (pairs(lambda x: coloured(x.repeat(2, 0).repeat(2, 1))), {"colours": dict(TABLE)}),
}


def trained(data, classes=3, /, **config):
    return fit(segmenter(classes), data, **CONFIG | config)


@cache
def expected(has_void=False):
    masks = np.where(WITH_VOID == 3, -100, WITH_VOID.astype(int)) if has_void else MASKS
    return trained({"x": PIXELS, "y": masks}).tensors["w"]


@pytest.mark.slow
@pytest.mark.parametrize(("files", "config"), SAME.values(), ids=SAME)
def test_colours_train_to_the_same_weights_as_class_numbers(files, config):
    outcome = trained(zipped(files), data=config)
    np.testing.assert_array_equal(outcome.tensors["w"], expected())
    assert outcome.report["data"]["class_names"] == NAMES


@pytest.mark.parametrize(
    ("table", "config"),
    [(LABELMAP, {}), ("Void:224,224,192\n" + LABELMAP, {}), (LABELMAP, {"loss": {"ignore_index": 255}})],
    ids=["VOC's border", "named", "another index"],
)
def test_void_is_ignored(table, config):
    outcome = trained(zipped(pairs(masks=WITH_VOID) | {"labelmap.txt": table}), **config)
    np.testing.assert_array_equal(outcome.tensors["w"], expected(has_void=True))
    assert f"{np.mean(WITH_VOID == 3):.1%}" in outcome.warnings["pixels_ignored"]


def test_a_new_head_is_evaluated_by_the_names_of_its_classes():
    data = zipped(roboflow("train", range(8)) | roboflow("valid", range(8, 12)))
    outcome = trained(data, 7, replace_head=True)
    reordered = "".join(reversed(LABELMAP.splitlines(keepends=True)))
    measured = fit(outcome.model, zipped(pairs(rows=range(8, 12)) | {"labelmap.txt": reordered}), task="evaluate")
    assert measured.metrics["loss"] == pytest.approx(outcome.metrics["val_loss"])
    predictions = np.load(io.BytesIO(fit(outcome.model, data, task="predict").files["predictions.npz"]))
    assert predictions["y"].shape == (12, 3, 6, 8)


@pytest.mark.slow
@pytest.mark.parametrize("encode", [coloured, png], ids=["colours", "numbers"])
def test_validation_masks_need_no_table_of_their_own(encode):
    outcome = trained(zipped(CVAT), validation=zipped(pairs(encode)), shuffle=False, batch_size=12)
    assert outcome.baseline["val_loss"] == pytest.approx(outcome.points[0]["loss"])


@pytest.mark.parametrize("table", [LABELMAP, "not a table"])
def test_masks_of_class_numbers_stay_so_beside_a_table_that_does_not_fit(table):
    outcome = trained(zipped(pairs(png) | {"labelmap.txt": table}))
    np.testing.assert_array_equal(outcome.tensors["w"], expected())
    assert "'labelmap.txt'" in outcome.warnings["table_unused"]


@pytest.mark.slow
def test_a_lone_output_says_yes_to_what_is_not_the_background():
    masks = MASKS % 2
    outcome = trained(zipped(pairs(masks=masks)), 1, data={"colours": dict(TABLE[1::-1])})
    np.testing.assert_array_equal(outcome.tensors["w"], trained({"x": PIXELS, "y": masks}, 1).tensors["w"])


def off_by(noise):
    return lambda mask: png(COLOURS[mask] + np.random.default_rng(0).integers(noise, size=(6, 8, 3), dtype=np.uint8))


STRAY = CVAT | {"labelmap.txt": LABELMAP.replace("70,130,180", "1,2,3")}
SMOOTHED = pairs(off_by(20)) | {"labelmap.txt": LABELMAP}
JPEG = pairs(lambda x: encoded(Image.fromarray(COLOURS[x]), "JPEG")) | {"labelmap.txt": LABELMAP}
REFUSED = {
    "a stray colour": (STRAY, "invalid_image", "/00.png'", f"(70, 130, 180) in {(MASKS[0] == 2).sum()} pixels"),
    "smoothed": (SMOOTHED, "invalid_image", "anti-aliasing"),
    "JPEG": (JPEG, "invalid_image", "JPEG changes colours"),
    "no table": (pairs(), "invalid_image", "`data.colours`"),
    "a bad line": (CVAT | {"labelmap.txt": LABELMAP + "tree:1,2\n"}, "invalid_dataset", "'labelmap.txt', line 5"),
    "a bad number": (pairs() | {"class_dict.csv": CLASS_DICT + "tree,1,2,300\n"}, "invalid_dataset", "line 5", "300"),
    "a shared colour": (CVAT | {"labelmap.txt": LABELMAP + "tree:0,0,0::\n"}, "invalid_dataset", "line 5", "line 2"),
}


@pytest.mark.parametrize("case", REFUSED.values(), ids=REFUSED)
def test_a_fault_is_named(case):
    files, code, *words = case
    with refused(code, *words):
        trained(zipped(files))


def test_colours_that_are_a_little_off_may_take_the_nearest():
    outcome = trained(zipped(SMOOTHED), data={"other_colours": "nearest"})
    np.testing.assert_array_equal(outcome.tensors["w"], expected())


@pytest.mark.slow
def test_stray_colours_may_be_ignored():
    masks = np.where(MASKS == 2, -100, MASKS.astype(int))
    outcome = trained(zipped(STRAY), data={"other_colours": "ignore"})
    np.testing.assert_array_equal(outcome.tensors["w"], trained({"x": PIXELS, "y": masks}).tensors["w"])


def read(folder, files, size=(6, 8)):
    shape = ("n", 3, *size)
    needs = Needs([InputSpec(Port("x", None, shape), shape, 1)], [Port("y", None, None)], DataConfig(), new_head=True)
    return read_dataset(dataset_file(folder, zipped(files)), needs)


def test_each_split_may_have_its_masks_in_a_folder_that_ends_in_annot(tmp_path):
    files = pairs(png, image="train/{:02}.png", mask="trainannot/{:02}.png", rows=range(8))
    dataset = read(tmp_path, files | pairs(png, image="val/{:02}.png", mask="valannot/{:02}.png", rows=range(8, 12)))
    np.testing.assert_array_equal(np.concatenate([x.arrays["masks"] for x in (dataset, dataset.held_out)]), MASKS)


def test_a_table_of_greys_is_not_taken_for_class_numbers(tmp_path):
    table = "background:0,0,0::\nroad:192,192,192::\nsky:128,128,128::\n"
    files = pairs(lambda x: png(np.array([0, 192, 128], np.uint8)[x])) | {"labelmap.txt": table}
    np.testing.assert_array_equal(read(tmp_path, files).arrays["masks"], MASKS)


DISC = np.hypot(*np.ogrid[-48:48, -64:64])
"""Each pixel's distance from the centre."""


def jpeg(pixels, quality=75):
    file = io.BytesIO()
    Image.fromarray(pixels.astype(np.uint8)).save(file, "JPEG", quality=quality)
    return "jpg", file.getvalue()


@pytest.mark.parametrize(
    ("mask", "is_binary"),
    [
        (jpeg(255 * (DISC < 30)), True),
        (jpeg(255 * (DISC < 30), quality=98), True),
        (("png", png((127.5 + 64 * (30 - DISC)).clip(0, 255).round().astype(np.uint8))), True),
        (jpeg(np.select([DISC < 15, DISC < 30], [128, 255])), False),
        (("png", png(np.select([DISC < 9, DISC < 15, DISC < 30], [3, 254, 255]).astype(np.uint8))), False),
    ],
    ids=["JPEG", "fine JPEG", "smoothed", "a third class", "class numbers"],
)
def test_black_and_white_masks_may_have_grey_edges(tmp_path, mask, is_binary):
    suffix, content = mask
    image = png(np.zeros((*DISC.shape, 3), np.uint8))
    masks = read(tmp_path, {"images/a.png": image, f"masks/a.{suffix}": content}, DISC.shape).arrays["masks"]
    assert np.array_equal(masks[0, DISC != 30], DISC[DISC != 30] < 30) == is_binary
