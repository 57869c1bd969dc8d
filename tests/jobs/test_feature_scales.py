import numpy as np
import pytest

from onnxfit.core.errors import Refusal
from tests.support import fit, make_model, mlp, mlp_data, normal, predict

MLP = "m (float[n, 4] x) => (float[n, 2] y) { h = Gemm(x, w, b) t = Tanh(h) y = MatMul(t, v) }"
MODEL = make_model(MLP, {"w": (4, 8), "b": (8,), "v": (8, 2)})
UNIT = normal(200, 4)
RAW = UNIT * np.float32([20_000, 10, 0.01, 1]) + np.float32([50_000, 40, 0, 0])
DATA = {"x": RAW, "y": (UNIT[:, 0] + UNIT[:, 2] > 0).astype(int)}
SETTINGS = {"epochs": 60, "optimizer": {"lr": 0.03}}


def accuracy(model):
    return (predict(model, x=RAW).argmax(axis=1) == DATA["y"]).mean()


def test_wild_scales_are_named_and_the_remedy_gives_a_model_for_raw_features(engine):
    plain = fit(MODEL, DATA, engine, **SETTINGS)
    (warning,) = [item for item in plain.report["warnings"] if item["code"] == "feature_scales"]
    assert "feature 0 of 'x'" in warning["detail"] and "feature 2 of 'x'" in warning["detail"]

    cured = fit(MODEL, DATA, engine, **SETTINGS, **warning["remedies"][0]["config"])
    assert accuracy(plain.model) < 0.7 < 0.95 < accuracy(cured.model)
    assert not cured.warnings
    np.testing.assert_allclose(cured.tensors["x.mean"], RAW.mean(axis=0), rtol=1e-4)
    np.testing.assert_allclose(cured.tensors["x.std"], RAW.std(axis=0), rtol=1e-4)
    assert cured.baseline == plain.baseline  # the upload's
    assert not fit(cured.model, DATA, **SETTINGS).warnings


def test_early_stopping_can_return_a_model_that_was_made_for_raw_features():
    model = make_model("m (float[n, 4] x) => (float[n, 1] y) { y = MatMul(x, w) }", {"w": (4, 1)})
    data = {"x": RAW, "y": predict(model, x=RAW)}
    assert "feature_scales" not in fit(model, data, optimizer={"lr": 1e-9}).warnings
    outcome = fit(model, data, validation=data, standardize_features=True, early_stopping={}, optimizer={"lr": 0.01})
    np.testing.assert_array_equal(predict(outcome.model, x=RAW), data["y"])


def test_the_channels_of_a_signal_are_features():
    text = "m (float[n, 2, 5] x) => (float[n, 1, 3] y) { y = Conv(x, w) }"
    x = normal(16, 2, 5) * np.float32([[1000], [1]])
    outcome = fit(make_model(text, {"w": (1, 2, 3)}), {"x": x, "y": normal(16, 1, 3)}, standardize_features=True)
    np.testing.assert_allclose(outcome.tensors["x.std"], x.std(axis=(0, 2))[:, None], rtol=1e-4)


def test_ordinary_features_and_sparse_pixels_are_left_alone():
    assert "feature_scales" not in fit(mlp(), mlp_data()).warnings
    pixels = np.float32(normal(200, 4) > [0, 0, 1, 2]) * 255
    assert "feature_scales" not in fit(MODEL, DATA | {"x": pixels}).warnings


def test_a_model_that_scales_its_inputs_itself_is_left_alone():
    text = "m (float[n, 4] x) => (float[n, 2] y) { s = Div(x, std) y = MatMul(s, w) }"
    model = make_model(text, {"std": RAW.std(axis=0), "w": (4, 2)})
    assert "feature_scales" not in fit(model, DATA).warnings
    with pytest.raises(Refusal, match="nodes that scale"):
        fit(model, DATA, standardize_features=True)


def test_a_float16_model():
    model = make_model("m (float16[n, 2] x) => (float16[n, 1] y) { y = MatMul(x, w) }", {"w": np.float16([[1], [1]])})
    x = UNIT[:, :2] * np.float32([1000, 1])
    y = UNIT[:, :1] - UNIT[:, 0].mean()
    outcome = fit(model, {"x": x, "y": y}, standardize_features=True, epochs=30)
    np.testing.assert_allclose(predict(outcome.model, x=x.astype(np.float16)), y, atol=0.02)
