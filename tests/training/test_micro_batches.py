"""The oracle is the same job in one pass a step."""

import numpy as np
import pytest

from tests.support import fit, labels, linear, make_model, mlp, mlp_data, normal, tensors_of

X = normal(20, 4)
SOME_IGNORED = np.where(np.arange(20) % 7 < 3, -100, labels(20, 3))
TWO_HEADS = make_model(
    "m (float[n, 4] x) => (float[n, 3] a, float[n, 2] b) { t = Gemm(x, w) h = Tanh(t) a = Gemm(h, u) b = Gemm(h, v) }",
    {"w": (4, 5), "u": (5, 3), "v": (5, 2)},
)
BATCH_1 = make_model(
    "m (float[1, 4] x) => (float[1, 3] y) { r = Reshape(x, shape) y = Gemm(r, w) }", {"w": (4, 3), "shape": [1, 4]}
)
JOBS = {
    "class weights and ignored labels": (
        linear(),
        {"x": X, "y": SOME_IGNORED},
        {"loss": {"class_weights": [1, 5, 0.2], "label_smoothing": 0.1}},
    ),
    "probabilities": (linear(), {"x": X, "y": np.eye(3)[labels(20, 3)] * 0.7 + 0.1}, {}),
    "several labels": (
        linear(),
        {"x": X, "y": np.where(X[:, :3] > 1, -100, X[:, 1:] > 0)},
        {"loss": "binary_cross_entropy"},
    ),
    "two terms with weights of their own": (
        TWO_HEADS,
        {"x": X, "a": SOME_IGNORED, "b": normal(20, 2)},
        {"loss": {"a": {"class_weights": "balanced"}, "b": {"name": "huber", "weight": 0.3}}},
    ),
    "the output as the loss": (linear(), {"x": X}, {"loss": "output"}),
    "a baked batch size": (BATCH_1, {"x": X, "y": labels(20, 3)}, {}),
    "frozen statistics": (mlp(), mlp_data(20), {"batchnorm": {"mode": "frozen"}, "dropout": False}),
}
STEPS = {"epochs": 2, "batch_size": 10, "clip_grad_norm": 0.4, "optimizer": {"name": "sgd", "lr": 0.3, "momentum": 0.5}}


@pytest.mark.parametrize("rows", [1, 4], ids=["even", "uneven"])
@pytest.mark.parametrize(("model", "data", "config"), JOBS.values(), ids=JOBS)
def test_passes_add_up_to_the_whole_batch(model, data, config, rows, engine):
    whole = fit(model, data, **STEPS | config)
    split = fit(model, data, engine, micro_batch_size=rows, **STEPS | config)
    assert [point["loss"] for point in split.points] == pytest.approx([p["loss"] for p in whole.points], rel=1e-5)
    for name, expected in whole.tensors.items():
        np.testing.assert_allclose(split.tensors[name], expected, atol=1e-6, err_msg=name)
    assert "batchnorm_per_pass" not in split.warnings


def test_batchnorm_sees_each_pass_by_itself_and_the_job_says_so(engine):
    data, before = mlp_data(12), tensors_of(mlp())
    outcome = fit(mlp(), data, engine, micro_batch_size=4)
    mean = before["bn_mean"]
    for rows in np.split(data["x"] @ before["body_w"] + before["body_b"], 3):
        mean = 0.9 * mean + 0.1 * rows.mean(axis=0)
    np.testing.assert_allclose(outcome.tensors["bn_mean"], mean, atol=1e-6)
    assert "each pass of 4 rows" in outcome.warnings["batchnorm_per_pass"]


def test_a_batch_of_ignored_labels_changes_nothing(engine):
    data = {"x": X, "y": np.where(np.arange(20) < 10, -100, 1)}
    outcome = fit(linear(), data, engine, batch_size=10, micro_batch_size=5)
    expected = fit(linear(), {"x": X[10:], "y": data["y"][10:]})
    assert outcome.points[0]["loss"] == 0
    np.testing.assert_allclose(outcome.tensors["w"], expected.tensors["w"], atol=1e-6)


def test_a_pass_is_never_larger_than_the_batch():
    config = fit(linear(), {"x": X, "y": labels(20, 3)}, micro_batch_size=64).report["config"]
    assert (config["batch_size"], config["micro_batch_size"]) == (20, 20)
