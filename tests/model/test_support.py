"""Nodes without a gradient are listed at upload, and block only the jobs that need a gradient through them."""

import json
import re

import numpy as np
import pytest

from tests.support import changed, fit, labels, make_model, norm_tensors, normal, refused, report_of

LOOP = """b (int64 i, bool go, float[n, 4] v) => (bool more, float[n, 4] half) {
    half = Mul(v, scale) top = ReduceMax<keepdims = 0>(half) more = IsNaN(top) }"""
BLOCKERS = {
    "quantised": ("[odd] q, step, zero = DynamicQuantizeLinear(h) b = DequantizeLinear(q, step, zero)", "quantised"),
    "custom": ("[odd] b = com.microsoft.SampleOp(h)", "com.microsoft"),
    "loop": (f'[odd] b = Loop<body = {LOOP}>("", yes, h)', "iterations"),
    "no rule": ("square = Reshape(h, squares) [odd] d = Det(square) b = Mul(h, d)", "no gradient"),
}
DATA = {"x": normal(8, 4), "y": labels(8, 3)}


def network(nodes):
    text = f"""m (float[n, 4] x) => (float[n, 3] y) {{
        h = Gemm(x, "front.0.w", "front.0.b") {nodes}
        [bn] normal = BatchNormalization(b, bn_scale, bn_bias, bn_mean, bn_var) y = Gemm(normal, "head.w")
    }}"""
    tensors = {"front.0.w": (4, 4), "front.0.b": (4,), "head.w": (4, 3), "scale": np.float32(0.5), "yes": True}
    return make_model(
        text, tensors | {"squares": [-1, 1, 2, 2]} | norm_tensors("bn", 4), 13, imports=', "com.microsoft": 1'
    )


@pytest.mark.parametrize(("nodes", "reason"), BLOCKERS.values(), ids=BLOCKERS)
def test_the_refusal_gives_a_freeze_that_works(nodes, reason, engine):
    model = network(nodes)
    report = report_of(model)
    assert not report["trainable"]
    assert [node["name"] for node in report["unsupported"]] == re.findall(r"\[(odd2?)\]", nodes)
    assert reason in report["unsupported"][0]["reason"]

    with refused("no_gradient", "'odd", "freeze") as refusal:
        fit(model, DATA, engine)
    freeze = json.loads(re.search(r"\[.*\]", refusal.value.detail)[0])
    assert freeze == ["front.*"]
    assert changed(model, fit(model, DATA, engine, freeze=freeze)) == {"head.w", *norm_tensors("bn", 4)}


@pytest.mark.parametrize("nodes", [nodes for nodes, _ in BLOCKERS.values()], ids=BLOCKERS)
def test_recalibration_needs_no_gradient(nodes):
    model = network(nodes)
    assert changed(model, fit(model, {"x": DATA["x"]}, task="recalibrate")) == {"bn_mean", "bn_var"}


def test_a_blocker_on_an_output_without_a_loss_is_no_obstacle():
    text = "m (float[n, 4] x) => (float[n, 3] y, int64[2, k] found) { y = Gemm(x, w) [odd] found = NonZero(y) }"
    model = make_model(text, {"w": (4, 3)})
    assert report_of(model)["trainable"]
    assert changed(model, fit(model, DATA)) == {"w"}


def test_an_operator_that_the_runtime_lacks_is_named():
    model = make_model(
        "m (float[n, 4] x) => (float[n, 3] y) { [odd] h = acme.Magic(x) y = Gemm(h, w) }",
        {"w": (4, 3)},
        imports=', "acme": 1',
    )
    assert report_of(model)["unsupported"][0]["op"] == "acme.Magic"
    with refused("unsupported_operator", "'odd'", "cannot run"):
        fit(model, DATA)
