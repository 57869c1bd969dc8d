"""The first batch and the gallery, held to the data and to what ONNX Runtime gives for the returned model."""

import numpy as np
import pytest

from onnxfit.jobs.kinds import plan_job
from onnxfit.objectives.supervised import pictures as supervised_pictures
from onnxfit.pictures import sheet as sheet_module
from onnxfit.training.batches import batch_maker
from tests.data.files import zipped
from tests.sheets import Sheet, as_input, batch_sheet, classifier, folders_zip, in_folders, noise, segmenter
from tests.support import fit, make_model, mlp, mlp_data, normal, predict, spec_of

SIZE = (8, 10)
IMAGES = noise(60, *SIZE, 3)
LABELS = np.arange(60) % 3
MASKS = noise(60, *SIZE, seed=1) % 3
NAMES = ["cat", "dog", "猫 <b>"]
IN_ORDER = {"shuffle": False, "validation_split": 0, "optimizer": {"lr": 0.1}}


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)


def gallery_of(*arguments, **config):
    outcome = fit(*arguments, **config)
    return outcome, Sheet.among(outcome.files, "gallery")


def rows_of(sheet):
    return [picture["row"] for picture in sheet.pictures]


def test_the_batch_is_the_first_steps_with_its_augmentation_and_without_its_scaling(tmp_path):
    mean, std = [0.4, 0.5, 0.6], [0.2, 0.3, 0.1]
    data = {"augment": {"flip": True, "crop": True}, "mean": mean, "std": std, "channel_order": "bgr"}
    config = {"batch_size": 30, "seed": 3, "data": data, "optimizer": {"lr": 0.1}}
    spec = spec_of(tmp_path, classifier(), folders_zip(IMAGES, NAMES), config)
    sheet = batch_sheet(spec, tmp_path)
    first = batch_maker(plan_job(spec).open(spec))(0)

    shown = as_input(sheet.panels(SIZE))[:, ::-1]
    np.testing.assert_allclose(
        (shown - np.reshape(mean, (3, 1, 1))) / np.reshape(std, (3, 1, 1)), first["x"][:24], atol=1e-5
    )
    assert sheet.captions("Label") == [NAMES[label] for label in first["target/y"][:24]]
    assert sheet.captions("Label") == [picture["name"].partition("/")[0] for picture in sheet.pictures]
    assert sheet.described["about"].startswith("24 of the first step's 30 rows")


GREY = np.repeat(IMAGES[..., :1], 3, axis=-1)
SQUARES = GREY[:, :, :8]
LAYOUTS = {
    "channels first": ((3, *SIZE), IMAGES.transpose(0, 3, 1, 2), IMAGES),
    "grey, repeated": ((3, *SIZE), IMAGES[..., 0], GREY),
    "no axis for channels": (SIZE, IMAGES[..., 0], GREY),
    "16 bits": ((1, *SIZE), IMAGES[..., 0].astype(np.uint16) * 257, GREY),
    "floats that the user scaled": ((3, *SIZE), as_input(IMAGES) * 4 - 2, IMAGES),
    "flat": ((64,), SQUARES[..., 0].reshape(60, -1), SQUARES),
}


@pytest.mark.parametrize(("shape", "array", "expected"), LAYOUTS.values(), ids=LAYOUTS)
def test_arrays_that_are_images_are_shown(tmp_path, shape, array, expected):
    sheet = batch_sheet(spec_of(tmp_path, classifier(shape), {"x": array, "y": LABELS}, IN_ORDER), tmp_path)
    np.testing.assert_array_equal(sheet.panels(expected.shape[1:3]), expected[:24])
    assert [picture["name"] for picture in sheet.pictures] == [None] * 24


def test_channels_that_come_last_are_shown(tmp_path):
    text = """m (float[n, 8, 10, 3] x) => (float[n, 3] y) {
        t = Transpose<perm = [0, 3, 1, 2]>(x) c = Conv(t, w) y = Flatten(c)
    }"""
    model = make_model(text, {"w": (3, 3, *SIZE)})
    config = {"task": "predict", "data": {"mean": [0.1, 0.5, 0.9]}}
    sheet = batch_sheet(spec_of(tmp_path, model, {"x": IMAGES}, config), tmp_path)
    np.testing.assert_array_equal(sheet.panels(SIZE), IMAGES[:24])


@pytest.mark.parametrize(
    ("model", "data"), [(mlp(), mlp_data()), (classifier(SIZE), {"x": normal(60, *SIZE), "y": LABELS})]
)
def test_rows_that_are_no_images_have_no_pictures(tmp_path, model, data):
    assert batch_sheet(spec_of(tmp_path, model, data, IN_ORDER), tmp_path) is None
    assert "gallery.png" not in fit(model, data).files


