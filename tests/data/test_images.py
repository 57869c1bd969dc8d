"""The oracle is the same pixels as float32 arrays, prepared here with NumPy."""

import json

import numpy as np
import pytest
from PIL import Image

from tests.data.files import encoded, png, tarred, zipped
from tests.support import fit, make_model, mlp, norm_tensors, predict, refused

RNG = np.random.default_rng(0)
PIXELS = RNG.integers(256, size=(12, 6, 8, 3), dtype=np.uint8)
GREY = PIXELS[..., 0]
Y = np.repeat([0, 1, 2], 4)
CLASSES = ["bus", "train", "猫"]
CONFIG = {"epochs": 2, "batch_size": 4, "shuffle": True, "validation_split": 0.25}


def cnn(shape="3, 6, 8", first="i = Identity(x)", channels=3, **tensors):
    text = f"""m (float[n, {shape}] x) => (float[n, 3] y) {{
        {first} c = Conv(i, w) b = BatchNormalization(c, bn_scale, bn_bias, bn_mean, bn_var) r = Relu(b)
        p = GlobalMaxPool(r) y = Flatten(p) }}"""
    return make_model(text, {"w": (3, channels, 3, 3)} | norm_tensors("bn", 3) | tensors)


def floats(pixels=PIXELS):
    return np.moveaxis(pixels, -1, 1) / np.float32(255)


def folders(encode=png, pixels=PIXELS, top="", suffix=".png"):
    return {
        f"{top}{CLASSES[y]}/{i:02}{suffix}": encode(image) for i, (image, y) in enumerate(zip(pixels, Y, strict=True))
    }


def weights(data, model=None, /, **config):
    return fit(model or cnn(), data, **CONFIG | config).tensors["w"]


def as_file(kind, mode="RGB", **options):
    return lambda pixels: encoded(Image.fromarray(pixels).convert(mode), kind, **options)


def turned(kind):
    exif = Image.Exif()
    exif[0x0112] = 6
    return lambda pixels: encoded(Image.fromarray(np.rot90(pixels)), kind, exif=exif, lossless=True)


def with_palette(pixels):
    image = Image.fromarray(np.arange(48, dtype=np.uint8).reshape(6, 8))
    image.putpalette(pixels.tobytes())
    return encoded(image)


LITTER = dict.fromkeys(["__MACOSX/bus/._00.png", "bus/.DS_Store", "bus/Thumbs.db", "bus/.cache/0.png", "README"], b"?")
SAME = {
    "uint8 arrays": {"images": PIXELS, "labels": Y},
    "channels first": {"x": np.moveaxis(PIXELS, -1, 1), "y": Y},
    "float64, channels last": {"x": PIXELS / 255, "y": np.eye(3)[Y]},
    "zip": zipped(folders()),
    "tar": tarred(folders(top="./"), "w"),
    "tar.gz in another order": tarred(dict(reversed(folders(top="my data/v2/").items()))),
    "litter": zipped(folders() | LITTER),
    "a preview beside the top folder": zipped(folders(top="set/") | {"preview.png": png(GREY[0])}),
    "Windows paths": zipped({name.replace("/", "\\"): data for name, data in folders().items()}),
    "BMP named .JPG": zipped(folders(as_file("BMP"), suffix=".JPG")),
    "no suffix": zipped(folders(suffix="")),
    "WebP": zipped(folders(as_file("WEBP", lossless=True), suffix=".webp")),
    "CMYK TIFF": zipped(folders(as_file("TIFF", "CMYK"), suffix=".tif")),
    "alpha": zipped(folders(as_file("PNG", "RGBA"))),
    "palette": zipped(folders(with_palette)),
    **{f"{kind} with EXIF rotation": zipped(folders(turned(kind))) for kind in ("PNG", "WEBP", "TIFF")},
}


@pytest.fixture(scope="module")
def expected():
    return weights({"x": floats(), "y": Y})


