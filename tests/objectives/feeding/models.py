"""Sequence models with their rows in several places. Each has a twin with its rows first, and the same weights."""

import numpy as np

from onnxfit.runtime.sessions import run_once
from tests.support import make_model, normal, tensors_of

STEPS = CLASSES = ROWS = 4
"""All equal, so that no size tells the axes apart."""
HIDDEN = 5
X = normal(ROWS, STEPS, 3)
Y = np.random.default_rng(0).integers(CLASSES, size=(ROWS, STEPS))
DATA = {"x": X, "y": Y}

GRU = {"w": (1, 3 * HIDDEN, 3), "r": (1, 3 * HIDDEN, HIDDEN), "head": (HIDDEN, CLASSES), "one": [1]}
ATTENTION = {"w": (3, HIDDEN), "head": (HIDDEN, CLASSES)}
SWAP = "Transpose<perm = [1, 0, 2]>"


def gru(inputs, outputs, before="t = Identity(x)", after="y = Identity(z)", start="", **tensors):
    """`before` makes `t`, which is [T, N, 3]. `after` gets the logits `z`, which are [T, N, CLASSES]."""
    text = f"""m ({inputs}) => ({outputs}) {{
        {before}
        all, last = GRU<hidden_size = {HIDDEN}>(t, w, r {start})
        h = Squeeze(all, one)
        z = MatMul(h, head)
        {after}
    }}"""
    return make_model(text, GRU | tensors)


def gru_twin():
    return gru("float[batch, T, 3] x", "float[batch, T, 4] y", f"t = {SWAP}(x)", f"y = {SWAP}(z)")


def with_state(rows="n"):
    inputs = f"float[T, {rows}, 3] x, float[1, {rows}, {HIDDEN}] memory"
    return gru(inputs, f"float[T, {rows}, 4] y, float[1, {rows}, {HIDDEN}] last", start=', "", "", memory')


def attention(dims, swap=SWAP):
    """No operator of it says where the batch is."""
    text = f"""m (float[{dims}, 3] x) => (float[{dims}, 4] y) {{
        e = MatMul(x, w) q = {swap}(e) k = Transpose<perm = [0, 2, 1]>(q)
        scores = MatMul(q, k) shares = Softmax(scores) seen = MatMul(shares, q)
        h = {swap}(seen) y = MatMul(h, head)
    }}"""
    return make_model(text, ATTENTION)


def cross_entropy(logits, labels=Y):
    """The classes lie last."""
    surprise = np.log(np.exp(logits).sum(-1)) - np.take_along_axis(logits, labels[..., None], -1)[..., 0]
    return surprise.mean()


def logits_of(twin, x=X):
    return run_once(twin, {"x": x})["y"]


def assert_same_weights(outcome, twin_outcome):
    trained, expected = outcome.tensors, twin_outcome.tensors
    names = [name for name in ("w", "r", "head") if name in expected]
    assert names
    for name in names:
        np.testing.assert_allclose(trained[name], expected[name], atol=2e-6, err_msg=name)


def ports_of(model):
    stored = tensors_of(model)
    return [value for value in (*model.graph.input, *model.graph.output) if value.name not in stored]