def assert_masks(sheet, panel, images, masks):
    colours = sheet.colours
    painted = np.array([colours.get(name, [0, 0, 0]) for name in ("0", "1", "2", "unlabelled")])[masks]
    grey = images @ [[0.299], [0.587], [0.114]]
    np.testing.assert_allclose(sheet.panels(SIZE, panel), 0.45 * grey + 0.55 * painted, atol=1.25)  # rounded twice


def test_a_batch_shows_its_masks(tmp_path):
    masks = np.where(IMAGES[..., 0] < 30, -100, MASKS.astype(int))
    sheet = batch_sheet(spec_of(tmp_path, segmenter(), {"x": IMAGES, "y": masks}, IN_ORDER), tmp_path)
    assert len({tuple(colour) for colour in sheet.colours.values()}) == 4
    np.testing.assert_array_equal(sheet.panels(SIZE), IMAGES[:12])
    assert_masks(sheet, 1, IMAGES[:12], np.maximum(masks[:12], -1))


def test_the_gallery_has_the_returned_models_worst_rows_by_their_names():
    held_out = noise(45, *SIZE, 3, seed=2)
    files = in_folders(IMAGES, NAMES, "train/") | in_folders(held_out, NAMES, "val/")
    config = {"batch_size": 7, "epochs": 8, "early_stopping": {"patience": 2}}
    outcome, sheet = gallery_of(classifier(), zipped(files), **config)
    assert outcome.report["best_epoch"] < len(outcome.report["epochs"])

    true = np.arange(45) % 3
    chances = softmax(predict(outcome.model, x=as_input(held_out)))
    said = chances.argmax(axis=1)
    worst = sorted(range(45), key=lambda row: (said[row] == true[row], chances[row, true[row]]))[:24]
    assert [picture["name"] for picture in sheet.pictures] == [f"val/{NAMES[x % 3]}/{x:03}.png" for x in worst]
    assert sheet.captions("True") == [NAMES[true[row]] for row in worst]
    assert sheet.captions("Predicted") == [f"{NAMES[said[row]]} ({chances[row].max():.0%})" for row in worst]
    assert [picture["is_wrong"] for picture in sheet.pictures] == (said != true)[worst].tolist()
    np.testing.assert_array_equal(sheet.panels(SIZE), held_out[worst])


def test_a_job_on_cached_features_still_shows_the_images():
    text = """m (float[n, 3, 8, 10] x) => (float[n, 3] y) {
        c = Conv(x, body) r = Relu(c) p = GlobalAveragePool(r) f = Flatten(p) y = Gemm(f, head)
    }"""
    model = make_model(text, {"body": (8, 3, 3, 3), "head": (8, 3)})
    outcome, sheet = gallery_of(model, {"x": IMAGES, "y": LABELS}, freeze=["body"], validation_split=0.5)
    assert any("once, as all before it is frozen" in message for message in outcome.messages)
    rows = rows_of(sheet)
    np.testing.assert_array_equal(sheet.panels(SIZE), IMAGES[rows])
    assert sheet.captions("True") == [str(label) for label in LABELS[rows]]


@pytest.mark.parametrize("classes", [3, 1])
def test_a_segmenters_gallery_has_both_masks_by_rising_iou(classes):
    masks = MASKS if classes == 3 else MASKS % 2
    _, sheet = gallery_of(segmenter(classes), {"x": IMAGES, "y": masks}, task="evaluate", batch_size=7)
    logits = predict(segmenter(classes), x=as_input(IMAGES))
    said = logits.argmax(axis=1) if classes == 3 else (logits[:, 0] > 0).astype(int)

    def mean_iou(row):
        pairs = [(masks[row] == k, said[row] == k) for k in np.union1d(masks[row], said[row])]
        return np.mean([(a & b).sum() / (a | b).sum() for a, b in pairs])

    rows = rows_of(sheet)
    assert [mean_iou(row) for row in rows] == pytest.approx(sorted(map(mean_iou, range(60)))[:12])
    assert sheet.captions("Mean IoU") == [f"{mean_iou(row):.1%}" for row in rows]
    assert_masks(sheet, 1, IMAGES[rows], masks[rows])
    assert_masks(sheet, 2, IMAGES[rows], said[rows])


def test_logits_that_are_smaller_than_the_mask_give_the_reported_iou():
    text = "m (float[n, 3, 8, 10] x) => (float[n, 3, 4, 5] y) { y = Conv<strides = [2, 2]>(x, w) }"
    model = make_model(text, {"w": (3, 3, 2, 2)})
    outcome, sheet = gallery_of(model, {"x": IMAGES[:1], "y": MASKS[:1]}, task="evaluate", loss="dice")
    assert sheet.captions("Mean IoU") == [f"{outcome.metrics['mean_iou']:.1%}"]


