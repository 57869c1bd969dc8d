"""Outputs that are chances without a final Sigmoid or Softmax. The oracle is the upload in ONNX Runtime."""

import csv
import io

import numpy as np
import pytest

from tests.support import LR, fit, labels, make_model, normal, numeric_gradient, predict, refused, tensors_of

X = normal(12, 4)
CONSTANTS = {"one": np.float32(1), "half": np.float32(0.5), "zero": np.float32(0), "second": [1], "axes": [1]}
CHANCES = {
    "a column of a softmax": (3, "p = Softmax(z) y = Gather<axis = 1>(p, second)"),
    "a column of sigmoids": (3, "p = Sigmoid(z) a, y, b = Split<axis = 1>(p)"),
    "a mean of sigmoids": (3, "p = Sigmoid(z) y = ReduceMean<axes = [1]>(p)"),
    "a hard sigmoid": (1, "y = HardSigmoid<alpha = 0.1>(z)"),
    "a clip": (1, "s = Mul(z, tenth) t = Add(s, half) y = Clip(t, zero, one)"),
    "the opposite": (1, "p = Sigmoid(z) y = Sub(one, p)"),
    "half a tanh": (1, "t = Tanh(z) s = Add(t, one) y = Mul(s, half)"),
    "a spelled-out sigmoid": (1, "e = Exp(z) s = Add(e, one) y = Div(e, s)"),
    "a bell curve": (1, "s = Mul(z, z) t = Mul(s, tenth) n = Neg(t) y = Exp(n)"),
    "a mixture": (3, "g = Softmax(z) p = Sigmoid(z) m = Mul(g, p) y = ReduceSum(m, axes)"),
}
SHARES = {
    "a mean of softmaxes": (3, "n = Neg(z) a = Softmax(z) b = Softmax(n) c = Softmax(z) y = Mean(a, b, c)"),
    "a sum of softmaxes": (3, "h = Mul(z, half) a = Softmax(z) b = Softmax(h) y = Add(a, b)"),
    "a spelled-out softmax": (
        3,
        "m = ReduceMax<axes = [1]>(z) s = Sub(z, m) e = Exp(s) t = ReduceSum(e, axes) y = Div(e, t)",
    ),
    "a pair": (1, "p = Sigmoid(z) q = Sub(one, p) y = Concat<axis = 1>(q, p)"),
}


def ending_in(units, nodes, w=None):
    text = f"m (float[n, 4] x) => (float[n, k] y) {{ z = MatMul(x, w) {nodes} }}"
    constants = {name: value for name, value in (CONSTANTS | {"tenth": np.float32(0.1)}).items() if name in nodes}
    return make_model(text, {"w": (4, units) if w is None else np.float32(w)} | constants)


def binary(p, y):
    return -np.log(np.where(y, p.ravel(), 1 - p.ravel())).mean()


def categorical(p, y):
    return -np.log(p[np.arange(len(y)), y] / p.sum(axis=1)).mean()


def assert_descends(units, nodes, y, formula):
    """The step along the gradient must lower the upload's own loss as fast as the gradient's length says."""
    model = ending_in(units, nodes)
    outcome = fit(model, {"x": X, "y": y})
    assert outcome.metrics["loss"] == pytest.approx(formula(predict(model, x=X), y), rel=1e-5)
    w = tensors_of(model)["w"]
    gradient = (w - outcome.tensors["w"]) / LR

    def along(step):
        return formula(predict(ending_in(units, nodes, w + step[0] * gradient), x=X).astype(float), y)

    assert numeric_gradient(along, np.zeros(1), 3e-3)[0] == pytest.approx((gradient**2).sum(), rel=2e-2)
    return outcome


@pytest.mark.parametrize(("units", "nodes"), CHANCES.values(), ids=CHANCES)
def test_a_chance_is_not_taken_for_a_logit(units, nodes):
    assert_descends(units, nodes, labels(12, 2), binary)


