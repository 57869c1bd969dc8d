"""The oracle is the upload in ONNX Runtime."""

import numpy as np
import onnx
import pytest
from sklearn.metrics import f1_score, roc_auc_score

from onnxfit.core.errors import Problem
from onnxfit.runtime.sessions import run_once
from tests.exports.files import export_files, loadable
from tests.support import fit, labels, linear, make_model, mlp, mlp_data, normal, predict, refused

X = normal(23, 4)
Y = labels(23, 3)
WEIGHTS = {"w": (4, 3), "scale": np.float32(0.05), "zero": np.int8(0), "shape": [1, 4], "axis": 0}
MODELS = {
    "quantised": "(float[n, 4] x) => (float[n, 3] y) { q = QuantizeLinear(x, scale, zero) "
    "d = DequantizeLinear(q, scale, zero) y = MatMul(d, w) }",
    "fused": "(float[n, 4] x) => (float[n, 3] y) { h = MatMul(x, w) y = com.microsoft.Gelu(h) }",
    "a fixed batch": "(float[1, 4] x) => (float[1, 3] y) { y = MatMul(x, w) }",
    "a baked batch": "(float[n, 4] x) => (float[n, 3] y) { r = Reshape(x, shape) y = MatMul(r, w) }",
    "rows that mix": "(float[n, 4] x) => (float[n, 3] y) { m = ReduceMean<axes = [0]>(x) "
    "s = Add(x, m) y = MatMul(s, w) }",
    "rows that follow each other": "(float[n, 4] x) => (float[n, 3] y) { c = CumSum(x, axis) y = MatMul(c, w) }",
    "quantised scores": "(float[n, 4] x) => (int8[n, 3] y) { h = MatMul(x, w) y = QuantizeLinear(h, scale, zero) }",
    "no batch axis": "(float[1, 4] x) => (float[3] y) { h = MatMul(x, w) y = Squeeze(h) }",
    "only the class": "(float[n, 4] x) => (int64[n] y) { h = MatMul(x, w) y = ArgMax<axis = 1, keepdims = 0>(h) }",
}


def evaluate(model, data, **config):
    return fit(model, data, **{"task": "evaluate", "batch_size": 5} | config)


@pytest.mark.parametrize("text", MODELS.values(), ids=MODELS)
def test_any_model_that_runs(text):
    model = make_model(f"m {text}", WEIGHTS, imports=', "com.microsoft": 1')
    outputs = np.array([predict(model, x=row[None]).ravel() for row in X])
    classes = outputs.argmax(axis=1) if outputs.shape[1] > 1 else outputs[:, 0]
    outcome = evaluate(model, {"x": X, "y": Y})
    assert outcome.metrics["accuracy"] == (classes == Y).mean()
    assert list(outcome.files) == ["report.json"]
    assert outcome.progress.step == outcome.progress.steps > 0


def test_it_agrees_with_the_validation_of_the_job_that_made_the_model():
    trained = fit(mlp(), mlp_data(), validation=mlp_data(50), epochs=3)
    expected = {key.removeprefix("val_"): value for key, value in trained.metrics.items() if key != "loss"}
    assert evaluate(trained.model, mlp_data(50)).metrics == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("name", ["mlp", "mlp_zipmap", "logistic_zipmap", "forest", "forest_zipmap"])
def test_scikit_learns_classifiers_are_judged_by_their_labels(name):
    model = onnx.load(export_files(f"sklearn_{name}")["model"])
    x = normal(40, 5)
    truth = np.array(["cedar", "ash", "birch"])[labels(40, 3)]
    outcome = evaluate(model, {"x": x, "y": truth})
    assert (
        outcome.metrics["accuracy"]
        == (next(iter(run_once(loadable(f"sklearn_{name}"), {"X": x}).values())) == truth).mean()
    )
    (figures,) = outcome.report["metrics"]["after"]["outputs"].values()
    assert [item["name"] for item in figures["classes"]] == ["ash", "birch", "cedar"]


def test_a_label_that_is_not_the_highest_score_counts():
    text = """m (float[n, 4] x) => (int64[n] label, float[n, 3] scores) {
        scores = MatMul(x, w) votes = Neg(scores) i = ArgMax<axis = 1>(votes)
        chosen = ai.onnx.ml.ArrayFeatureExtractor(table, i) label = Reshape(chosen, flat) }"""
    model = make_model(text, {"w": (4, 3), "table": [5, 7, 9], "flat": [-1]}, imports=', "ai.onnx.ml": 1')
    assert evaluate(model, {"x": X, "y": predict(model, x=X)}).metrics["accuracy"] == 1


def test_chances_that_no_sigmoid_made_are_not_taken_for_logits():
    text = "m (float[n, 4] x) => (float[n, 1] y) { h = MatMul(x, w) p = Softmax(h) y = Gather<axis = 1>(p, second) }"
    model = make_model(text, {"w": (4, 2), "second": [1]})
    chances = predict(model, x=X)[:, 0]
    outcome = evaluate(model, {"x": X, "y": (chances > 0.5).astype(int)})
    assert outcome.metrics["accuracy"] == 1
    assert outcome.metrics["loss"] == pytest.approx(-np.log(np.maximum(chances, 1 - chances)).mean(), rel=1e-5)