@pytest.mark.slow
@pytest.mark.parametrize("model", [cnn(), cnn("3, h, w")], ids=["fixed", "free"])
@pytest.mark.parametrize("data", SAME.values(), ids=SAME)
def test_the_same_images_train_to_the_same_weights(data, model, expected):
    np.testing.assert_allclose(weights(data, model), expected, atol=1e-6 * isinstance(data, dict), rtol=0)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    "data",
    [{"x": GREY, "y": Y}, zipped(folders(pixels=GREY)), zipped(folders(pixels=GREY.astype(np.uint16) * 257))],
    ids=["no channel axis", "8 bits", "16 bits"],
)
def test_grey_images(data, channels):
    model = cnn(f"{channels}, 6, 8", channels=channels)
    expected = weights({"x": floats(np.stack([GREY] * channels, -1)), "y": Y}, model)
    np.testing.assert_array_equal(weights(data, model), expected)


def test_jpeg_and_transparency_look_as_in_a_viewer():
    flat = np.broadcast_to(PIXELS[:, :1, :1], PIXELS.shape)
    for mode in ("RGB", "CMYK"):
        outcome = fit(cnn(), zipped(folders(as_file("JPEG", mode, quality=100), flat, suffix=".jpg")))
        assert outcome.metrics == pytest.approx(fit(cnn(), {"x": floats(flat), "y": Y}).metrics, rel=0.02)
    seen = PIXELS[..., :1] > 100
    with_alpha = np.concatenate([PIXELS, seen * np.uint8(255)], -1)
    expected = weights({"x": floats(np.where(seen, PIXELS, np.uint8(255))), "y": Y})
    np.testing.assert_array_equal(weights(zipped(folders(pixels=with_alpha))), expected)


@pytest.mark.parametrize("data", [SAME["zip"], SAME["channels first"]], ids=["zip", "arrays"])
def test_a_keras_model_gets_channels_last_and_raw_pixels(data):
    model = cnn("6, 8, 3", "s = Mul(x, k) i = Transpose<perm = [0, 3, 1, 2]>(s)", k=np.float32(1 / 255))
    np.testing.assert_allclose(weights(data, model), weights({"x": floats(), "y": Y}), atol=1e-5)
    assert "pixels_scaled_twice" in fit(model, {"x": floats(), "y": Y}).warnings


def test_scaling_is_shown_and_stays_with_the_model():
    mean, std = np.float32([0.4, 0.5, 0.6]), np.float32([0.2, 0.3, 0.4])
    prepared = {"x": (floats(PIXELS[..., ::-1]) - mean[:, None, None]) / std[:, None, None], "y": Y}
    outcome = fit(cnn(), SAME["zip"], data={"mean": mean.tolist(), "std": std.tolist(), "channel_order": "bgr"})
    np.testing.assert_array_equal(outcome.tensors["w"], fit(cnn(), prepared).tensors["w"])
    metadata = {entry.key: json.loads(entry.value) for entry in outcome.model.metadata_props}
    shown = outcome.report["data"]["inputs"]["x"]
    assert metadata["onnxfit.preprocessing"]["inputs"]["x"] == shown
    assert (shown["divide_by"], shown["size"], shown["layout"]) == (255, [6, 8], "channels_first")
    assert (shown["channel_order"], metadata["class_names"]) == ("bgr", CLASSES)
    assert fit(outcome.model, SAME["uint8 arrays"]).metrics == fit(outcome.model, prepared).metrics
    assert fit(outcome.model, SAME["zip"], data={"mean": 0.5}).report["data"]["inputs"]["x"]["channel_order"] == "bgr"
    in_pixels = {"mean": (mean * 255).tolist(), "std": (std * 255).tolist(), "channel_order": "bgr"}
    assert fit(cnn(), SAME["zip"], data=in_pixels).metrics == pytest.approx(outcome.metrics, rel=1e-5)


def test_mixed_sizes_are_resized():
    large = [Image.fromarray(image).resize((8 + i, 20)) for i, image in enumerate(PIXELS)]
    data, small = (
        zipped(folders(encoded, large)),
        [np.asarray(i.resize((8, 6), Image.Resampling.BILINEAR)) for i in large],
    )
    expected = weights({"x": floats(np.stack(small)), "y": Y})
    np.testing.assert_array_equal(weights(data), expected)
    with refused("ambiguous_size", "data.size"):
        fit(cnn("3, h, w"), data)
    np.testing.assert_array_equal(weights(data, cnn("3, h, w"), data={"size": [6, 8]}), expected)


