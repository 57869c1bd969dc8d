"""The loss and its gradient, against the formulas in plain loops."""

from dataclasses import replace

import numpy as np
import onnx
import pytest

from onnxfit.objectives.detection import assignment
from tests.objectives.detection import reference
from tests.objectives.detection.models import (
    AS_EXPORTED,
    FORMS,
    SIDE,
    detector,
    head_of,
    letterboxed,
    run,
    scenes,
    yolo_zip,
)
from tests.support import LR, changed, fit, numeric_gradient, tensors_of


def crowded():
    """Some boxes nearly coincide, and one image has none."""
    first, second, third, *others = scenes()
    twins = [(0, 10, 12, 40, 44), (1, 12, 10, 43, 41), (2, 2, 3, 62, 60)]
    return [replace(first, boxes=twins), second, replace(third, boxes=[]), *others]


class Reference:
    """The loss as a function of a shift of the last layers' biases."""

    def __init__(self, part):
        model = detector()
        self.layers = (head := head_of(model)).box_layers + head.class_layers
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in head.outputs)
        inputs, truths = zip(*map(letterboxed, part), strict=True)
        self.raw = [[run(model, x)[name][0].astype(float) for name in head.outputs] for x in inputs]
        self.targets, contested = zip(*map(reference.Image.assign, self.images(), truths), strict=True)
        self.contested = sum(contested)

    def images(self, layer=0, shift=0):
        shift = np.reshape(shift, (-1, 1, 1))
        moved = [[x + shift if index == layer else x for index, x in enumerate(raw)] for raw in self.raw]
        return [reference.Image(raw[:3], raw[3:], SIDE) for raw in moved]

    def loss(self, layer=0, shift=0):
        return reference.batch_loss(self.images(layer, shift), self.targets)


@pytest.fixture(scope="module")
def expected():
    return Reference(crowded())


def test_the_loss_and_its_gradient(expected, engine):
    outcome = fit(detector(), yolo_zip(crowded()), engine=engine, **AS_EXPORTED)
    assert expected.contested > 0
    assert outcome.metrics["loss"] == pytest.approx(expected.loss(), rel=1e-5)
    before, after = tensors_of(detector()), outcome.tensors
    for index, layer in enumerate(expected.layers):
        name = layer.inputs[2].name
        gradient = numeric_gradient(lambda shift, index=index: expected.loss(index, shift), before[name] * 0)
        np.testing.assert_allclose((before[name] - after[name]) / LR, gradient, rtol=1e-3, atol=2e-5)


@pytest.mark.parametrize("form", FORMS[1:])
def test_every_form_of_export_has_that_loss_and_keeps_its_decoding(expected, form):
    model = detector(form)
    outcome = fit(model, yolo_zip(crowded()), **AS_EXPORTED)
    assert outcome.metrics["loss"] == pytest.approx(expected.loss(), rel=1e-2 if form == "float16" else 1e-5)
    assert [*outcome.model.graph.input, *outcome.model.graph.output] == [*model.graph.input, *model.graph.output]
    (mean_bin,) = (name for name in tensors_of(model) if "mean_bin.weight" in name)
    assert mean_bin not in changed(model, outcome)
    assert not {"no_gradient", "result_differs"} & outcome.warnings.keys()
    assert outcome.report["without_gradient"] == []


@pytest.mark.parametrize("boxes", ["many", "one sliver"])
def test_passes_give_the_whole_batchs_step(boxes):
    part = crowded()
    if boxes == "one sliver":  # the target scores then come to less than 1
        part = [replace(picture, boxes=[] if row else [(0, 10, 10, 14, 30)]) for row, picture in enumerate(part)]
    whole = fit(detector(), yolo_zip(part), **AS_EXPORTED)
    in_passes = fit(detector(), yolo_zip(part), micro_batch_size=4, **AS_EXPORTED)
    assert whole.metrics["loss"] == pytest.approx(Reference(part).loss(), rel=1e-5)
    assert in_passes.metrics["loss"] == pytest.approx(whole.metrics["loss"], rel=1e-5)
    for name, array in whole.tensors.items():
        np.testing.assert_allclose(in_passes.tensors[name], array, rtol=1e-4, atol=1e-5)


def test_images_that_take_turns_are_assigned_alike(expected, monkeypatch):
    monkeypatch.setattr(assignment, "_PAIRS_AT_ONCE", 1100)
    assert fit(detector(), yolo_zip(crowded()), **AS_EXPORTED).metrics["loss"] == pytest.approx(
        expected.loss(), rel=1e-5
    )
