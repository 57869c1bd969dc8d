import numpy as np
import pytest

from onnxfit.compiler.builder import Builder
from onnxfit.compiler.noise import STATE_NAME, Noise, initial_state
from onnxfit.compiler.tensor import FLOAT
from onnxfit.runtime.sessions import run_once
from tests.support import LR, fit, make_model


def draws(seed, steps, kind="uniform", shape=(200, 250)):
    """Two nodes' draws at each step."""
    g = Builder()
    state = g.input(STATE_NAME, FLOAT, [2])
    noise = Noise(state)
    draw = getattr(noise, kind)
    graph = g.model([state], {"a": draw(shape), "b": draw(shape), "next": noise.next_state})
    results = [{"next": initial_state(seed)}]
    for _ in range(steps):
        results.append(run_once(graph, {STATE_NAME: results[-1]["next"]}))
    return np.array([[result["a"], result["b"]] for result in results[1:]])


def test_draws_are_uniform():
    values = draws(0, 2).ravel()
    assert values.min() > 0 and values.max() < 1
    counts = np.histogram(values, 100, (0, 1))[0]
    expected = values.size / 100
    assert ((counts - expected) ** 2 / expected).sum() < 150  # χ² with 99 degrees of freedom, at 0.1%


def test_draws_are_uncorrelated_across_steps_nodes_seeds_and_neighbours():
    (first, other_node), (next_step, _) = draws(0, 2)
    others = [other_node, next_step, draws(1, 1)[0, 0], np.roll(first, 1, 0), np.roll(first, 1, 1)]
    for other in others:
        assert abs(np.corrcoef(first.ravel(), other.ravel())[0, 1]) < 4 / np.sqrt(first.size)


def test_one_element_is_uniform_over_the_steps():
    values = draws(3, 400, shape=(1,))[:, 0, 0]
    assert np.abs(np.sort(values) - np.linspace(0, 1, 400)).max() < 0.1
    assert abs(np.corrcoef(values[1:], values[:-1])[0, 1]) < 0.2


def test_normal_draws_have_unit_moments():
    values = draws(0, 1, "normal")
    assert [values.mean(), values.var(), (values**4).mean()] == pytest.approx([0, 1, 3], abs=0.06)


def test_dropout_gradient_is_the_mask_of_the_forward_pass(engine):
    text = "m (float[n, 4000] x) => (float[n, 4000] y) { h = Mul(x, weight) y = Dropout(h, ratio) }"
    model = make_model(text, {"weight": np.ones(4000, np.float32), "ratio": np.float32(0.2)})
    outcome = fit(model, {"x": np.ones((1, 4000), np.float32)}, engine, loss="output")
    mask = (1 - outcome.tensors["weight"]) / LR * 4000
    np.testing.assert_allclose(mask[mask != 0], 1 / 0.8, rtol=1e-2)
    assert (mask == 0).mean() == pytest.approx(0.2, abs=0.02)
    assert outcome.metrics["loss"] == pytest.approx((mask != 0).mean() / 0.8, rel=1e-5)
