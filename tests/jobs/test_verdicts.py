"""What a job says about its result."""

import numpy as np
import onnx
import pytest

from onnxfit.core.errors import Fault
from onnxfit.jobs import results
from tests.support import Outcome, fit, linear, make_model, mlp, mlp_data, norm_tensors, normal, predict, tensors_of

GOOD = make_model("m (float[n, 3] x) => (float[n, 3] y) { y = MatMul(x, w) }", {"w": 4 * np.eye(3, dtype="f")})
X = normal(64, 3)
RIGHT = {"x": X, "y": X.argmax(axis=1)}
WRONG = {"x": X, "y": X.argmin(axis=1)}
FAST = {"epochs": 4, "optimizer": {"name": "sgd", "lr": 5}}


def accuracy(model, data):
    return (predict(model, x=data["x"]).argmax(axis=1) == data["y"]).mean()


def test_a_worse_result_is_called_so_with_both_figures():
    outcome = fit(GOOD, WRONG, validation=RIGHT, **FAST)
    detail = outcome.warnings["worse_than_baseline"]
    assert f"64 validation rows, accuracy went from 100.0% to {accuracy(outcome.model, RIGHT):.1%}" in detail
    assert outcome.verdicts[-1]["worse_than_baseline"].about == "result"


def test_a_better_result_has_no_verdict():
    assert fit(GOOD, WRONG, validation=WRONG, **FAST).verdicts == [{}]


def test_fewer_right_pixels_of_one_image_are_worse_although_the_loss_fell():
    text = "m (float[n, 1, 20, 20] x) => (float[n, 1, 20, 20] y) { y = Conv(x, w, b) }"
    model = make_model(text, {"w": np.ones((1, 1, 1, 1), "f"), "b": np.float32([0])})
    x = np.repeat(np.float32([-0.1, -20]), [40, 360]).reshape(1, 1, 20, 20)
    data = {"x": x, "y": np.float32(x < -1)}
    config = {"loss": "binary_cross_entropy", "freeze": ["w"], "optimizer": {"name": "sgd", "lr": 3}}
    outcome = fit(model, data, validation=data, **config)
    before, after = (outcome.report["metrics"][when] for when in ("before", "after"))
    assert (before["accuracy"], after["accuracy"]) == (0.1, 0)
    assert after["loss"] < 0.9 * before["loss"]
    assert "worse_than_baseline" in outcome.warnings


def test_a_worse_regression_is_called_so():
    outcome = fit(GOOD, {"x": X, "y": -X}, validation={"x": X, "y": 4 * X}, loss="mse")
    assert "worse_than_baseline" in outcome.warnings


def test_a_recalibration_can_be_worse_too():
    tensors = {"w": np.eye(3, dtype="f")} | norm_tensors("bn", 3)
    text = "n = BatchNormalization(x, bn_scale, bn_bias, bn_mean, bn_var) y = MatMul(n, w)"
    model = make_model(f"m (float[n, 3] x) => (float[n, 3] y) {{ {text} }}", tensors)
    validation = {"x": X, "y": predict(model, x=X)}
    outcome = fit(model, {"x": X + 5, "y": X}, validation=validation, task="recalibrate", loss="mse")
    assert "worse_than_baseline" in outcome.warnings


def test_early_stopping_returns_the_starting_model_if_no_epoch_beats_it(engine):
    outcome = fit(GOOD, WRONG, engine, RIGHT, early_stopping={"patience": 2}, **FAST)
    np.testing.assert_array_equal(outcome.tensors["w"], tensors_of(GOOD)["w"])
    assert outcome.report["best_epoch"] == 0
    assert outcome.metrics["val_accuracy"] == 1
    assert list(outcome.warnings) == ["not_improved"]


def test_the_remedy_of_a_worse_result_keeps_the_better_model():
    keep_best = fit(GOOD, WRONG, validation=RIGHT, **FAST).verdicts[-1]["worse_than_baseline"].remedies[-1]
    assert accuracy(fit(GOOD, WRONG, validation=RIGHT, **FAST, **keep_best.config).model, RIGHT) == 1


def test_weights_that_the_decay_holds_back_are_named_and_the_remedy_frees_them():
    data = {"x": X, "y": 150 * X}
    optimizer = {"name": "adamw", "lr": 5}
    config = {"loss": "mse", "epochs": 60, "batch_size": 16}
    held = fit(GOOD, data, optimizer=optimizer, **config)
    assert held.tensors["w"].max() < 101
    (remedy,) = held.verdicts[-1]["held_back_by_decay"].remedies
    freed = fit(GOOD, data, optimizer=optimizer | remedy.config["optimizer"], **config)
    np.testing.assert_allclose(freed.tensors["w"], 150 * np.eye(3), atol=1)
    assert freed.warnings == {}


def lagging_job(**config):
    data = mlp_data(96)
    data["x"] = data["x"] * 20 + 100
    settings = {"epochs": 30, "dropout": False, "optimizer": {"lr": 0.05}, "batchnorm": {"momentum": 0.999}}
    settings["batchnorm"] |= config.pop("batchnorm", {})
    return fit(mlp(), data, **settings | config), data


def test_lagging_statistics_are_named_and_their_remedy_cures():
    stale, data = lagging_job()
    (remedy,) = stale.verdicts[-1]["statistics_stale"].remedies
    cured, _ = lagging_job(**remedy.config)
    assert accuracy(stale.model, data) < 0.6 < 0.85 < accuracy(cured.model, data)
    assert "statistics_stale" not in cured.warnings


