"""Inputs that the dataset has once, or not at all: scalars, recurrent states and caches."""

import numpy as np
import pytest

from onnxfit.config.job import parse_config
from onnxfit.runtime.sessions import run_once
from tests.objectives.feeding.models import DATA, HIDDEN, ROWS, X, Y, cross_entropy, ports_of, with_state
from tests.support import LR, changed, fit, make_model, normal, numeric_gradient, refused, tensors_of

FEATURES, LABELS = X[:, 0], Y[:, 0]
STATES = normal(ROWS, 1, HIDDEN)


def loss_from(states):
    results = run_once(with_state(), {"x": X.swapaxes(0, 1), "memory": states.swapaxes(0, 1)})
    return pytest.approx(cross_entropy(results["y"].swapaxes(0, 1)), rel=1e-5)


@pytest.mark.parametrize("rows", ["n", *(pytest.param(rows, marks=pytest.mark.slow) for rows in (1, 2))])
@pytest.mark.parametrize("task", ["train", "evaluate"])
def test_a_state_is_given_by_row_or_else_zero(rows, task):
    model = with_state(rows)
    assert fit(model, DATA | {"memory": STATES}, task=task).metrics["loss"] == loss_from(STATES)
    absent = fit(model, {"x": X, "labels": Y}, task=task)
    assert absent.metrics["loss"] == loss_from(0 * STATES)
    assert "zeros for 'memory'" in absent.warnings["inputs_filled"]


@pytest.mark.slow
def test_a_misnamed_state_is_not_taken_for_an_absent_one():
    data = DATA | {"start": STATES}
    with refused("missing_input", "'memory'", "'start'") as caught:
        fit(with_state(), data)
    assert fit(with_state(), data, **caught.value.remedies[0].config).metrics["loss"] == loss_from(0 * STATES)


def test_a_column_that_is_named_like_a_state_is_read():
    text = "m (float[n, 1] a, float[n, 1] c0) => (float[n, 1] y) { s = Add(a, c0) y = MatMul(s, w) }"
    model = make_model(text, {"w": np.float32([[1]])})
    outcome = fit(model, b"a,c0,y\n1,2,3.5\n2,5,7.5\n", task="evaluate")
    assert outcome.metrics["loss"] == pytest.approx(0.25)


@pytest.mark.slow
def test_a_constant_is_repeated_for_each_row():
    outcome = fit(with_state(), DATA, data={"constants": {"memory": STATES[0].tolist()}})
    assert outcome.metrics["loss"] == loss_from(STATES[[0] * ROWS])


def by_rate():
    text = """m (float[n, 3] x, int64 rate) => (float[n, 4] y) {
        is_high = Equal(rate, high)
        y = If(is_high) <
            then_branch = a () => (float[n, 4] from_high) { from_high = MatMul(x, w_high) },
            else_branch = b () => (float[n, 4] from_low) { from_low = MatMul(x, w_low) }
        >
    }"""
    return make_model(text, {"w_high": (3, 4), "w_low": (3, 4), "high": 16000})


@pytest.mark.parametrize(
    ("arrays", "constants", "branch"),
    [
        ({"rate": np.array(16000)}, {}, "w_high"),
        ({"rate": np.full(ROWS, 8000)}, {}, "w_low"),
        ({}, {"rate": 16000}, "w_high"),
    ],
)
def test_a_scalar_chooses_the_branch_that_trains(arrays, constants, branch):
    model = by_rate()
    outcome = fit(model, {"x": FEATURES, "y": LABELS} | arrays, data={"constants": constants})
    w = tensors_of(model)[branch]
    expected = w - LR * numeric_gradient(lambda w: cross_entropy(FEATURES @ w, LABELS), w)
    np.testing.assert_allclose(outcome.tensors[branch], expected, atol=1e-6)
    assert changed(model, outcome) == {branch}
    assert ports_of(outcome.model) == ports_of(model)
    assert outcome.report["data"]["constants"]["rate"]["value"] == (16000 if branch == "w_high" else 8000)
    assert "data_unused" not in outcome.warnings


def test_a_scalar_may_be_a_column_of_a_table(engine):
    rows = [",".join(map(str, [*row, 8000, label])) for row, label in zip(FEATURES, LABELS, strict=True)]
    outcome = fit(by_rate(), "\n".join(["x_0,x_1,x_2,rate,label", *rows]).encode(), engine)
    logits = FEATURES @ tensors_of(by_rate())["w_low"]
    assert outcome.metrics["loss"] == pytest.approx(cross_entropy(logits, LABELS), rel=1e-5)


def test_an_absent_scalar_is_refused_with_the_values_that_the_model_knows():
    data = {"x": FEATURES, "y": LABELS}
    with refused("missing_input", "'rate'", "data.constants") as caught:
        fit(by_rate(), data)
    (remedy,) = caught.value.remedies
    assert changed(by_rate(), fit(by_rate(), data, **remedy.config)) == {"w_high"}


