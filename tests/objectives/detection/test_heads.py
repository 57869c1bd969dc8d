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
    decided,
    detector,
    head_of,
    letterboxed,
    metadata,
    run,
    scenes,
    warnings_of,
    with_new_head,
    yolo_zip,
)
from tests.support import fit, refused, report_of, tensors_of

UNMOVED = {"optimizer": {"name": "sgd", "lr": 1e-12}, **AS_EXPORTED}
IMAGE, _ = letterboxed(scenes()[0])


def with_classes(names):
    return yolo_zip(scenes(classes=len(names)), names=names)


def measured(model, data):
    return fit(model, data, task="evaluate").metrics


def slimmed():
    """A slimmer leaves the levels one shape to share. NMS has the zeros behind it that fill a free batch up."""
    model = detector("joined_free")
    reshapes = [node for node in model.graph.node if node.op_type == "Reshape"][:3]
    for node in reshapes:
        node.input[1] = reshapes[0].input[1]
    nodes = onnx.parser.parse_graph("""padded (float[n, 7, 84] boxes) => (float[n, 7, 84] output0) {
        no_rows = Constant<value = int64[1] {0}>()
        width = Constant<value = int64[1] {7}>()
        anchors = Constant<value = int64[1] {84}>()
        missing = Concat<axis = 0>(no_rows, width, anchors)
        zeros = ConstantOfShape(missing)
        output0 = Concat<axis = 0>(boxes, zeros)
    }""").node
    model.graph.node[-1].output[0] = "boxes"
    model.graph.node.extend(nodes)
    return model


@pytest.mark.parametrize(
    ("form", "count"),
    [("fixed", 4), ("joined_free", 16), ("dynamo", 4), ("unfolded", 16), ("float16", 1), ("slimmed", 5)],
)
def test_new_classes_leave_the_boxes_and_hardly_fire(form, count):
    """Four classes are as many as a box has sides, and sixteen as it has bins."""
    upload = slimmed() if form == "slimmed" else detector(form)
    model = with_new_head(upload, with_classes(list("abcdefghijklmnop"[:count])))
    old, new = (run(model, IMAGE)["output0"][0] for model in (upload, model))
    assert new.shape == (4 + count, 84)
    np.testing.assert_allclose(new[:4], old[:4], atol=1e-4)
    biases = [tensors_of(model)[layer.inputs[2].name] for layer in head_of(model).class_layers]
    expected = [[math.log(5 / count / (640 / stride) ** 2)] * count for stride in (8, 16, 32)]
    np.testing.assert_allclose(biases, expected, rtol=1e-3)

    if form in ("fixed", "joined_free"):
        assert run(with_new_head(model, with_classes(["x", "y"])), IMAGE)["output0"].shape == (1, 6, 84)


def test_a_class_that_the_model_knows_keeps_its_scores_and_a_new_one_is_not_yet_found():
    outcome = fit(detector("float16"), with_classes(["blue", "pink"]), replace_head=True, **UNMOVED)
    old, new = (run(model, IMAGE)["output0"][0] for model in (detector("float16"), outcome.model))
    np.testing.assert_allclose(new[4], old[4 + NAMES.index("blue")], rtol=1e-5)
    assert metadata(outcome.model)["names"] == "{0: 'blue', 1: 'pink'}"
    assert "'blue'" in outcome.warnings["classes_kept"]
    assert "recall is 0" in outcome.warnings["finds_little"]


def test_a_class_beyond_the_old_ones_gets_through_the_models_own_nms():
    model = with_new_head(detector("nms"), with_classes(list("abcde")))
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
    usual = measured(detector(), yolo_zip(part))
    for picture in part:
        picture.boxes = [(3 - kind, *corners) for kind, *corners in picture.boxes]
    turned = yolo_zip(part, names=["unused", *NAMES[::-1]])
    assert measured(detector(), turned) == usual
    with decided(detector(), turned) as decision:
        assert json.loads(decision.metadata["class_names"]) == NAMES


def test_bare_numbers_are_positions_but_listed_digits_are_names():
    model = detector()
    onnx.helper.set_model_props(model, metadata(model) | {"names": "{0: '2', 1: '0', 2: '1'}"})
    files = yolo_files(scenes(), names=["0", "1", "2"])
    listed = fit(model, zipped(files), task="evaluate")
    del files["data.yaml"]
    bare = fit(model, zipped(files), task="evaluate")
    assert bare.metrics == measured(detector(), yolo_zip(scenes()))
    assert "'2', '0', '1'" in bare.warnings["classes_assumed"]
    assert listed.metrics == measured(detector(), yolo_zip(scenes(), names=["green", "blue", "red"])) != bare.metrics
    assert "classes_assumed" not in listed.warnings


def test_unknown_classes_are_refused_and_missing_ones_are_warned_of():
    with refused("label_out_of_range", "'pink'", "replace_head"):
        fit(detector(), with_classes(["red", "pink"]))
    with refused("label_out_of_range", "'pink'") as caught:
        fit(detector(), yolo_zip(scenes()), validation=with_classes(["red", "pink"]))
    assert caught.value.upload == "validation"
    assert "'green', 'blue'" in warnings_of(detector(), with_classes(["red"]))["classes_without_boxes"]