@pytest.mark.slow
@pytest.mark.parametrize(("units", "nodes"), CHANCES.values(), ids=CHANCES)
def test_every_kind_of_job_takes_a_chance_for_one(units, nodes):
    y = labels(12, 2)
    outcome = fit(ending_in(units, nodes), {"x": X, "y": y})
    chances = predict(outcome.model, x=X).ravel()
    expected = {"accuracy": ((chances > 0.5) == y).mean(), "loss": pytest.approx(binary(chances, y), rel=1e-4)}
    assert outcome.report["metrics"]["after"].items() >= expected.items()
    assert fit(outcome.model, {"x": X, "y": y}, task="evaluate").metrics.items() >= expected.items()
    table = fit(outcome.model, {"x": X}, task="predict").files["predictions.csv"].decode()
    assert [int(row["prediction"]) for row in csv.DictReader(io.StringIO(table))] == (chances > 0.5).tolist()


@pytest.mark.parametrize(("units", "nodes"), SHARES.values(), ids=SHARES)
def test_shares_are_not_taken_for_logits(units, nodes):
    y = labels(12, max(2, units))
    outcome = assert_descends(units, nodes, y, categorical)
    evaluated = fit(outcome.model, {"x": X, "y": y}, task="evaluate").metrics
    assert evaluated["loss"] == pytest.approx(outcome.report["metrics"]["after"]["loss"], rel=1e-4)


def test_binary_cross_entropy_on_a_whole_softmax_takes_its_chances():
    model, y = ending_in(3, "y = Softmax(z)"), np.eye(3)[labels(12, 3)]
    outcome = fit(model, {"x": X, "y": y}, loss="binary_cross_entropy")
    assert outcome.metrics["loss"] == pytest.approx(binary(predict(model, x=X), y.ravel()), rel=1e-5)


def test_the_logarithm_of_a_chance_is_no_logit():
    model, y = ending_in(2, "p = LogSoftmax(z) y = Gather<axis = 1>(p, second)"), labels(12, 2)
    chances = np.exp(predict(model, x=X)).ravel()
    outcome = fit(model, {"x": X, "y": y})
    assert outcome.metrics["loss"] == pytest.approx(binary(chances, y), rel=1e-5)
    assert outcome.baseline["accuracy"] == ((chances > 0.5) == y).mean()


def test_classes_on_a_sigmoid_have_one_loss_in_training_and_in_evaluation():
    model, data = ending_in(3, "y = Sigmoid(z)"), {"x": X, "y": labels(12, 3)}
    expected = categorical(np.exp(X @ tensors_of(model)["w"]), data["y"])
    assert fit(model, data).metrics["loss"] == pytest.approx(expected, rel=1e-5)
    assert fit(model, data, task="evaluate").metrics["loss"] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("nodes", "w"),
    [
        (CHANCES["a column of a softmax"][1], [[0, 50, 0]] + [[0, 0, 0]] * 3),
        (CHANCES["the opposite"][1], [[-50], [0], [0], [0]]),
        (SHARES["a pair"][1], [[50], [0], [0], [0]]),
    ],
    ids=["a column", "the opposite", "a pair"],
)
def test_a_row_that_is_sure_and_wrong_keeps_its_gradient(nodes, w):
    outcome = fit(ending_in(len(w[0]), nodes, w), {"x": np.eye(4)[:1], "y": np.array([0])})
    assert outcome.metrics["loss"] == pytest.approx(50 - np.log(max(1, len(w[0]) - 1)), rel=1e-5)
    assert np.abs(outcome.tensors["w"]).max() == pytest.approx(50 - LR)


def test_a_spelled_out_sigmoid_may_overflow():
    model = ending_in(1, "n = Neg(z) e = Exp(n) s = Add(e, one) y = Reciprocal(s)", [[-200], [1], [0], [0]])
    assert np.isfinite(fit(model, {"x": np.eye(4), "y": np.zeros(4)}).tensors["w"]).all()


def test_a_logit_that_starts_between_0_and_1_stays_a_logit():
    model = ending_in(1, "t = Add(z, half) y = Mul(t, half)", np.zeros((4, 1)))
    outcome = fit(model, {"x": X, "y": np.ones(12)})
    assert outcome.metrics["loss"] == pytest.approx(np.logaddexp(0, -0.25))


def test_a_logit_that_is_never_negative_is_doubted():
    outcome = fit(ending_in(1, "y = Softplus(z)"), {"x": X, "y": labels(12, 2)}, loss="binary_cross_entropy")
    assert "never negative" in outcome.warnings["not_a_logit"]


def test_labels_beyond_a_chance_are_not_taken_for_amounts():
    with refused("invalid_value", "between 0 and 1"):
        fit(ending_in(*CHANCES["a mean of sigmoids"]), {"x": X, "y": labels(12, 2) + 1})