def test_arrays_are_resized_like_files_but_only_on_request():
    with refused("shape_mismatch", "data.size"):
        fit(cnn("3, 5, 5"), SAME["uint8 arrays"])
    resized = weights(SAME["uint8 arrays"], cnn("3, 5, 5"), data={"size": 5})
    np.testing.assert_array_equal(resized, weights(SAME["zip"], cnn("3, 5, 5")))


@pytest.mark.parametrize("held_out", ["val", "eval", "Validation", "seg_test/seg_test"])
def test_a_validation_folder_with_only_some_of_the_classes(held_out):
    files = folders(top="set/train/") | {f"set/{held_out}/猫/0.png": png(PIXELS[0]), "set/pred/0.png": png(PIXELS[1])}
    outcome = fit(cnn(), zipped(files))
    assert outcome.metrics == fit(cnn(), {"x": floats(), "y": Y}, validation={"x": floats()[:1], "y": Y[-1:]}).metrics
    assert "pred/0.png" in outcome.warnings["data_unused"]


def test_validation_images_of_one_class():
    expected = fit(cnn(), {"x": floats(), "y": Y}, validation={"x": floats()[:1], "y": Y[-1:]}).metrics
    image = png(PIXELS[0])
    assert fit(cnn(), SAME["zip"], validation=zipped({"猫/0.png": image})).metrics == expected
    assert fit(cnn(), zipped(folders(top="train/") | {"val/猫/day 1/0.png": image})).metrics == expected
    assert fit(cnn(), zipped(folders(top="train_") | {"test_猫/0.png": image})).metrics == expected


def test_validation_pixels_on_another_scale_are_refused():
    with refused("ambiguous_scaling", "validation", "uint8"):
        fit(cnn(), SAME["zip"], validation={"x": PIXELS.astype(np.float32), "y": Y})


def test_folders_named_by_numbers_are_those_classes():
    files = {f"{y * 2}/{i:02}.png": png(PIXELS[i]) for i, y in enumerate(Y[:8])}
    assert fit(cnn(), zipped(files)).metrics == fit(cnn(), {"x": floats()[:8], "y": Y[:8] * 2}).metrics


def test_unlabelled_images_recalibrate_and_do_not_train():
    data = zipped({f"photos/{i:02}.png": png(image) for i, image in enumerate(PIXELS)})
    with refused("missing_target", "folder"):
        fit(cnn(), data)
    means = [fit(cnn(), d, task="recalibrate").tensors["bn_mean"] for d in (data, {"x": floats()})]
    np.testing.assert_array_equal(*means)


def segmenter(classes):
    text = f"m (float[n, 3, h, w] x) => (float[n, {classes}, h, w] y) {{ y = Conv(x, w, b) }}"
    return make_model(text, {"w": (classes, 3, 1, 1), "b": (classes,)})


def pairs(masks, encode=png):
    files = {f"images/{i:02}.png": png(image) for i, image in enumerate(PIXELS)}
    return files | {f"masks/{i:02}_mask.png": encode(mask) for i, mask in enumerate(masks)}


def coloured(mask):
    image = Image.fromarray(mask)
    image.putpalette([0, 0, 0, 200, 0, 0, 0, 99, 0])
    return encoded(image)


@pytest.mark.parametrize(
    ("classes", "masks", "encode"),
    [
        (3, GREY % 3, png),
        (3, GREY % 3, coloured),
        (3, GREY % 3, as_file("PNG")),
        (1, GREY % 2, lambda m: png(m * 255)),
        (1, GREY % 2, lambda m: png(np.dstack([m * 0, m * 255]))),
    ],
)
def test_masks(classes, masks, encode):
    model = segmenter(classes)
    np.testing.assert_array_equal(
        weights(zipped(pairs(masks, encode)), model), weights({"x": floats(), "y": masks}, model)
    )


def test_validation_masks_are_read_like_the_training_masks():
    masks, held_out = np.uint8([0, 1, 255])[GREY % 3], GREY % 2 * 255
    config = {"loss": {"y": {"ignore_index": 255}}}
    expected = fit(segmenter(2), {"x": floats(), "y": masks}, validation={"x": floats(), "y": held_out}, **config)
    assert (
        fit(segmenter(2), zipped(pairs(masks)), validation=zipped(pairs(held_out)), **config).metrics
        == expected.metrics
    )