def test_a_scalar_that_differs_between_rows_is_fed_with_each():
    model = make_model(
        "m (float[n, 3] x, float t) => (float[n, 4] y) { z = MatMul(x, w) y = Div(z, t) }", {"w": (3, 4)}
    )
    t = np.float32([1, 2, 3, 4])
    expected = cross_entropy(FEATURES @ tensors_of(model)["w"] / t[:, None], LABELS)
    assert fit(model, {"x": FEATURES, "t": t, "y": LABELS}).metrics["loss"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("constants", "code"),
    [({"speed": 1}, "invalid_config"), ({"rate": 0.5}, "invalid_value"), ({"rate": [1, 2]}, "invalid_value")],
)
def test_a_constant_must_fit_an_input(constants, code):
    with refused(code, "data.constants"):
        fit(by_rate(), {"x": FEATURES, "y": LABELS}, data={"constants": constants})


@pytest.mark.parametrize("value", ["high", None, [], [[1], [1, 2]], float("nan"), 2**70])
def test_a_constant_is_an_array_of_numbers(value):
    with refused("invalid_config", "constants"):
        parse_config({"data": {"constants": {"rate": value}}})


@pytest.mark.parametrize("rows", ["n", 2])
def test_a_mask_that_all_rows_share_is_given_once(rows):
    text = f"""m (float[{rows}, 3] x, float[3, 3] mask) => (float[{rows}, 4] y) {{
        e = Exp(mask) h = MatMul(x, e) y = MatMul(h, w)
    }}"""
    model = make_model(text, {"w": (3, 4)})
    mask = np.triu(np.full((3, 3), -np.inf, np.float32), 1)
    expected = cross_entropy(FEATURES @ np.exp(mask) @ tensors_of(model)["w"], LABELS)
    assert fit(model, {"x": FEATURES, "mask": mask, "y": LABELS}).metrics["loss"] == pytest.approx(expected, rel=1e-5)


def decoder():
    text = """m (int64[b, s] ids, int64[b, total] attention_mask, int64[b, s] position_ids, float[b, p, 5] past_key)
        => (float[b, s, 4] logits, float[b, total, 5] present_key) {
        tokens = Gather(table, ids) places = Gather(positions, position_ids) q = Add(tokens, places)
        present_key = Concat<axis = 1>(past_key, q) k = Transpose<perm = [0, 2, 1]>(present_key)
        kept = Cast<to = 1>(attention_mask) mask = Unsqueeze(kept, one) raw = MatMul(q, k) scores = Mul(raw, mask)
        shares = Softmax(scores) h = MatMul(shares, present_key) logits = MatMul(h, head)
    }"""
    return make_model(text, {"table": (4, 5), "positions": (4, 5), "head": (5, 4), "one": [1]})


@pytest.mark.parametrize("arrays", [{}, {"past_key": np.zeros((ROWS, 0, 5))}], ids=["absent", "empty"])
@pytest.mark.parametrize("task", ["train", "evaluate"])
def test_a_decoder_starts_with_an_empty_cache(arrays, task):
    ids = Y[::-1]
    first_call = {"ids": ids, "attention_mask": np.ones_like(ids), "position_ids": np.tile(np.arange(4), (ROWS, 1))}
    logits = run_once(decoder(), first_call | {"past_key": np.zeros((ROWS, 0, 5), np.float32)})["logits"]
    outcome = fit(decoder(), {"ids": ids, "labels": Y} | arrays, task=task)
    assert outcome.metrics["loss"] == pytest.approx(cross_entropy(logits), rel=1e-5)


@pytest.mark.parametrize("task", ["train", "evaluate"])
def test_a_merged_decoder_takes_the_branch_of_a_first_call(task):
    text = """m (int64[b, s] ids, float[b, p, 4] past, bool[1] use_cache_branch) => (float[b, s, 4] logits) {
        e = Gather(table, ids)
        logits = If(use_cache_branch) <
            then_branch = later () => (float[b, s, 4] u) { seen = ReduceSum(past) u = Add(e, seen) },
            else_branch = first () => (float[b, s, 4] v) { v = MatMul(e, w) }
        >
    }"""
    model = make_model(text, {"table": (4, 4), "w": (4, 4)})
    table, w = tensors_of(model).values()
    outcome = fit(model, {"ids": Y[::-1], "labels": Y}, task=task)
    assert outcome.metrics["loss"] == pytest.approx(cross_entropy(table[Y[::-1]] @ w), rel=1e-5)


def test_the_positions_of_rows_that_are_padded_in_front_are_not_guessed():
    mask = np.tile([0, 1, 1, 1], (ROWS, 1))
    with refused("missing_input", "'position_ids'"):
        fit(decoder(), {"ids": Y, "attention_mask": mask, "labels": Y})
