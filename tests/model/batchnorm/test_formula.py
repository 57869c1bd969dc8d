"""Training agrees with a NumPy statement of ONNX's BatchNormalization."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto, defs, helper, numpy_helper

from tests.conftest import ENGINES
from tests.support import LR, fit, make_model, norm_tensors, normal, numeric_gradient

NAMES = ["bn_scale", "bn_bias", "bn_mean", "bn_var"]


def onnx_batchnorm(x, scale, bias, mean, var, epsilon, momentum, training):
    """The output and the new statistics."""
    axes, shape = (0, *range(2, x.ndim)), (-1, *[1] * (x.ndim - 2))
    current_mean, current_var = (x.mean(axes), x.var(axes)) if training else (mean, var)
    y = (x - current_mean.reshape(shape)) / np.sqrt(current_var.reshape(shape) + epsilon)
    running = [old * momentum + new * (1 - momentum) for old, new in ((mean, current_mean), (var, current_var))]
    return y * scale.reshape(shape) + bias.reshape(shape), *running


def network(opset, shape, exported_training, tensors, **attrs):
    outputs = ["y"]
    if opset == 6:
        attrs["is_test"] = int(not exported_training)
    elif exported_training:
        outputs += ["m", "v"] if opset >= 14 else ["m", "v", "saved_m", "saved_v"]
        attrs |= {"training_mode": 1} if opset >= 14 else {}
    nodes = [
        helper.make_node("PRelu", ["x", "slope"], ["h"]),
        helper.make_node("BatchNormalization", ["h", *NAMES], outputs, "bn", **attrs),
    ]
    ports = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n", *shape[1:]])] for name in "xy"]
    graph = helper.make_graph(nodes, "m", *ports, [numpy_helper.from_array(v, k) for k, v in tensors.items()])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8)


@pytest.mark.slow
@settings(max_examples=120)
@given(
    opset=st.integers(6, defs.onnx_opset_version()),
    rank=st.integers(2, 5),
    momentum=st.floats(0, 0.96875, width=32, allow_subnormal=False),
    epsilon=st.sampled_from([1e-7, 1e-5, 1e-3, 0.1]),
    mode=st.sampled_from(["train", "frozen"]),
    exported_training=st.booleans(),
    engine=st.sampled_from(ENGINES),
)
def test_a_step_follows_the_formula(opset, rank, momentum, epsilon, mode, exported_training, engine):
    shape = (6, 3, 2, 3, 2)[:rank]
    x, target = normal(*shape).astype(float), normal(*shape, seed=1)
    before = {"slope": np.float32([0.5])} | norm_tensors("bn", 3)
    model = network(opset, shape, exported_training, before, momentum=momentum, epsilon=epsilon)
    outcome = fit(model, {"x": x, "y": target}, engine, batchnorm={"mode": mode})

    def forward(tensors):
        h = np.where(x > 0, x, x * tensors["slope"])
        return onnx_batchnorm(h, *(tensors[name].astype(float) for name in NAMES), epsilon, momentum, mode == "train")

    def loss(tensors):
        return ((forward(tensors)[0] - target) ** 2).mean()

    after = outcome.tensors
    assert outcome.metrics["loss"] == pytest.approx(loss(before), rel=1e-5)
    np.testing.assert_allclose([after["bn_mean"], after["bn_var"]], forward(before)[1:], rtol=1e-5, atol=1e-6)
    for name in ("slope", "bn_scale", "bn_bias"):
        gradient = numeric_gradient(lambda value, name=name: loss(before | {name: value}), before[name])
        np.testing.assert_allclose((before[name] - after[name]) / LR, gradient, rtol=1e-4, atol=1e-5)
    assert "unchecked" not in outcome.warnings


ALONE = "m (float[n, 3] x) => (float[n, 3] y) { [bn] y = BatchNormalization(x, bn_scale, bn_bias, bn_mean, bn_var) }"


@pytest.mark.parametrize("rows", [16, 200_000])
def test_variance_is_stable_under_a_large_mean(rows, engine):
    x = 1000 + normal(rows, 3, scale=0.1)
    model = make_model(ALONE, norm_tensors("bn", 3))
    after = fit(model, {"x": x, "y": normal(rows, 3)}, engine, batch_size=rows, batchnorm={"momentum": 0}).tensors
    np.testing.assert_allclose(after["bn_var"], x.var(axis=0, dtype=float), rtol=2e-3)
    np.testing.assert_allclose(after["bn_mean"], x.mean(axis=0, dtype=float), rtol=2e-7)


def test_sample_variance_and_the_momentum_setting():
    x, before = normal(4, 3), norm_tensors("bn", 3)
    outcome = fit(make_model(ALONE, before), {"x": x, "y": x}, batchnorm={"momentum": 0.25, "variance": "sample"})
    np.testing.assert_allclose(outcome.tensors["bn_var"], before["bn_var"] / 4 + x.var(0, ddof=1) * 3 / 4, rtol=1e-5)


def test_the_report_gives_each_layers_drift():
    before = norm_tensors("bn", 3) | {"bn_mean": np.zeros(3, np.float32), "bn_var": np.full(3, 4, np.float32)}
    x = np.float32([[-2] * 3, [14] * 3])  # mean 6, variance 64
    (layer,) = fit(make_model(ALONE, before), {"x": x, "y": x}, batchnorm={"momentum": 0}).report["batchnorm"]
    assert layer["drift"] == pytest.approx({"mean": 3, "variance": np.log(16)}, rel=1e-4)
    assert (layer["before"]["mean"], layer["after"]["mean"], layer["mode"]) == ([0] * 3, [6] * 3, "train")
