"""The batches of classifiers and segmenters, as a step gets them."""

import colorsys

import numpy as np
import pytest

from onnxfit.data.colours import ColourChange
from onnxfit.training.batches import batch_maker
from tests.support import ONE_STEP, fit, labels, make_model, normal, refused, spec_of, stored_plan

ROWS, HEIGHT, WIDTH = 16, 24, 32
PIXELS = np.random.default_rng(0).integers(0, 256, (ROWS, HEIGHT, WIDTH, 3), np.uint8)
FLOATS = np.moveaxis(PIXELS, 3, 1) / np.float32(255)
MASKS = (PIXELS[..., 0] > 127) * 2


def segmenter(channels=3, dtype="float", last=False):
    shape = f"n, h, w, {channels}" if last else f"n, {channels}, h, w"
    order = "0, 3, 1, 2" if last else "0, 1, 2, 3"
    nodes = f"f = Cast<to = 1>(x) t = Transpose<perm = [{order}]>(f) y = Conv(t, k)"
    return make_model(f"m ({dtype}[{shape}] x) => (float[n, 3, h, w] y) {{ {nodes} }}", {"k": (3, channels, 1, 1)})


def first_batch(folder, model, arrays, **data):
    spec = spec_of(folder, model, arrays, ONE_STEP | {"data": data})
    batch = batch_maker(stored_plan(spec).open(spec))(0)
    return batch["x"], batch["target/y"]


@pytest.mark.parametrize("names", [["scale"], ["scale", "flip", "crop"]])
def test_a_mask_stays_on_its_pixels_and_never_blends(names, tmp_path):
    """Each pixel holds its own coordinates, so a moved image tells where it was read."""
    ys, xs = np.mgrid[:HEIGHT, :WIDTH]
    images = np.broadcast_to(np.float32([ys, xs, xs]), FLOATS.shape)
    x, y = first_batch(tmp_path, segmenter(), {"x": images, "y": MASKS}, augment=names)
    is_clear = (abs(x % 1 - 0.5) > 1e-3).all(axis=1)
    read = MASKS[np.arange(ROWS)[:, None, None], *np.rint(x[:, :2]).astype(int).swapaxes(0, 1)]
    np.testing.assert_array_equal(y[is_clear], read[is_clear])
    assert (x % 1 > 0.1).mean() > 0.5


def test_scale_takes_a_part_of_a_stated_area_and_shape(tmp_path):
    ys, xs = np.mgrid[:HEIGHT, :WIDTH]
    text = "m (float[n, 3, h, w] x) => (float[n, 2] y) { p = GlobalAveragePool(x) f = Flatten(p) y = Gemm(f, k) }"
    arrays = {"x": np.broadcast_to(np.float32([ys, xs, xs]), FLOATS.shape), "y": labels(ROWS, 2)}
    x, y = first_batch(tmp_path, make_model(text, {"k": (3, 2)}), arrays, augment="scale")
    np.testing.assert_array_equal(y, arrays["y"])
    height, width = x[:, 0, 11, 0] - x[:, 0, 10, 0], x[:, 1, 0, 11] - x[:, 1, 0, 10]
    assert 0.35 <= (height * width).min() < 0.5 < 0.8 < (height * width).max() <= 1
    assert 0.75 <= (height / width).min() < 0.9 < 1.1 < (height / width).max() <= 4 / 3


def test_an_image_as_the_target_is_resized_like_the_input(tmp_path):
    x, y = first_batch(tmp_path, segmenter(), {"x": FLOATS, "y": FLOATS}, augment=["scale", "flip"])
    np.testing.assert_array_equal(x, y)
    assert abs(x - FLOATS).mean() > 0.1


def test_colours_change_alike_however_the_model_takes_them(tmp_path):
    def coloured(model, x, **data):
        x, y = first_batch(tmp_path, model, {"x": x, "y": MASKS}, augment="colour", **data)
        np.testing.assert_array_equal(y, MASKS)
        return x

    plain = coloured(segmenter(), PIXELS)
    assert (plain.min(), plain.max()) == (0, 1)
    assert 0.02 < abs(plain - FLOATS).mean() < 0.2
    mean, std = np.array([[0.4, 0.5, 0.6], [0.2, 0.3, 0.25]])
    scaled = coloured(segmenter(), PIXELS, mean=mean.tolist(), std=std.tolist(), channel_order="bgr")
    np.testing.assert_allclose((scaled * std[:, None, None] + mean[:, None, None])[:, ::-1], plain, atol=1e-5)
    np.testing.assert_allclose(coloured(segmenter(), FLOATS), plain, atol=1e-5)
    np.testing.assert_allclose(coloured(segmenter(), PIXELS.astype(np.uint16) * 257), plain, atol=1e-5)
    as_bytes = coloured(segmenter(dtype="uint8", last=True), PIXELS)
    np.testing.assert_allclose(np.moveaxis(as_bytes, 3, 1), plain * 255, atol=0.51)
    grey = coloured(segmenter(1), PIXELS[..., :1])
    np.testing.assert_allclose(grey, coloured(segmenter(), PIXELS[..., [0, 0, 0]])[:, :1], atol=1e-5)


def test_each_part_of_a_colour_change_does_what_it_says():
    orange = np.array([0.6, 0.4, 0.2])

    def changed(brightness=1, contrast=1, saturation=1, hue=0):
        matrix, offset = ColourChange(brightness, contrast, saturation, hue).affine(np.full(3, 0.5))
        return matrix @ orange + offset

    np.testing.assert_allclose(changed(brightness=1.5), orange * 1.5)
    np.testing.assert_allclose(changed(contrast=0.5), (orange + 0.5) / 2)
    np.testing.assert_allclose(changed(saturation=0), colorsys.rgb_to_yiq(*orange)[0], atol=1e-3)
    assert colorsys.rgb_to_hsv(*changed(hue=np.radians(10)))[0] * 360 == pytest.approx(30 + 10, abs=1)


@pytest.mark.parametrize(
    ("model", "arrays", "name", "words"),
    [
        (segmenter(), {"x": PIXELS, "y": MASKS}, "mosaic", "detectors"),
        (segmenter(), {"x": normal(*FLOATS.shape), "y": MASKS}, "colour", "black and white"),
        (segmenter(2), {"x": FLOATS[:, :2], "y": MASKS}, "colour", "2 channels"),
        (segmenter(), {"x": FLOATS, "y": FLOATS}, "colour", "an image too"),
    ],
)
def test_what_cannot_be_done_is_refused_and_the_remedy_keeps_the_rest(model, arrays, name, words):
    with refused("invalid_config", words) as caught:
        fit(model, arrays, data={"augment": ["flip", name]})
    (remedy,) = caught.value.remedies
    augment = fit(model, arrays, **remedy.config).report["config"]["data"]["augment"]
    assert [key for key, is_on in augment.items() if is_on] == ["flip"]
