"""A model with a baked-in batch must train exactly like its twin with a free one."""

import numpy as np
import pytest

from tests.support import fit, labels, make_model, norm_tensors, normal, predict, refused

ATTENTION = """m (float[{batch}, 4, 6] x) => (float[{batch}, 3] y) {{
    {token}
    joined = Concat<axis = 1>(tokens, x)
    time_first = Transpose<perm = [1, 0, 2]>(joined)
    rows = Reshape(time_first, as_rows)
    mixed = MatMul(rows, w)
    heads = Reshape(mixed, as_heads)
    q = Transpose<perm = [1, 0, 2]>(heads)
    k = Transpose<perm = [1, 2, 0]>(heads)
    scores = MatMul(q, k)
    weights = Softmax(scores)
    seen = MatMul(weights, q)
    flat = Reshape(seen, as_flat)
    y = Gemm(flat, head)
}}"""
WEIGHTS = {"class_token": (1, 1, 6), "w": (6, 6), "head": (30, 3)}


def attention(batch, declared=None):
    if batch is None:
        token = "n = Shape<end = 1>(x) size = Concat<axis = 0>(n, rest) tokens = Expand(class_token, size)"
        shapes = {"as_rows": [-1, 6], "as_heads": [5, -1, 3], "as_flat": [-1, 30], "rest": [1, 6]}
    else:
        token = "tokens = Expand(class_token, size)"
        shapes = {"as_rows": [5 * batch, 6], "as_heads": [5, 2 * batch, 3], "as_flat": [batch, 30]}
        shapes["size"] = [batch, 1, 6]
    return make_model(ATTENTION.format(batch=declared or batch or "n", token=token), WEIGHTS | shapes)


@pytest.mark.parametrize(("baked", "declared"), [(1, None), (2, None), (1, "n")])
def test_a_baked_batch_trains_like_a_free_one(baked, declared):
    data = {"x": normal(7, 4, 6), "y": labels(7, 3)}
    outcome, twin = fit(attention(baked, declared), data), fit(attention(None), data)
    assert outcome.report["config"]["batch_size"] == 7
    assert outcome.warnings == {}
    for name in WEIGHTS:
        np.testing.assert_allclose(outcome.tensors[name], twin.tensors[name], atol=1e-6)
    assert predict(outcome.model, x=data["x"][:baked]).shape == (baked, 3)


SINGLE_ROW = """m (float[1, 4] x) => (float[1, 3] y) {{
    row = Gather(x, zero) h = MatMul(row, w) z = Unsqueeze(h, axes) y = {last}
}}"""


def single_row(last):
    return make_model(SINGLE_ROW.format(last=last), {"w": (4, 3), "zero": 0, "axes": [0]} | norm_tensors("bn", 3))


def test_a_model_that_cannot_be_rebatched_trains_at_its_own_size():
    outcome = fit(single_row("Identity(z)"), {"x": normal(6, 4), "y": labels(6, 3)})
    assert "batches of 1" in outcome.warnings["fixed_batch"]
    assert len(outcome.points) == 6


def test_batchnorm_in_such_a_model_must_be_frozen():
    model = single_row("BatchNormalization(z, bn_scale, bn_bias, bn_mean, bn_var)")
    data = {"x": normal(6, 4), "y": labels(6, 3)}
    with refused("batch_too_small", "frozen"):
        fit(model, data)
    assert len(fit(model, data, batchnorm={"mode": "frozen"}).points) == 6
