"""An If on the data trains each branch on the rows that take it."""

import numpy as np
import pytest

from tests.support import LR, changed, fit, make_model, normal, numeric_gradient, predict, refused, tensors_of

X = normal(8, 3)
TARGET = normal(8, 2, seed=1)
WEIGHTS = {"gate": (3, 1), "front": (3, 2), "second": (2, 2)}
CONSTANTS = {"zero": np.float32(0), "one": np.float32(1), "first": [0], "ten": np.float32(10)}


def branching(taken, otherwise="q = Identity(h)", batch=1, condition="c = Greater(z, zero)", **tensors):
    text = f"""m (float[{batch}, 3] x) => (float[{batch}, 2] y) {{
        z = Gemm(x, gate) h = Gemm(x, front) {condition}
        [choice] y = If<then_branch = t () => (p) {{ {taken} }}, else_branch = e () => (q) {{ {otherwise} }}>(c)
    }}"""
    return make_model(text, WEIGHTS | CONSTANTS | tensors)


def assert_one_step(model, forward, engine="portable"):
    """`forward` is the model in NumPy."""
    weights = {name: value.astype(np.float64) for name, value in tensors_of(model).items()}
    assert 0 < (X @ weights["gate"] > 0).sum() < len(X)
    by_row = np.concatenate([predict(model, x=row[None]) for row in X])
    np.testing.assert_allclose(forward(**weights), by_row, atol=1e-5)
    outcome = fit(model, {"x": X, "y": TARGET}, engine, loss="mse")
    assert outcome.report["config"]["batch_size"] == len(X)
    for name in WEIGHTS:

        def loss(value, name=name):
            return ((forward(**weights | {name: value}) - TARGET) ** 2).mean()

        expected = weights[name] - LR * numeric_gradient(loss, weights[name])
        np.testing.assert_allclose(outcome.tensors[name], expected, atol=1e-5)


@pytest.mark.parametrize("batch", [1, "n"])
def test_each_row_takes_its_own_branch(batch, engine):
    def forward(gate, front, second, **_):
        return np.where(X @ gate > 0, np.tanh(X @ front @ second), X @ front)

    assert_one_step(branching("g = Gemm(h, second) p = Tanh(g)", batch=batch), forward, engine)


@pytest.mark.parametrize("batch", [1, "n"])
def test_rows_do_not_share_a_branch_because_a_probe_saw_only_one(batch):
    """The condition reads the first row of a batch, and holds for one row among many."""
    condition = "lead = Gather(z, first) c = Greater(lead, ten)"
    model = branching("p = Gemm(h, second)", batch=batch, condition=condition)
    x = normal(200, 3)
    x[77] = 100 * tensors_of(model)["gate"][:, 0]
    assert changed(model, fit(model, {"x": x, "y": normal(200, 2)}, loss="mse")) == {"front", "second"}


def test_a_nan_in_the_other_branch_stays_there():
    layers = "a = Gemm(s, second) b = Tanh(a) d = Gemm(b, second) f = Softmax(d) p = Gemm(f, second)"

    def forward(gate, front, second, **_):
        z = X @ gate
        shares = np.exp(np.tanh(X @ front * np.sqrt(np.abs(z)) @ second) @ second)
        return np.where(z > 0, shares / shares.sum(axis=1, keepdims=True) @ second, X @ front)

    assert_one_step(branching(f"r = Sqrt(z) s = Mul(h, r) {layers}"), forward)


def test_an_index_out_of_range_in_the_other_branch_stops_nothing():
    """The index is 0 or 1 on the rows that take the branch, and -10 on the others."""
    condition = "c = Greater(z, zero) big = Greater(z, one) f = Cast<to = 1>(big) far = Neg(ten) at = Where(c, f, far)"
    lookup = "i = Cast<to = 7>(at) j = Squeeze(i, first) p = Gather(second, j)"

    def forward(gate, front, second, **_):
        z = X @ gate
        return np.where(z > 0, second[(z[:, 0] > 1).astype(int)], X @ front)

    assert_one_step(branching(lookup, condition=condition), forward)


def test_branches_nest():
    inner = """then_branch = t2 () => (p2) { p2 = Gemm(h, second) }, else_branch = e2 () => (q2) { q2 = Sin(h) }"""

    def forward(gate, front, second, **_):
        h = X @ front
        return np.where(X @ gate > 0, np.where(h.sum(axis=1, keepdims=True) > 0, h @ second, np.sin(h)), h)

    assert_one_step(branching(f"t = ReduceSum(h) c2 = Greater(t, zero) p = If<{inner}>(c2)"), forward)


LOOP = """b (int64 i, bool go, float[1, 2] v) => (bool more, float[1, 2] half) {
    half = Div(v, ten) top = ReduceMax<keepdims = 0>(half) more = Greater(top, one) }"""
UNSOUND = {
    "shapes": ("p = Concat<axis = 1>(h, h)", "its branches give different shapes"),
    "loop": (f'[inner] p = Loop<body = {LOOP}>("", yes, h)', "'inner' (Loop) cannot be run on the rows"),
}


@pytest.mark.parametrize(("taken", "reason"), UNSOUND.values(), ids=UNSOUND)
def test_where_only_one_branch_may_run_the_refusal_says_why(taken, reason):
    text = f"""m (float[1, 3] x) => (float[1, 2] y) {{
        z = Gemm(x, gate) h = Gemm(x, front) c = Greater(z, zero)
        [choice] b = If<then_branch = t () => (p) {{ {taken} }}, else_branch = e () => (q) {{ q = Neg(h) }}>(c)
        m = ReduceMax(b) wide = Expand(m, size) y = Gemm(wide, second)
    }}"""
    model = make_model(text, WEIGHTS | CONSTANTS | {"yes": True, "size": [1, 2]})
    data = {"x": X, "y": TARGET}
    with refused("no_gradient", "'choice'", "condition depends on the data", reason) as refusal:
        fit(model, data, loss="mse")
    (remedy,) = refusal.value.remedies
    assert changed(model, fit(model, data, loss="mse", **remedy.config)) == {"second"}
