"""Whole jobs on a detector."""

import csv
import io
import json
from dataclasses import replace

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from onnxfit.objectives.detection import binding
from onnxfit.runtime.installed import installed_runtime
from tests.data.box_files import WRITERS, coco_document, coco_files
from tests.data.files import png, zipped
from tests.objectives.detection.models import (
    AS_EXPORTED,
    NAMES,
    decided,
    detector,
    letterboxed,
    metadata,
    run,
    scenes,
    warnings_of,
    yolo_zip,
)
from tests.support import fit, refused

LEARNING = {"epochs": 20, "batch_size": 16, "shuffle": True, "schedule": "cosine", "optimizer": {"lr": 1e-2}}
GENTLY = {"epochs": 5, "optimizer": {"lr": 1e-3}}
SIZES = ((100, 150), (90, 60), (48, 48))


@pytest.fixture(scope="module")
def trained():
    return fit(detector("joined_free"), yolo_zip(scenes(192), scenes(32, seed=1)), **LEARNING)


@pytest.fixture(scope="module")
def photos():
    """They need scaling. Some boxes are crowds instead, and one image has none."""
    part = scenes(30, seed=2, sizes=SIZES)
    part[::4] = [replace(x, boxes=x.boxes[1:], crowds=x.boxes[:1]) for x in part[::4]]
    part[1] = replace(part[1], boxes=[])
    return part


def test_it_learns_with_its_batchnorm_restored(trained):
    assert trained.baseline["val_map50"] < 0.1 < 0.5 < trained.metrics["val_map50"]
    assert "behind 10 convolutions" in trained.warnings["batchnorm_restored"]
    assert [node.op_type for node in trained.model.graph.node].count("BatchNormalization") == 0
    assert trained.report["config"]["loss"] == "detection"
    assert "finds_little" not in trained.warnings


def test_the_result_alone_gives_its_figures_again(trained):
    measured = fit(trained.model, yolo_zip(scenes(32, seed=1)), task="evaluate").metrics
    assert measured == pytest.approx({name: trained.metrics[f"val_{name}"] for name in measured}, abs=1e-3)