def test_overfitting_is_not_blamed_on_the_statistics():
    data = mlp_data(48)
    other_labels = data | {"y": (data["y"] + 1) % 3}
    outcome = fit(mlp(), data, validation=other_labels, epochs=60, dropout=False, optimizer={"lr": 0.02})
    assert outcome.metrics["val_loss"] > 3 * outcome.metrics["loss"]
    assert "statistics_stale" not in outcome.warnings


DEAD = "m (float[n, 3] x) => (float[n, 3] y) { h = Gemm(x, dead_w, dead_b) r = Relu(h) a = MatMul(x, w) y = Add(a, r) }"


def test_weights_without_a_gradient_are_named_after_the_first_steps_although_they_decay(engine):
    model = make_model(DEAD, {"dead_w": (3, 3), "dead_b": np.full(3, -100, "f"), "w": (3, 3)})
    outcome = fit(model, RIGHT, engine, epochs=12, optimizer={"lr": 0.01, "weight_decay": 0.1})
    early, final = outcome.verdicts
    assert "'dead_w', 'dead_b':" in early["weights_not_trained"].detail
    assert final == early
    assert outcome.report["without_gradient"] == ["dead_w", "dead_b"]
    assert "weights_not_trained" not in fit(model, RIGHT, engine, freeze=["dead_*"]).warnings


def test_a_layer_behind_a_zero_one_is_not_named():
    text = "m (float[n, 3] x) => (float[n, 3] y) { h = MatMul(x, first) y = MatMul(h, second) }"
    model = make_model(text, {"first": (3, 3), "second": np.zeros((3, 3), "f")})
    assert fit(model, RIGHT, epochs=3).verdicts == [{}]


HALF = "m (float16[n, 3] x) => (float16[n, 3] y) { y = MatMul(x, w) }"


def test_steps_that_float16_rounds_away_are_named():
    model = make_model(HALF, {"w": (1 + normal(3, 3) ** 2).astype(np.float16)})
    outcome = fit(model, RIGHT, optimizer={"name": "sgd", "lr": 1e-5})
    np.testing.assert_array_equal(outcome.tensors["w"], tensors_of(model)["w"])
    assert "'w' as they were" in outcome.warnings["weights_not_trained"]


def test_a_model_that_overflows_in_its_own_type_is_reported():
    model = make_model(HALF, {"w": np.eye(3, dtype=np.float16)})
    x = np.abs(X) * 1000
    outcome = fit(model, {"x": x, "y": 100 * x}, loss="l1", optimizer={"lr": 30})
    assert np.isinf(predict(outcome.model, x=x.astype(np.float16))).any()
    assert "fewer bits" in outcome.warnings["result_differs"]


def with_damaged_file(monkeypatch, damage):
    write_model = results.write_model

    def write_and_damage(model, tensors, path):
        notices = write_model(model, tensors, path)
        proto = onnx.load(path)
        damage(proto)
        onnx.save(proto, path)
        return notices

    monkeypatch.setattr(results, "write_model", write_and_damage)


def test_a_file_that_misses_the_reported_figures_fails_the_job(monkeypatch):
    wrong = onnx.numpy_helper.from_array(-np.eye(3, dtype="f"), "w")
    with_damaged_file(monkeypatch, lambda proto: proto.graph.initializer[0].CopyFrom(wrong))
    outcome = Outcome()
    with pytest.raises(Fault, match=r"accuracy 0\.0% instead of 100\.0%") as caught:
        fit(GOOD, RIGHT, outcome=outcome)
    assert caught.value.code == "result_mismatch"
    assert list(outcome.files) == ["checkpoint"]


def test_a_file_whose_other_output_crashes_fails_the_job(monkeypatch):
    def add_output(proto):
        proto.graph.initializer.append(onnx.numpy_helper.from_array(np.array([7]), "beyond"))
        proto.graph.node.append(onnx.helper.make_node("Gather", ["y", "beyond"], ["label"], axis=1))
        proto.graph.output.append(onnx.helper.make_tensor_value_info("label", onnx.TensorProto.FLOAT, None))

    with_damaged_file(monkeypatch, add_output)
    with pytest.raises(Fault, match="The trained model does not run"):
        fit(linear(3), RIGHT)


def test_a_file_whose_label_is_not_the_measured_class_fails_the_job(monkeypatch):
    text = """m (float[n, 3] x) => (float[n, 3] y, int64[n] label) {
        y = MatMul(x, w) label = ArgMax<axis = 1, keepdims = 0>(y) }"""
    model = make_model(text, tensors_of(GOOD))
    assert fit(model, RIGHT).verdicts == [{}]
    with_damaged_file(monkeypatch, lambda proto: setattr(proto.graph.node[1], "op_type", "ArgMin"))
    with pytest.raises(Fault, match=r"accuracy 0\.0% instead of 100\.0%"):
        fit(model, RIGHT)


def test_a_bias_that_a_normalisation_cancels_is_not_named():
    outcome = fit(mlp(), mlp_data(), epochs=3, dropout=False, optimizer={"name": "sgd", "lr": 1e-3})
    np.testing.assert_array_equal(outcome.tensors["body_b"], tensors_of(mlp())["body_b"])
    assert "weights_not_trained" not in outcome.warnings


def test_a_loss_that_hardly_rises_is_no_worse_result():
    outcome = fit(GOOD, WRONG, validation=RIGHT, optimizer={"name": "sgd", "lr": 0.02})
    assert 1.001 < outcome.metrics["val_loss"] / outcome.baseline["val_loss"] < 1.05
    assert outcome.verdicts == [{}]