def test_images_as_targets_have_their_channels_moved_but_are_never_scaled():
    last = {"x": np.moveaxis(floats(), 1, -1)}
    expected = fit(segmenter(3), {"x": floats(), "y": floats()}, validation={"x": floats(), "y": floats()}).metrics
    assert fit(segmenter(3), last, validation=last, data={"target": "x"}).metrics == expected
    with refused("ambiguous_scaling", "also the target"):
        fit(segmenter(3), last, data={"target": "x", "mean": 0.5})


def test_augmentation_is_seeded_and_moves_masks_with_their_images():
    """A 1×1 convolution does not see where a pixel is, so only masks that stayed behind could change its loss."""
    data, model = zipped(pairs(GREY % 3)), segmenter(3)
    assert fit(model, data, data={"augment": "flip"}).metrics == pytest.approx(fit(model, data).metrics, rel=1e-6)
    exact = make_model(
        "m (float[n, 3, h, w] x) => (float[n, 3, h, w] y) { y = Conv(x, w) }",
        {"w": np.eye(3, dtype="f")[..., None, None]},
    )
    assert fit(exact, {"x": floats(), "y": floats()}, data={"augment": True}, loss="mse").metrics["loss"] == 0
    runs = [weights(SAME["zip"], data={"augment": names}) for names in (True, True, ["flip"], ["crop"], False)]
    assert len({run.tobytes() for run in runs}) == 4
    np.testing.assert_array_equal(runs[0], runs[1])


def test_a_new_head_learns_the_folders():
    model = make_model("m (float[n, 48] x) => (float[n, 10] y) { y = Gemm(x, w) }", {"w": (48, 10)})
    with refused("label_out_of_range", "replace_head", "'bus'"):
        fit(model, zipped(folders(pixels=GREY)))
    result = fit(model, zipped(folders(pixels=GREY)), replace_head=True, epochs=200).model
    assert predict(result, x=GREY.reshape(12, 48) / np.float32(255)).argmax(axis=1).tolist() == Y.tolist()


REFUSED = {
    "not an image": (zipped(folders() | {"bus/été.jpg": b"<html>"}), "invalid_image", "bus/été.jpg"),
    "cut short": (zipped(folders() | {"bus/x.png": png(PIXELS[0])[:99]}), "invalid_image", "bus/x.png"),
    "absolute path": (tarred({"/etc/a.png": b""}), "invalid_dataset", "leads out"),
    "two readings": (zipped(folders(top="a/") | folders(top="b/")), "missing_target", "'bus'"),
    "an unknown split": (zipped(folders(top="train/") | {"pred/0.png": png(PIXELS[0])}), "missing_target", "'pred'"),
    "nothing in it": (zipped({"notes.md": b"hello"}), "empty_dataset", "notes.md"),
    "no mask": (zipped(pairs(GREY[1:])), "invalid_dataset", "images/11.png"),
    "colour masks": (zipped(pairs(PIXELS)), "invalid_image", "palette"),
    "a turned mask": (zipped(pairs(GREY.swapaxes(1, 2))), "shape_mismatch", "8 by 6"),
    "small whole numbers": ({"x": PIXELS % 9, "y": Y}, "ambiguous_scaling", "data.divide_by"),
    "flat colour rows": ({"x": floats().reshape(12, -1), "y": Y}, "ambiguous_layout", "data.layout"),
    "height and width swapped": ({"x": floats().swapaxes(2, 3), "y": Y}, "shape_mismatch", "[12, 3, 8, 6]"),
}


@pytest.mark.parametrize(("data", "code", "words"), REFUSED.values(), ids=REFUSED)
def test_images_that_cannot_be_trusted(data, code, words):
    with refused(code, words):
        fit(cnn(), data)


def test_flat_rows_in_a_stated_layout():
    flat = {"x": PIXELS.reshape(12, -1), "y": Y}
    settings = {"layout": "channels_last", "divide_by": 255}
    np.testing.assert_array_equal(weights(flat, data=settings), weights(SAME["zip"]))


@pytest.mark.parametrize("settings", [{"mean": [1, 2]}, {"size": 4}, {"augment": True}, {"channel_order": "bgr"}])
def test_settings_that_do_not_fit_the_model_are_not_ignored(settings):
    with refused("invalid_config", f"data.{next(iter(settings))}"):
        fit(mlp(), {"x": np.zeros((12, 6)), "y": Y}, data=settings)