def test_its_figures_are_those_that_pycocotools_gives_its_predictions(trained, photos):
    data = zipped(coco_files(photos, names=NAMES))
    measured = fit(trained.model, data, task="evaluate", nms={"max_boxes": 100})
    predicted = fit(trained.model, data, task="predict", nms={"max_boxes": 100})

    truth = COCO()
    truth.dataset = coco_document(photos, NAMES)
    truth.createIndex()
    evaluation = COCOeval(truth, truth.loadRes(json.loads(predicted.files["predictions.json"])), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    precision = evaluation.eval["precision"][..., 0, -1]
    assert 0.1 < precision.mean() < precision[0].mean() < 1
    assert [measured.metrics["map50"], measured.metrics["map50_95"]] == pytest.approx(
        [precision[0].mean(), precision.mean()]
    )
    by_class = measured.report["metrics"]["after"]["outputs"]["output0"]["classes"]
    assert [entry["map50_95"] for entry in by_class] == pytest.approx(precision.mean(axis=(0, 1)))


def test_the_best_prediction_is_the_models_own_best_box(trained):
    wide = scenes(12, seed=3, sizes=[(40, 64)])
    picture = max(wide, key=lambda picture: run(trained.model, letterboxed(picture)[0])["output0"][0, 4:].max())
    files = {"=holiday/7.png": png(picture.pixels)}
    outcome = fit(trained.model, zipped(files), task="predict")
    output = run(trained.model, letterboxed(picture)[0])["output0"][0]
    kind, anchor = np.unravel_index(output[4:].argmax(), output[4:].shape)
    centre, sides = output[:2, anchor] - [0, 12], output[2:4, anchor]
    corners = np.clip([centre - sides / 2, centre + sides / 2], 0, [picture.width, picture.height])

    best = json.loads(outcome.files["predictions.json"])[0]
    assert best["bbox"] == pytest.approx([*corners[0], *(corners[1] - corners[0])], abs=2e-3)
    assert (best["image_id"], best["category_id"], best["class"]) == (7, kind, NAMES[kind])
    (row,) = csv.DictReader(io.StringIO(outcome.files["predictions.csv"].decode()))
    assert (row["file"], row["prediction"]) == ("'=holiday/7.png", NAMES[kind])


def test_a_model_with_nms_is_measured_in_front_of_it():
    with_nms, plain = (fit(detector(form), yolo_zip(scenes()), task="evaluate").metrics for form in ("nms", "fixed"))
    assert with_nms == pytest.approx(plain)


def test_every_layout_gives_training_the_same_batches():
    batches = []
    for write in WRITERS.values():
        with decided(detector(), zipped(write(scenes(sizes=SIZES), names=NAMES))) as decision:
            batches.append(decision.split.training.first(6))
    for other in batches[1:]:
        np.testing.assert_equal(other, batches[0])


def test_augmented_training_is_seeded_on_every_engine_and_validated_on_plain_images():
    data = yolo_zip(scenes())
    augment = ["flip", "crop", "scale", "colour", "mosaic"]
    engines = ["portable", "ondevice" if "ondevice" in installed_runtime().engines else "portable"]
    first, again = (fit(detector(), data, engine, data={"augment": augment}, **AS_EXPORTED) for engine in engines)
    plain = fit(detector(), data, task="evaluate").metrics["loss"]
    assert first.baseline["loss"] == pytest.approx(plain, rel=1e-4) != first.points[0]["loss"]
    assert again.points[0]["loss"] == pytest.approx(first.points[0]["loss"], rel=1e-4)


def test_a_new_head_alone_trains_at_another_size_which_the_result_notes():
    config = {"replace_head": True, "freeze": ["body.*"], "data": {"size": [32, 96]}}
    outcome = fit(detector("joined_free"), yolo_zip(scenes()), **GENTLY, **config)
    assert outcome.points[-1]["loss"] < outcome.points[0]["loss"]
    assert metadata(outcome.model)["imgsz"] == "[32, 96]"
    with decided(outcome.model, yolo_zip(scenes())) as later:
        assert later.data["inputs"]["images"]["size"] == [32, 96]


def test_it_trains_with_lora():
    outcome = fit(detector(), yolo_zip(scenes()), **GENTLY, lora=True)
    assert outcome.points[-1]["loss"] < outcome.points[0]["loss"]


@pytest.mark.parametrize("has_boxes", [True, False])
def test_recalibration_sees_letterboxed_images(has_boxes):
    files = {name: x for name, x in WRITERS["yolo"](scenes(), names=NAMES).items() if has_boxes or "images/" in name}
    outcome = fit(detector("unfolded"), zipped(files), task="recalibrate")
    images = np.concatenate([letterboxed(picture)[0] for picture in scenes()])
    patches = images.reshape(6, 3, 16, 4, 16, 4)
    mean = np.einsum("ncyhxw,ochw->o", patches, outcome.tensors["body.stages.0.0.0.weight"]) / (6 * 16 * 16)
    np.testing.assert_allclose(outcome.tensors["body.stages.0.0.1.running_mean"], mean, atol=1e-5)
    assert ("map50" in outcome.metrics) == has_boxes


def test_boxes_between_the_anchors_are_warned_of():
    part = [replace(x, boxes=[(0, 5, 5, 11, 11), (1, 3, 3, 5, 5)]) for x in scenes(sizes=[(64, 64)])]
    part[0].boxes.append((2, 13, 13, 15, 15))
    assert "1 of 13 boxes" in warnings_of(detector(), yolo_zip(part))["boxes_too_small"]


def test_what_cannot_be_trained_is_refused(monkeypatch):
    with refused("missing_target"):
        fit(detector(), yolo_zip([replace(x, boxes=[]) for x in scenes()]))
    with refused("invalid_config", "no settings"):
        fit(detector(), yolo_zip(scenes()), loss={"name": "detection", "weight": 2})
    monkeypatch.setattr(binding, "MOST_BOXES", 2)
    with refused("invalid_dataset", ".png' has 3 boxes"):
        fit(detector(), yolo_zip(scenes()))
