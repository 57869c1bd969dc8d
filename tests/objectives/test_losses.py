"""Each loss against PyTorch's documented formula, stated in NumPy, and its gradient against finite differences."""

import numpy as np
import pytest

from tests.support import LR, fit, labels, linear, make_model, normal, numeric_gradient, refused, tensors_of

X, Y, VALUES = normal(10, 4), labels(10, 3), normal(10, 3, scale=2)
WEIGHTS = np.array([0.5, 2, 1])
SOME_IGNORED = np.where(np.arange(10) % 4, Y, 255)
BITS = (VALUES > 0).astype(float)


def log_softmax(z):
    return z - np.log(np.exp(z).sum(axis=1, keepdims=True))


SHARES = np.exp(log_softmax(VALUES))


def cross_entropy(z, y, weights=np.ones(3), smoothing=0.0):  # noqa: B008
    z, y = z[y != 255], y[y != 255]
    shares = np.eye(3)[y] * (1 - smoothing) + smoothing / 3
    return -(weights * shares * log_softmax(z)).sum() / weights[y].sum()


def binary(z, y, negative=1, positive=1):
    p = 1 / (1 + np.exp(-z))
    return -(positive * y * np.log(p) + negative * (1 - y) * np.log(1 - p)).mean()


def huber(error, delta):
    return np.where(abs(error) < delta, error**2 / 2, delta * (abs(error) - delta / 2)).mean()


LOSSES = {
    "indices": ("cross_entropy", Y, lambda z: cross_entropy(z, Y)),
    "every option": (
        {"class_weights": WEIGHTS.tolist(), "label_smoothing": 0.2, "ignore_index": 255},
        SOME_IGNORED,
        lambda z: cross_entropy(z, SOME_IGNORED, WEIGHTS, 0.2),
    ),
    "balanced": ({"class_weights": "balanced"}, Y, lambda z: cross_entropy(z, Y, 1 / np.bincount(Y))),
    "probabilities": (
        {"class_weights": WEIGHTS.tolist(), "label_smoothing": 0.1},
        SHARES,
        lambda z: -(WEIGHTS * (SHARES * 0.9 + 0.1 / 3) * log_softmax(z)).sum(axis=1).mean(),
    ),
    "binary": ("binary_cross_entropy", BITS, lambda z: binary(z, BITS)),
    "binary options": (
        {"name": "binary_cross_entropy", "class_weights": [1, 3], "label_smoothing": 0.2},
        BITS,
        lambda z: binary(z, BITS * 0.8 + 0.1, 1, 3),
    ),
    "mse": ("mse", VALUES, lambda z: ((z - VALUES) ** 2).mean()),
    "l1": ("l1", VALUES, lambda z: abs(z - VALUES).mean()),
    "huber": ({"name": "huber", "delta": 1.5}, VALUES, lambda z: huber(z - VALUES, 1.5)),
    "weighted": ({"y": {"name": "mse", "weight": 0.25}}, VALUES, lambda z: ((z - VALUES) ** 2).mean() / 4),
    "output": ("output", VALUES, lambda z: z.mean()),
}


def assert_follows(model, setting, target, formula):
    w, b = tensors_of(model).values()
    outcome = fit(model, {"x": X, "y": target}, loss=setting)
    assert outcome.metrics["loss"] == pytest.approx(formula(X @ w.astype(float) + b), rel=1e-5)
    gradient = numeric_gradient(lambda value: formula(X @ value + b), w)
    np.testing.assert_allclose((w - outcome.tensors["w"]) / LR, gradient, atol=1e-5)


@pytest.mark.parametrize(("setting", "target", "formula"), LOSSES.values(), ids=LOSSES)
def test_value_and_gradient(setting, target, formula):
    assert_follows(linear(), setting, target, formula)


@pytest.mark.parametrize(("setting", "target", "formula"), LOSSES.values(), ids=LOSSES)
def test_validation_counts_every_row_once(setting, target, formula):
    (w, b), data = tensors_of(linear()).values(), {"x": X, "y": target}
    baseline = fit(linear(), data, validation=data, loss=setting, batch_size=4).baseline
    assert baseline["val_loss"] == pytest.approx(formula(X @ w.astype(float) + b), rel=1e-5)


@pytest.mark.parametrize(("ending", "loss"), [("Softmax", "indices"), ("LogSoftmax", "indices"), ("Sigmoid", "binary")])
def test_a_final_squashing_is_looked_through(ending, loss):
    assert_follows(linear(then=ending), "auto", *LOSSES[loss][1:])


@pytest.mark.parametrize(
    ("nodes", "loss"),
    [
        ("e = Exp(z) s = ReduceSum(e, axes) y = Div(e, s)", "indices"),
        ("l = LogSoftmax(z) y = Exp(l)", "indices"),
        ("p = Softmax(z) y = Clip(p, low)", "indices"),
        ("p = Sigmoid(z) y = Clip(p, low)", "binary"),
    ],
)
def test_probabilities_are_not_squashed_twice(nodes, loss):
    text = f"""m (float[n, 4] x) => (float[n, 3] y) {{
        axes = Constant<value_ints = [1]>() low = Constant<value_float = 1e-7>() z = Gemm(x, w, b) {nodes} }}"""
    assert_follows(make_model(text, {"w": (4, 3), "b": (3,)}), "auto", *LOSSES[loss][1:])


