"""A sum in which h cancels around a step function trains as it did before the exporter dropped its detach."""

import numpy as np
import pytest

from tests.support import LR, fit, make_model, normal, tensors_of

X = normal(6, 4)
Y = normal(6, 2, seed=1)
CONSTANTS = {"zero": np.float32(0), "four": np.float32(4), "three": 3, "off_on": np.float32([0, 1])}
STEPS = {
    "round": ("q = Round(h)", np.round),
    "floor": ("q = Floor(h)", np.floor),
    "ceil": ("q = Ceil(h)", np.ceil),
    "sign": ("q = Sign(h)", np.sign),
    "threshold": ("on = Greater(h, zero) q = Cast<to = 1>(on)", lambda h: h > 0),
    "truncation": ("whole = Cast<to = 6>(h) q = Cast<to = 1>(whole)", np.trunc),
    "one-hot": (
        "top = ArgMax<axis = 1, keepdims = 0>(h) q = OneHot(top, three, off_on)",
        lambda h: np.eye(3)[h.argmax(1)],
    ),
    "scaled and clipped": (
        "fine = Mul(h, four) r = Round(fine) c = Clip(r, zero, four) q = Div(c, four)",
        lambda h: np.clip(np.round(4 * h), 0, 4) / 4,
    ),
    "with a scale from h": (
        "size = Abs(h) scale = ReduceMax<axes = [1]>(size) s = Sign(h) q = Mul(s, scale)",
        lambda h: np.sign(h) * np.abs(h).max(1, keepdims=True),
    ),
}
SUMS = {
    "h + (q - h)": "d = Sub(q, h) s0 = Add(h, d)",
    "(q - h) + h": "d = Sub(q, h) s0 = Add(d, h)",
    "h - (h - q)": "d = Sub(h, q) s0 = Sub(h, d)",
    "(h - h) + q": "d = Sub(h, h) s0 = Add(d, q)",
    "(q + h) - h": "d = Add(q, h) s0 = Sub(d, h)",
    "h + (-h + q)": "m = Neg(h) d = Add(m, q) s0 = Add(h, d)",
    "with casts": "d = Sub(q, h) half = Cast<to = 11>(d) back = Cast<to = 1>(half) s0 = Add(h, back)",
}


def model_with(nodes, batch="n"):
    text = f"""m (float[{batch}, 4] x) => (float[{batch}, 2] y) {{
        rows = Reshape(x, shape) h = MatMul(rows, w) {nodes} y = MatMul(s0, v) }}"""
    return make_model(text, {"w": (4, 3), "v": (3, 2), "shape": [-1 if batch == "n" else batch, 4]} | CONSTANTS)


def check(model, value, slope=lambda h: 1, engine="portable"):
    """One step of SGD moves `w` as if the sum had this value and this slope."""
    before = tensors_of(model)
    h = X @ before["w"]
    dy = 2 * (value(h) @ before["v"] - Y) / Y.size
    expected = before["w"] - LR * X.T @ (dy @ before["v"].T * slope(h))
    after = fit(model, {"x": X, "y": Y}, engine, loss="mse").tensors
    np.testing.assert_allclose(after["w"], expected, atol=1e-6)


@pytest.mark.parametrize("step", STEPS)
def test_the_gradient_passes_each_kind_of_step(step):
    nodes, value = STEPS[step]
    check(model_with(f"{nodes} {SUMS['h + (q - h)']}"), value)


@pytest.mark.parametrize("spelling", SUMS)
def test_each_spelling_of_the_sum(spelling):
    check(model_with(f"q = Round(h) {SUMS[spelling]}"), np.round)


@pytest.mark.slow
def test_with_a_baked_batch_size(engine):
    check(model_with(f"q = Round(h) {SUMS['h + (q - h)']}", batch=1), np.round, engine=engine)


def test_a_surrogate_that_is_spelled_out_twice():
    model = model_with("q = Sign(h) a = Tanh(h) b = Tanh(h) d = Sub(q, a) s0 = Add(d, b)")
    check(model, np.sign, lambda h: 1 - np.tanh(h) ** 2)


def test_the_difference_keeps_its_gradient_in_its_other_uses():
    model = model_with("q = Round(h) d = Sub(q, h) s = Add(h, d) miss = Mul(d, d) s0 = Add(s, miss)")
    check(model, lambda h: np.round(h) + (np.round(h) - h) ** 2, lambda h: 1 - 2 * (np.round(h) - h))


def test_a_sum_without_a_step_or_without_cancelling_keeps_its_true_gradient():
    check(model_with(f"q = Tanh(h) {SUMS['h + (q - h)']}"), np.tanh, lambda h: 1 - np.tanh(h) ** 2)
    model = model_with("q = Round(h) t = Tanh(h) d = Sub(q, t) s0 = Add(h, d)")
    check(model, lambda h: h + np.round(h) - np.tanh(h), lambda h: np.tanh(h) ** 2)


def test_a_weight_that_is_binarised_in_the_graph_trains():
    text = """m (float[n, 4] x) => (float[n, 2] y) {
        q = Sign(w) d = Sub(q, w) binary = Add(w, d) y = MatMul(x, binary) }"""
    model = make_model(text, {"w": (4, 2)})
    w = tensors_of(model)["w"]
    expected = w - LR * X.T @ (2 * (X @ np.sign(w) - Y) / Y.size)
    np.testing.assert_allclose(fit(model, {"x": X, "y": Y}, loss="mse").tensors["w"], expected, atol=1e-6)