def test_only_the_validation_rows_are_measured_where_the_file_has_some():
    outcome = evaluate(linear(), {"x_train": X, "y_train": Y, "x_test": X[:7], "y_test": Y[:7]})
    assert outcome.report["metrics"]["after"]["rows"] == 7
    assert "7 validation rows" in outcome.warnings["validation_evaluated"]


def test_outputs_that_are_not_numbers_give_no_metrics():
    with pytest.raises(Problem, match="not finite"):
        evaluate(linear(then="Sqrt"), {"x": X, "y": normal(23, 3)})


def test_it_needs_labels_and_offers_no_new_head():
    with refused("missing_target"):
        evaluate(linear(), {"x": X})
    with refused("label_out_of_range") as caught:
        evaluate(linear(), {"x": X, "y": labels(23, 5)})
    assert caught.value.remedies == []


OWN_LABELS = {
    "beside its confidence": "(int64[n] label, float[n] s) { p = Softmax(h) s = ReduceMax<axes = [1], keepdims = 0>(p) "
    "label = ArgMax<axis = 1, keepdims = 0>(p) }",
    "the nearest centre": "(int64[n] label, float[n, 3] s) { s = Abs(h) label = ArgMin<axis = 1, keepdims = 0>(s) }",
    "the best two": "(int64[n, 2] label, float[n, 2] s) { s, label = TopK(h, two) }",
}


def labeller(text):
    text = text.replace("{", "{ h = MatMul(x, w)")
    return make_model(f"m (float[n, 4] x) => {text}", {"w": (4, 3), "two": [2], "cut": np.float32(0.52)})


@pytest.mark.parametrize("text", OWN_LABELS.values(), ids=OWN_LABELS)
def test_a_label_without_scores_that_agree_is_judged_alone(text):
    chosen = predict(labeller(text), x=X).reshape(23, -1)[:, 0]
    outcome = evaluate(labeller(text), {"x": X, "y": Y % 2})
    assert outcome.metrics.keys() == {"accuracy", "f1", "precision", "recall"}
    assert outcome.metrics["f1"] == pytest.approx(f1_score(Y % 2, chosen, average="macro"))
    assert "labels_only" in outcome.warnings


def test_a_label_beside_one_chance_keeps_the_figures_of_both():
    text = """(bool[n] label, float[n] s) { m = ReduceSum(h, one) f = Squeeze(m, one) s = Sigmoid(f)
        label = Greater(s, cut) }"""
    model = labeller(text)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array([1]), "one"))
    x, y = normal(200, 4, scale=3), labels(200, 2)
    label, chance = run_once(model, {"x": x}).values()
    found = evaluate(model, {"x": x, "y": y}).metrics
    assert (found["accuracy"], found["auc"]) == pytest.approx(((label == y).mean(), roc_auc_score(y, chance)))


def test_it_uses_the_output_and_the_loss_that_the_model_was_trained_with():
    text = "m (float[n, 4] x) => (float[n, 5] h, float[n, 1] out) { h = MatMul(x, w) out = MatMul(h, v) }"
    data = {"x": X, "y": Y % 2}
    trained = fit(make_model(text, {"w": (4, 5), "v": (5, 1)}), data, validation=data, loss={"out": "mse"})
    assert evaluate(trained.model, data).metrics["rmse"] == pytest.approx(trained.metrics["val_rmse"], rel=1e-5)


def test_a_small_file_does_not_make_a_logit_a_chance():
    text = "m (float[n, 4] x) => (float[n, 1] y) { h = MatMul(x, w) y = Div(h, heat) }"
    model = make_model(text, {"w": np.ones((4, 1), np.float32), "heat": np.float32(2)})
    assert evaluate(model, {"x": np.full((1, 4), 0.1), "y": [1]}).metrics["accuracy"] == 1


@pytest.mark.parametrize(("stray", "accuracy", "warned"), [(-100, 1, False), (0, None, True)])
def test_a_stray_label_does_not_shift_the_classes_in_silence(stray, accuracy, warned):
    model = linear()
    onnx.helper.set_model_props(model, {"class_names": '["1", "2", "3"]'})
    y = predict(model, x=X).argmax(axis=1) + 1
    keep = np.flatnonzero(y < 3)
    outcome = evaluate(model, {"x": X[keep], "y": np.where(keep == keep[0], stray, y[keep])})
    assert ("labels_are_positions" in outcome.warnings) == warned
    assert accuracy in (None, outcome.metrics["accuracy"])


def test_rows_that_are_all_unlabelled_give_no_metrics():
    with pytest.raises(Problem, match="nothing was measured"):
        evaluate(linear(), {"x": X, "y": np.full(23, -100)})


def test_labels_that_come_as_one_row():
    text = """m (float[n, 4] x) => (int64[1, n] label, float[n, 3] y) {
        h = MatMul(x, w) y = Softmax(h) best = ArgMax<axis = 1>(h)
        label = ai.onnx.ml.ArrayFeatureExtractor(classes, best)
    }"""
    model = make_model(text, {"w": (4, 3), "classes": [0, 1, 2]}, imports=', "ai.onnx.ml": 2')
    assert evaluate(model, {"x": X, "y": Y}).metrics["accuracy"] == (predict(model, x=X) == Y).mean()
