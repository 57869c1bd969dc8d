"""A model with a baked-in batch must train exactly like its twin with a free one."""

import numpy as np
import pytest

from onnxfit.compiler.builder import Builder
from onnxfit.compiler.tensor import FLOAT
from onnxfit.compiler.versions import ModelNode
from onnxfit.compiler.vmap import Vmap, defer
from onnxfit.core.errors import Refusal
from onnxfit.runtime.sessions import run_once
from tests.compiler.gradients.cases import CASES
from tests.compiler.gradients.finite_differences import trace
from tests.support import fit, labels, make_model, norm_tensors, normal, predict, refused, tensors_of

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
    outcome = fit(attention(baked, declared), data)
    twin = fit(attention(None), data)
    assert outcome.report["config"]["batch_size"] == 7
    assert outcome.warnings == {}
    for name in WEIGHTS:
        np.testing.assert_allclose(outcome.tensors[name], twin.tensors[name], atol=1e-6)
    assert predict(outcome.model, x=data["x"][:baked]).shape == (baked, 3)


@pytest.mark.parametrize("baked", [1, 3])
def test_batchnorm_and_dropout_see_every_row_of_a_rebatched_model(baked, engine):
    def network(batch, shape):
        text = f"""m (float[{batch}, 2, 2] x) => (float[{batch}, 3] y) {{
            f = Reshape(x, shape) h = Gemm(f, w) n = BatchNormalization(h, bn_scale, bn_bias, bn_mean, bn_var)
            y = Dropout(n)
        }}"""
        return make_model(text, {"w": (4, 3), "shape": shape} | norm_tensors("bn", 3))

    data = {"x": normal(8, 2, 2), "y": labels(8, 3)}
    outcome, twin = (fit(m, data, engine, dropout=False) for m in (network(baked, [baked, 4]), network("n", [-1, 4])))
    for name in ("w", *norm_tensors("bn", 3)):
        np.testing.assert_allclose(outcome.tensors[name], twin.tensors[name], atol=1e-6)
    if baked == 1:
        assert fit(network(1, [1, 4]), data).metrics == pytest.approx(fit(network("n", [-1, 4]), data).metrics)


def test_a_model_that_drops_its_batch_axis_is_rebatched():
    text = "m (float[1, 4] x) => (float[3] y) { row = Gather(x, zero) y = MatMul(row, w) }"
    data = {"x": normal(6, 4), "y": labels(6, 3)}
    twin = make_model("m (float[n, 4] x) => (float[n, 3] y) { y = MatMul(x, w) }", {"w": (4, 3)})
    outcome = fit(make_model(text, {"w": (4, 3), "zero": 0}), data)
    np.testing.assert_allclose(outcome.tensors["w"], fit(twin, data).tensors["w"], atol=1e-6)


def single_row(last):
    text = f"""m (float[1, 4] x) => (float[1, 3] y) {{
        row = Reshape(x, shape) odd = com.microsoft.SampleOp(row) z = MatMul(odd, w) y = {last}
    }}"""
    return make_model(text, {"w": (4, 3), "shape": [1, 4]} | norm_tensors("bn", 3), imports=', "com.microsoft": 1')


def test_a_draw_with_a_baked_shape_is_made_for_each_row():
    text = """m (float[1, 64] x) => (float[1, 1] y) {
        z = Gemm(x, w) draw = RandomUniform<shape = [1, 1]>() kept = Less(draw, half) mask = Cast<to = 1>(kept)
        y = Mul(z, mask) }"""
    model = make_model(text, {"w": (64, 1), "half": np.float32(0.5)})
    after = fit(model, {"x": np.eye(64), "y": np.full(64, 9.5)}).tensors["w"]
    assert 16 < (after != tensors_of(model)["w"]).sum() < 48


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


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES, ids=str)
def test_every_operator_can_be_replayed_on_groups_of_rows(case):
    """With its first variable as the batch, then its last, then all of them."""
    old, inputs, outputs = trace(case)
    for batched in dict.fromkeys([tuple(inputs)[:1], tuple(inputs)[-1:], tuple(inputs)]):
        g = Builder()
        vmap = Vmap(g, 2, 1, {}, None)
        new = {}
        groups = [
            {k: np.float32(v * (1 + i / 64) if k in batched else v) for k, v in case.variables.items()}
            for i in range(2)
        ]
        feeds = {k: np.stack([group[k] for group in groups]) if k in batched else groups[0][k] for k in inputs}
        for name, tensor in inputs.items():
            new[name] = g.input(name, FLOAT, feeds[name].shape)
            vmap.bind({tensor: new[name]}, grouped=name in batched)
        vmap.replay(old.tape, outputs)
        graph = g.model(list(new.values()), {f"y{i}": vmap.result(y) for i, y in enumerate(outputs)})
        together = run_once(graph, {name: np.asarray(value) for name, value in feeds.items()})
        alone = old.model(list(inputs.values()), {f"y{i}": y for i, y in enumerate(outputs)})
        results = [run_once(alone, {name: np.asarray(value) for name, value in group.items()}) for group in groups]
        for name, value in together.items():
            expected = np.stack([result[name] for result in results])
            expected = expected if value.size == expected.size else expected[0]
            np.testing.assert_allclose(value.ravel(), expected.ravel(), rtol=1e-4, atol=1e-5)


def test_batchnorm_across_a_partial_group_offers_a_whole_number_of_groups():
    def replayed(rows):
        old = Builder()
        x = old.input("x", FLOAT, [2, 3, 4])
        vectors = [old.constant(np.ones(4, np.float32))] * 4
        node = ModelNode(old, "BatchNormalization", [x.reshape([6, 4]), *vectors], {"epsilon": 1e-5}, 18, 1)
        (y,) = defer(node)
        g = Builder()
        vmap = Vmap(g, rows, 2, {}, None)
        vmap.bind_batch(x, g.input("x", FLOAT, [rows, 3, 4]))
        vmap.replay(old.tape, [y])
        return vmap.result(y)

    with pytest.raises(Refusal, match="multiple of 2") as caught:
        replayed(rows=5)
    (remedy,) = caught.value.remedies
    assert replayed(remedy.config["batch_size"]).shape == (2, 6, 4)