def test_saturated_probabilities_still_give_the_exact_loss():
    model = make_model(
        "m (float[n, 1] x) => (float[n, 2] y) { z = Gemm(x, w) y = Softmax(z) }", {"w": np.float32([[0, 500]])}
    )
    assert fit(model, {"x": np.float32([[1]]), "y": np.array([0])}).metrics["loss"] == 500


@pytest.mark.parametrize(
    ("outputs", "ending", "target", "expected"),
    [
        (3, "Identity", Y, "cross_entropy"),
        (3, "Identity", SHARES, "cross_entropy"),
        (3, "Identity", VALUES, "mse"),
        (3, "Identity", BITS, "binary_cross_entropy"),
        (3, "Identity", np.eye(3)[Y], "cross_entropy"),
        (3, "Identity", np.eye(4)[labels(10, 4), :3], "binary_cross_entropy"),
        (3, "Relu", BITS, "mse"),
        (3, "Sigmoid", BITS, "binary_cross_entropy"),
        (3, "Sigmoid", SHARES / 2, "mse"),
        (1, "Identity", Y % 2, "binary_cross_entropy"),
        (1, "Tanh", Y % 2, "mse"),
        (1, "Identity", Y, "mse"),
    ],
)
def test_auto_shows_its_choice(outputs, ending, target, expected):
    assert fit(linear(4, outputs, ending), {"x": X, "y": target}).report["config"]["loss"] == expected


def test_auto_says_when_targets_look_like_several_labels():
    assert "set `loss` to `mse`" in fit(linear(), {"x": X, "y": BITS}).warnings["loss_guessed"]


@pytest.mark.parametrize("tokens", [3, 5])
@pytest.mark.parametrize("ending", ["Identity", "Softmax"])
def test_a_dense_layers_classes_lie_on_its_last_axis(tokens, ending):
    text = f"m (float[n, t, 4] x) => (float[n, t, 3] y) {{ z = MatMul(x, w) y = {ending}(z) }}"
    model, x, y = make_model(text, {"w": (4, 3)}), normal(2, tokens, 4), labels(2 * tokens, 2).reshape(2, tokens)
    expected = cross_entropy((x @ tensors_of(model)["w"]).reshape(-1, 3), y.ravel())
    assert fit(model, {"x": x, "y": y}).metrics["loss"] == pytest.approx(expected, rel=1e-5)


def two_heads():
    text = "m (float[n, 4] x) => (float[n, 3] policy, float[n, 1] value) { policy = Gemm(x, p) value = Gemm(x, v) }"
    return make_model(text, {"p": (4, 3), "v": (4, 1)})


def test_the_losses_of_several_outputs_are_summed(engine):
    p, v = tensors_of(two_heads()).values()
    outcome = fit(two_heads(), {"x": X, "policy": Y, "value": VALUES[:, 0]}, engine)
    expected = cross_entropy(X @ p, Y) + (((X @ v)[:, 0] - VALUES[:, 0]) ** 2).mean()
    assert outcome.metrics["loss"] == pytest.approx(expected, rel=1e-5)
    assert {name: term["name"] for name, term in outcome.report["config"]["loss"].items()} == {
        "policy": "cross_entropy",
        "value": "mse",
    }


def test_an_output_without_targets_is_left_alone_with_a_warning(engine):
    outcome = fit(two_heads(), {"x": X, "policy": Y}, engine)
    assert outcome.report["trained"] == ["p"]
    assert "'value'" in outcome.warnings["outputs_without_loss"]


@pytest.mark.parametrize(
    ("model", "target", "setting", "code", "word"),
    [
        (two_heads(), Y, "auto", "ambiguous_target", "'policy', 'value'"),
        (linear(), Y, {"logits": "mse"}, "unknown_output", "'y'"),
        (linear(), Y, "mse", "shape_mismatch", "`mse`"),
        (linear(), VALUES, "cross_entropy", "invalid_value", "sum to 1"),
        (linear(), VALUES, "binary_cross_entropy", "invalid_value", "0 to 1"),
        (linear(4, 1, "Sigmoid"), Y % 2 * 255, "auto", "invalid_value", "between 0 and 1"),
        (linear(4, 1), Y % 2, "cross_entropy", "invalid_loss", "binary_cross_entropy"),
        (linear(), Y, {"class_weights": [1, 2]}, "invalid_loss", "3 classes"),
        (linear(), VALUES, {"label_smoothing": 0.1}, "invalid_loss", "smoothing"),
    ],
)
def test_a_loss_that_does_not_fit(model, target, setting, code, word):
    with refused(code, word):
        fit(model, {"x": X, "y": target}, loss=setting)