def test_several_labels_are_listed_with_their_chances():
    model = classifier(outputs=4, then="Sigmoid")
    true = noise(60, 4) > 128
    _, sheet = gallery_of(model, {"x": IMAGES, "y": true.astype(np.float32)}, task="evaluate")
    chances = predict(model, x=as_input(IMAGES))
    mistakes = ((chances > 0.5) != true).sum(axis=1)
    rows = rows_of(sheet)
    assert mistakes[rows].tolist() == sorted(mistakes, reverse=True)[:24]
    assert sheet.captions("True") == [", ".join(map(str, np.flatnonzero(true[row]))) or "none" for row in rows]
    said = [[f"{k} ({row[k]:.0%})" for k in np.argsort(-row) if row[k] > 0.5] for row in chances[rows]]
    assert sheet.captions("Predicted") == [", ".join(labels) or "none" for labels in said]


def test_amounts_go_by_their_error():
    model, true = classifier(outputs=1), normal(60, 1)
    _, sheet = gallery_of(model, {"x": IMAGES, "y": true}, task="evaluate", loss="mse")
    said = predict(model, x=as_input(IMAGES))
    worst = np.argsort(-np.abs(said - true)[:, 0])[:24]
    assert rows_of(sheet) == worst.tolist()
    assert list(map(float, sheet.captions("Predicted"))) == pytest.approx(said[worst, 0], rel=1e-3)


def test_a_target_that_is_an_image_is_shown_as_one():
    targets = as_input(noise(60, *SIZE, 3, seed=5))
    targets[:, :, 0, :2] = [0, 1]
    _, sheet = gallery_of(segmenter(), {"x": IMAGES, "y": targets}, task="evaluate", loss="mse")
    rows = rows_of(sheet)
    said = predict(segmenter(), x=as_input(IMAGES[rows])).clip(0, 1)
    np.testing.assert_allclose(as_input(sheet.panels(SIZE, 1)), targets[rows], atol=1e-6)
    np.testing.assert_allclose(as_input(sheet.panels(SIZE, 2)), said, atol=0.51 / 255)


def test_a_model_without_scores_shows_its_wrong_labels_first():
    text = (
        "m (float[n, 3, 8, 10] x) => (int64[n] y) { f = Flatten(x) z = Gemm(f, w) y = ArgMin<axis=1, keepdims=0>(z) }"
    )
    model = make_model(text, {"w": (240, 3)})
    _, sheet = gallery_of(model, {"x": IMAGES[:20], "y": LABELS[:20]}, task="evaluate")
    said = predict(model, x=as_input(IMAGES[:20]))
    assert rows_of(sheet) == np.argsort(said == LABELS[:20], kind="stable").tolist()
    assert sheet.captions("Predicted") == [str(label) for label in said[rows_of(sheet)]]


def test_a_prediction_shows_its_first_rows():
    config = {"task": "predict", "batch_size": 7, "data": {"classes": NAMES}}
    _, sheet = gallery_of(classifier(), {"x": IMAGES}, **config)
    said = predict(classifier(), x=as_input(IMAGES[:24])).argmax(axis=1)
    assert sheet.captions("Predicted") == [NAMES[label] for label in said]
    np.testing.assert_array_equal(sheet.panels(SIZE), IMAGES[:24])

    _, sheet = gallery_of(segmenter(), {"x": IMAGES}, **config | {"data": {"classes": ["0", "1", "2"]}})
    assert_masks(sheet, 1, IMAGES[:12], predict(segmenter(), x=as_input(IMAGES[:12])).argmax(axis=1))


def test_unlabelled_rows_are_left_out():
    labels = np.where(np.arange(60) < 55, -100, LABELS)
    _, sheet = gallery_of(classifier(), {"x": IMAGES, "y": labels}, task="evaluate")
    assert sorted(rows_of(sheet)) == [55, 56, 57, 58, 59]


@pytest.mark.parametrize(("owner", "name"), [(sheet_module, "paint"), (supervised_pictures, "Caption")])
def test_a_failure_to_draw_costs_only_the_pictures(tmp_path, monkeypatch, owner, name):
    data = {"x": IMAGES, "y": LABELS}
    usual = fit(classifier(), data)
    monkeypatch.setattr(owner, name, None)
    outcome = fit(classifier(), data)
    assert outcome.files.keys() == {name for name in usual.files if "gallery" not in name}
    for name in outcome.files.keys() - {"ondevice.zip"}:  # a zip holds the time of its making
        assert outcome.files[name] == usual.files[name], name
    assert sum("The gallery could not be drawn" in message for message in outcome.messages) == 1
    assert batch_sheet(spec_of(tmp_path, classifier(), data, IN_ORDER), tmp_path) is None
