import numpy as np
import pytest

from tests.support import changed, fit, linear, make_model, mlp, mlp_data, norm_tensors, normal, refused, tensors_of

TEXT = """m (float[{batch}, 3] x) => (float[{batch}, 3] y) {{
    [one] a = BatchNormalization(x, one_scale, one_bias, one_mean, one_var)
    r = Relu(a)
    [two] y = BatchNormalization(r, two_scale, two_bias, two_mean, two_var)
}}"""
TENSORS = norm_tensors("one", 3) | norm_tensors("two", 3)
X = np.sort(normal(203, 3), axis=0) * 3 + 50


def second_input(tensors):
    x = (X.astype(float) - tensors["one_mean"]) / np.sqrt(tensors["one_var"] + 1e-5)
    return np.maximum(0, x * tensors["one_scale"] + tensors["one_bias"])


def recalibrate(batch="n", batch_size=8, **settings):
    model = make_model(TEXT.format(batch=batch), TENSORS)
    return fit(model, {"x": X}, task="recalibrate", batch_size=batch_size, batchnorm=settings)


@pytest.mark.parametrize(("batch", "batch_size"), [("n", 1), ("n", 8), ("n", 1000), (1, 8)])
def test_every_layer_gets_the_moments_of_the_whole_dataset(batch, batch_size):
    after = recalibrate(batch, batch_size).tensors
    for layer, x in (("one", X.astype(float)), ("two", second_input(after))):
        np.testing.assert_allclose([after[f"{layer}_mean"], after[f"{layer}_var"]], [x.mean(0), x.var(0)], rtol=2e-5)
    assert all(np.array_equal(after[name], TENSORS[name]) for name in TENSORS if name.endswith(("scale", "bias")))


def test_a_single_pass_comes_close_even_on_sorted_data_and_says_so():
    outcome = recalibrate(batch_size=64, recalibration_passes=1)
    np.testing.assert_allclose(outcome.tensors["two_var"], second_input(outcome.tensors).var(0), rtol=0.1)
    assert "of 2 would be exact" in outcome.messages[0]


def test_sample_variance_and_frozen_layers():
    after = recalibrate(variance="sample", layers={"two": "frozen"}).tensors
    np.testing.assert_allclose(after["one_var"], X.var(0, ddof=1, dtype=float), rtol=1e-5)
    np.testing.assert_array_equal(after["two_var"], TENSORS["two_var"])


def test_labels_are_optional_and_give_metrics():
    outcome = fit(mlp(), mlp_data(), task="recalibrate")
    assert changed(mlp(), outcome) == {"bn_mean", "bn_var"}
    assert outcome.baseline["loss"] != outcome.metrics["loss"]
    assert set(outcome.files) == {"model.onnx", "checkpoint", "report.json"}
    wrong = fit(mlp(), mlp_data() | {"y": np.full(24, 7)}, task="recalibrate")
    assert "labels_unused" in wrong.warnings
    assert wrong.files["model.onnx"] == outcome.files["model.onnx"]


def test_recalibrate_after_uses_the_final_weights(engine):
    data = mlp_data()
    outcome = fit(mlp(), data, engine, epochs=2, batch_size=10, batchnorm={"recalibrate_after": True})
    after = outcome.tensors
    h = data["x"] @ after["body_w"] + after["body_b"]
    np.testing.assert_allclose([after["bn_mean"], after["bn_var"]], [h.mean(0), h.var(0)], rtol=1e-4, atol=1e-6)
    np.testing.assert_array_equal(outcome.state.untrained["bn_var"], after["bn_var"])
    assert not np.array_equal(after["body_w"], tensors_of(mlp())["body_w"])


def test_a_model_without_running_statistics():
    with refused("no_running_statistics", "fold", "optimize=False"):
        fit(linear(), {"x": normal(4, 4)}, task="recalibrate")
    with refused("no_running_statistics"):
        fit(linear(), {"x": normal(4, 4), "y": normal(4, 3)}, batchnorm={"recalibrate_after": True})
