"""Which heads are taken, and their new classes."""

import json
import math

import numpy as np
import onnx
import pytest

from tests.data.box_files import yolo_files
from tests.data.files import zipped
from tests.objectives.detection.models import (
    AS_EXPORTED,
    FORMS,
    NAMES,
    detector,
    head_of,
    letterboxed,
    metadata,
    run,
    scenes,
    yolo_zip,
)
from tests.support import fit, refused, report_of, tensors_of

UNMOVED = {"optimizer": {"name": "sgd", "lr": 1e-12}, **AS_EXPORTED}
IMAGE, _ = letterboxed(scenes()[0])


def with_classes(names):
    return yolo_zip(scenes(classes=len(names)), names=names)


@pytest.mark.parametrize("form", FORMS[:-1])
@pytest.mark.parametrize("names", [["a"], ["a", "b", "c", "d"], list("abcdefghijklmnop")], ids=len)
def test_new_classes_leave_the_boxes_and_hardly_fire(form, names):
    """Four classes are as many as a box has sides, and sixteen as it has bins."""
    outcome = fit(detector(form), with_classes(names), replace_head=True, **UNMOVED)
    old, new = (run(model, IMAGE)["output0"][0] for model in (detector(form), outcome.model))
    assert new.shape == (4 + len(names), 84)
    np.testing.assert_allclose(new[:4], old[:4], atol=1e-4)
    assert metadata(outcome.model)["names"] == str(dict(enumerate(names)))
    biases = [outcome.tensors[layer.inputs[2].name] for layer in head_of(outcome.model).class_layers]
    expected = [[math.log(5 / len(names) / (640 / stride) ** 2)] * len(names) for stride in (8, 16, 32)]
    np.testing.assert_allclose(biases, expected, rtol=1e-3)

    again = fit(outcome.model, with_classes(["x", "y"]), replace_head=True, **UNMOVED)
    assert run(again.model, IMAGE)["output0"].shape == (1, 6, 84)


def test_a_class_that_the_model_knows_keeps_its_scores():
    outcome = fit(detector(), with_classes(["blue", "pink"]), replace_head=True, **UNMOVED)
    old, new = (run(model, IMAGE)["output0"][0] for model in (detector(), outcome.model))
    np.testing.assert_allclose(new[4], old[4 + NAMES.index("blue")], rtol=1e-5)
    assert "'blue'" in outcome.warnings["classes_kept"]


def test_a_class_beyond_the_old_ones_gets_through_the_models_own_nms():
    model = fit(detector("nms"), with_classes(list("abcde")), replace_head=True, **UNMOVED).model
    name = head_of(model).class_layers[0].inputs[2].name
    (bias,) = (tensor for tensor in model.graph.initializer if tensor.name == name)
    bias.CopyFrom(onnx.numpy_helper.from_array(np.float32([-9, -9, -9, -9, 9]), name))
    assert set(run(model, IMAGE)["output0"][:, 5]) == {4}


def test_a_decoding_that_picks_its_classes_by_number_gets_no_new_ones():
    model = detector()
    (sigmoid,) = (
        node for node in model.graph.node if node.op_type == "Sigmoid" and node.output[0] in model.graph.node[-1].input
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.arange(3), "wanted"))
    model.graph.node.insert(-1, onnx.helper.make_node("Gather", [sigmoid.output[0], "wanted"], ["picked"], axis=1))
    model.graph.node[-1].input[1] = "picked"
    with refused("no_head", "would never reach"):
        fit(model, with_classes(list("abcde")), replace_head=True)


def test_a_head_whose_anchors_lie_on_the_cells_corners_is_refused():
    model = detector("dynamo")
    (centres,) = (x for x in model.graph.initializer if list(x.dims)[-2:] == [2, 84])
    centres.CopyFrom(onnx.numpy_helper.from_array(tensors_of(model)[centres.name] - 0.5, centres.name))
    with refused("unsupported_head", "centres of its cells"):
        fit(model, yolo_zip(scenes()))


@pytest.mark.parametrize(
    ("kind", "words"), [("end_to_end", "YOLOv10"), ("keypoints", "further branches"), ("anchor_boxes", "YOLOv7")]
)
def test_other_heads_are_refused_by_name_but_still_predict(kind, words):
    model = detector(f"other_{kind}")
    for task in ("train", "evaluate"):
        with refused("unsupported_head", words):
            fit(model, yolo_zip(scenes()), task=task)
    assert "predictions.npz" in fit(model, yolo_zip(scenes()), task="predict").files


@pytest.mark.parametrize("form", FORMS)
def test_the_report_calls_a_detector_trainable(form):
    report = report_of(detector(form))
    assert report["trainable"]
    assert report["detector"] == {"classes": NAMES, "trainable": True, "head": "a head of the YOLOv8 kind"}


def test_classes_are_matched_by_name():
    part = scenes()
    usual = fit(detector(), yolo_zip(part), **AS_EXPORTED)
    for picture in part:
        picture.boxes = [(3 - kind, *corners) for kind, *corners in picture.boxes]
    turned = fit(detector(), yolo_zip(part, names=["unused", *NAMES[::-1]]), **AS_EXPORTED)
    assert turned.metrics == usual.metrics
    assert json.loads(metadata(turned.model)["class_names"]) == NAMES


def test_bare_numbers_are_positions():
    files = yolo_files(scenes())
    del files["data.yaml"]
    assert (
        fit(detector(), zipped(files), **AS_EXPORTED).metrics
        == fit(detector(), yolo_zip(scenes()), **AS_EXPORTED).metrics
    )


def test_unknown_classes_are_refused_and_missing_ones_are_warned_of():
    with refused("label_out_of_range", "'pink'", "replace_head"):
        fit(detector(), with_classes(["red", "pink"]))
    with refused("label_out_of_range", "'pink'") as caught:
        fit(detector(), yolo_zip(scenes()), validation=with_classes(["red", "pink"]))
    assert caught.value.upload == "validation"
    assert "'green', 'blue'" in fit(detector(), with_classes(["red"])).warnings["classes_without_boxes"]
