"""The oracle resizes the whole image with Pillow and then cuts its centre out, as the makers' own code does."""

import json
from dataclasses import replace

import numpy as np
import onnx
import pytest
from PIL import Image

from onnxfit.core.uploads import ModelFiles
from onnxfit.data.images.resizing import Resizing, ShortSide
from tests.data.files import png, zipped
from tests.support import fit, make_model, spec_of, stored_plan

PIXELS = np.random.default_rng(0).integers(256, size=(4, 23, 37, 3), dtype=np.uint8)
IMAGES = zipped({f"{'ab'[i // 2]}/{i}.png": png(image) for i, image in enumerate(PIXELS)})
MEAN, STD = [0.4, 0.5, 0.6], [0.2, 0.25, 0.3]
TIMM = {"input_size": [3, 8, 8], "mean": MEAN, "std": STD, "crop_pct": 0.7, "interpolation": "bicubic"}
PROCESSOR = {"image_mean": MEAN, "image_std": STD, "resample": 3}
BICUBIC, BILINEAR = Image.Resampling.BICUBIC, Image.Resampling.BILINEAR


def classifier(first="i = Identity(x)", classes=2, **metadata):
    text = f"""m (float[n, 3, h, w] x) => (float[n, {classes}] y) {{
        {first} p = GlobalAveragePool(i) f = Flatten(p) y = MatMul(f, w) }}"""
    model = make_model(text, {"w": (3, classes), "k": np.float32(0.5), "white": np.float32(255)})
    onnx.helper.set_model_props(model, metadata)
    return model


def timm(**changes):
    return {"config.json": {"architecture": "resnet18", "pretrained_cfg": TIMM | changes}}


def processor(kind, **settings):
    return {"preprocessor_config.json": PROCESSOR | {"image_processor_type": f"{kind}ImageProcessor"} | settings}


def planned(folder, model, files=None, **config):
    members = {name: json.dumps(content) for name, content in (files or {}).items()}
    (folder / "folder.zip").write_bytes(zipped({"model.onnx": model.SerializeToString()} | members))
    spec = spec_of(folder, model, IMAGES, {"validation_split": 0} | config)
    spec = replace(spec, model=ModelFiles(folder / "folder.zip", filename="folder.zip"))
    return spec, stored_plan(spec)


def first_image(folder, model, files=None, **config):
    spec, plan = planned(folder, model, files, **config)
    return np.moveaxis(plan.open(spec).training.first(1)["x"][0], 0, -1)


def cut(resized, top, left, side, resample=BICUBIC):
    whole = np.asarray(Image.fromarray(PIXELS[0]).resize(resized[::-1], resample))
    return whole[top : top + side, left : left + side]


def assert_same_pixels(found, pixels, mean=MEAN, std=STD):
    np.testing.assert_allclose((found * std + mean) * 255, pixels, atol=1e-3)


CASES = {
    "timm": (timm(), {}, cut((11, 17), 2, 4, 8)),
    "timm's older form": ({"config.json": {"architecture": "resnet18"} | TIMM}, {}, cut((11, 17), 2, 4, 8)),
    "squashed": (timm(crop_mode="squash"), {}, cut((11, 11), 2, 2, 8)),
    "another size": (timm(), {"size": 16}, cut((22, 35), 3, 10, 16)),
    "stretched by the config": (timm(), {"resize": "stretch"}, cut((8, 8), 0, 0, 8)),
    "ConvNeXt": (processor("ConvNext", size=8, crop_pct=0.7), {}, cut((11, 17), 1, 4, 8)),
    "CLIP": (processor("CLIP", size={"shortest_edge": 9}, crop_size=8), {}, cut((9, 14), 0, 3, 8)),
    "DeiT": (processor("DeiT", size=11, crop_size=8), {}, cut((11, 11), 1, 1, 8)),
    "ViT": (processor("ViT", size=8, resample=2), {}, cut((8, 8), 0, 0, 8, BILINEAR)),
    "cropped by the config": (processor("ViT", size=8), {"resize": "crop"}, cut((8, 12), 0, 2, 8)),
}


@pytest.mark.parametrize(("files", "config", "pixels"), CASES.values(), ids=CASES)
def test_images_are_prepared_as_the_folder_says(tmp_path, files, config, pixels):
    assert_same_pixels(first_image(tmp_path, classifier(), files, data=config), pixels)


def test_an_ultralytics_classifier_is_cropped_and_its_result_says_so_too(tmp_path):
    model = classifier(imgsz="[8, 8]", task="classify")
    pixels = cut((8, 12), 0, 2, 8, BILINEAR)
    assert_same_pixels(first_image(tmp_path, model), pixels, 0, 1)
    result = fit(model, IMAGES).model
    onnx.helper.set_model_props(result, {x.key: x.value for x in result.metadata_props if x.key != "imgsz"})
    assert_same_pixels(first_image(tmp_path, result), pixels, 0, 1)


def test_validation_images_are_prepared_like_the_training_images():
    outcome = fit(classifier(imgsz="8", task="classify"), IMAGES, validation=IMAGES)
    assert outcome.baseline["val_loss"] == pytest.approx(outcome.points[0]["loss"])


@pytest.mark.parametrize(("first", "factor"), [("i = Sub(x, k)", 255), ("i = Div(x, white)", 1)])
def test_steps_that_the_export_took_in_are_not_taken_twice(tmp_path, first, factor):
    found = first_image(tmp_path, classifier(first), timm())
    np.testing.assert_allclose(found * factor, cut((11, 17), 2, 4, 8), atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("key", ["input_size", "mean", "crop_pct", "interpolation", "crop_mode"])
@pytest.mark.parametrize("value", [None, [3, 0, -1], {"a": []}])
def test_a_value_of_another_type_counts_as_absent(tmp_path, key, value):
    assert first_image(tmp_path, classifier(), timm(**{key: value})).shape[-1] == 3


def test_a_thin_strip_is_cropped_without_being_enlarged_whole():
    strip = np.zeros((1, 1_000_001), np.uint8)
    strip[0, 499_990:500_010] = 200
    centre = Resizing(resize=ShortSide(short_side=1024)).apply(Image.fromarray(strip), (1024, 1024))
    assert np.unique(centre).tolist() == [200]


def test_timms_label_names_are_the_classes(tmp_path):
    files = {"config.json": timm()["config.json"] | {"label_names": ["b", "a"]}}
    spec, plan = planned(tmp_path, classifier(), files)
    assert plan.open(spec).training.first(4)["target/y"].tolist() == [1, 1, 0, 0]


@pytest.mark.slow
def test_an_imagenet_classifier_that_says_nothing_is_warned_of():
    def warnings(model, **data):
        return fit(model, IMAGES, replace_head=True, data=data).warnings

    assert "[0.485, 0.456, 0.406]" in warnings(classifier(classes=1000))["imagenet_mean_missing"]
    assert "imagenet_mean_missing" not in warnings(classifier(classes=1000), mean=0.5)
    assert "imagenet_mean_missing" not in warnings(classifier(classes=10))
    assert "imagenet_mean_missing" not in warnings(classifier("i = Sub(x, k)", classes=1000))
    assert "imagenet_mean_missing" not in warnings(classifier(classes=1000, imgsz="[8, 8]"))
