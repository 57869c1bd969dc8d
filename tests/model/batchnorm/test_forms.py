"""However a layer is written down, it trains like the plain form, and comes back in a form that loads on CUDA."""

import numpy as np
import onnx
import pytest

from tests.support import changed, fit, make_model, norm_tensors, normal, predict, report_of

BN = "BatchNormalization"
FOUR = "bn_scale, bn_bias, bn_mean, bn_var"
TENSORS = {"w": (3, 2, 1, 1)} | norm_tensors("bn", 3)
DATA = {"x": normal(6, 2, 4, 5), "y": normal(6, 3, 4, 5)}


def network(nodes, tensors=TENSORS, outputs="", kind="float", after="", **settings):
    text = f"m ({kind}[n, 2, 4, 5] x) => ({kind}[n, 3, 4, 5] y{outputs}) {{ h = Conv(x, w) {nodes} }} {after}"
    return make_model(text, tensors, **settings)


def plain(**settings):
    return network(f"[bn] y = {BN}(h, {FOUR})", **settings)


def in_constant_nodes():
    model = plain(opset=11)
    for tensor in model.graph.initializer:
        model.graph.node.insert(0, onnx.helper.make_node("Constant", [], [tensor.name], value=tensor))
    del model.graph.initializer[:]
    return model


def listed_as_inputs():
    model = plain(opset=8, ir_version=3)
    model.graph.input.extend(onnx.helper.make_tensor_value_info(t.name, 1, t.dims) for t in model.graph.initializer)
    return model


def typed(kind, dtype, statistics=None, **settings):
    tensors = {"w": normal(3, 2, 1, 1, scale=0.5)} | norm_tensors("bn", 3)
    cast = {k: v.astype(statistics if statistics and k in ("bn_mean", "bn_var") else dtype) for k, v in tensors.items()}
    return plain(tensors=cast, kind=kind, **settings)


FUNCTION = f'<domain: "local", opset_import: ["": 17]> Norm (a, s, b, m, v) => (o) {{ o = {BN}(a, s, b, m, v) }}'
FORMS = {
    "three outputs": lambda: network(f"y, m, v = {BN}<training_mode = 1>(h, {FOUR})"),
    "exposed outputs": lambda: network(
        f"y, m, v = {BN}<training_mode = 1>(h, {FOUR}) v2 = Identity(v)", outputs=", float[3] m, float[3] v2"
    ),
    "five outputs": lambda: network(f"y, m, v, sm, sv = {BN}(h, {FOUR})", opset=9),
    "is_test": lambda: network(f"y = {BN}<is_test = 1, spatial = 1>(h, {FOUR})", opset=6),
    "spatial=0": lambda: network(f"y = {BN}<spatial = 0>(h, {FOUR})", opset=7),
    "momentum 1": lambda: network(f"y = {BN}<momentum = 1.0>(h, {FOUR})"),
    "channels last": lambda: network(
        f"l = Transpose<perm = [0, 2, 3, 1]>(h) f = Transpose<perm = [0, 3, 1, 2]>(l) y = {BN}(f, {FOUR})"
    ),
    "function": lambda: network(f"[bn] y = local.Norm(h, {FOUR})", after=FUNCTION, imports=', "local": 1'),
    "identity": lambda: network(f"m = Identity(bn_mean) s = Identity(bn_scale) y = {BN}(h, s, bn_bias, m, bn_var)"),
    "cast": lambda: network(
        f"m = Cast<to = 1>(bn_mean) y = {BN}(h, bn_scale, bn_bias, m, bn_var)",
        TENSORS | {"bn_mean": TENSORS["bn_mean"].astype(float)},
    ),
    "in a branch": lambda: network(
        f"y = If(yes) <then_branch = a () => (float[n, 3, 4, 5] p) {{ p = {BN}(h, {FOUR}) }}, "
        "else_branch = b () => (float[n, 3, 4, 5] q) { q = Neg(h) }>",
        TENSORS | {"yes": True},
    ),
    "constant nodes": in_constant_nodes,
    "listed as inputs": listed_as_inputs,
    "float64": lambda: typed("double", np.float64),
    "float16": lambda: typed("float16", np.float16),
    "float16 with float32 statistics": lambda: typed("float16", np.float16, np.float32, opset=15),
}


def assert_inference_form(model):
    for node in model.graph.node:
        if node.op_type == BN:
            assert len(node.output) == 1
            assert not {"training_mode", "is_test"} & {attribute.name for attribute in node.attribute}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_trains_like_the_plain_one(form, engine):
    model = FORMS[form]()
    outcome, expected = fit(model, DATA, engine), fit(plain(), DATA).tensors
    for name, value in expected.items():
        np.testing.assert_allclose(outcome.tensors[name], value, atol=3e-3 if "16" in form else 1e-6)
    assert [(t.name, t.data_type) for t in outcome.model.graph.initializer] == [
        (t.name, t.data_type) for t in model.graph.initializer
    ]
    assert [output.name for output in outcome.model.graph.output] == ["y"]
    assert_inference_form(outcome.model)
    assert [layer["role"] for layer in report_of(model)["batchnorm"]] == ["running"]


def test_a_momentum_of_one_is_repaired_and_reported():
    report = report_of(FORMS["momentum 1"]())
    assert report["batchnorm"][0]["momentum"] == 0.9
    assert "never update" in report["batchnorm"][0]["repairs"][0]
    assert [warning["code"] for warning in report["warnings"]] == ["momentum_repaired"]


def test_spatial_0_with_a_statistic_for_each_element():
    tensors = {name: value.reshape(3, 4, 5) for name, value in norm_tensors("bn", 60).items()}
    model = network(f"y = {BN}<spatial = 0, momentum = 0.0>(h, {FOUR})", {"w": (3, 2, 1, 1)} | tensors, opset=7)
    h = np.einsum("oi,nihw->nohw", normal(3, 2, 1, 1, scale=0.5)[..., 0, 0], DATA["x"])
    np.testing.assert_allclose(fit(model, DATA).tensors["bn_var"], h.var(axis=0), rtol=1e-4)


def two_layers(first, second, tensors):
    return network(f"[one] a = {BN}(h, {first}) t = Tanh(a) [two] y = {BN}(t, {second})", {"w": (3, 2, 1, 1)} | tensors)


def test_merged_tensors_train_like_separate_ones(engine):
    ones, zeros = np.ones(3, np.float32), np.zeros(3, np.float32)
    merged = two_layers("weight, bias, bias, weight", "weight, bias, bias, weight", {"weight": ones, "bias": zeros})
    own = {f"{slot}{i}": ones if slot in "gv" else zeros for i in (1, 2) for slot in "gbmv"}
    outcome, twin = fit(merged, DATA, engine), fit(two_layers("g1, b1, m1, v1", "g2, b2, m2, v2", own), DATA)
    np.testing.assert_allclose(predict(outcome.model, x=DATA["x"]), predict(twin.model, x=DATA["x"]), atol=1e-5)
    np.testing.assert_allclose(outcome.tensors["weight"], twin.tensors["g1"], atol=1e-6)
    assert len(outcome.report["repairs"]) == 6


def test_statistics_shared_by_two_layers_are_split():
    model = two_layers(
        FOUR, "other_scale, other_bias, bn_mean, bn_var", norm_tensors("bn", 3) | norm_tensors("other", 3)
    )
    after = fit(model, DATA).tensors
    np.testing.assert_allclose(after["bn_mean"], fit(plain(), DATA).tensors["bn_mean"], atol=1e-6)
    assert not np.allclose(after["two.running_mean"], after["bn_mean"])


def test_a_layer_that_is_called_twice_stays_tied_and_updates_in_turn(engine):
    model = network(f"a = {BN}(h, {FOUR}) double = Add(h, h) b = {BN}(double, {FOUR}) y = Add(a, b)")
    after = fit(model, DATA, engine).tensors
    once = fit(plain(), DATA).tensors["bn_mean"]
    batch_mean = (once - 0.9 * TENSORS["bn_mean"]) / 0.1
    np.testing.assert_allclose(after["bn_mean"], 0.9 * once + 0.1 * 2 * batch_mean, atol=1e-5)
    assert set(after) == set(TENSORS)


@pytest.mark.parametrize("opset", [6, 9, 15, 18])
@pytest.mark.parametrize("declared", [False, True])
def test_a_stateless_layer_uses_the_batchs_statistics_at_inference_too(opset, declared):
    dummies = ("bn_mean", "bn_var") if declared else ("val_1", "val_2")
    outputs = "y" if opset == 6 else "y, m, v, sm, sv" if opset < 14 else "y, m, v"
    node = f"[bn] {outputs} = {BN}{'<training_mode = 1>' * (opset >= 14)}(h, bn_scale, bn_bias, {', '.join(dummies)})"
    model = network(node, TENSORS | dict(zip(dummies, np.float32([[0] * 3, [1] * 3]), strict=True)), opset=opset)
    outcome = fit(model, DATA, batchnorm={"layers": {"bn": "stateless"} if declared else {}})
    y, after = predict(outcome.model, x=DATA["x"] * 7 + 3), outcome.tensors
    np.testing.assert_allclose([y.mean((0, 2, 3)), y.std((0, 2, 3))], [after["bn_bias"], after["bn_scale"]], atol=1e-4)
    np.testing.assert_allclose(after["w"], fit(plain(), DATA).tensors["w"], atol=1e-6)
    assert outcome.report["batchnorm"][0]["role"] == "stateless"
    assert_inference_form(outcome.model)


@pytest.mark.parametrize(
    ("config", "statistics_move"),
    [
        ({"freeze": ["bn"]}, False),
        ({"freeze": ["bn_scale"]}, True),
        ({"freeze": ["bn"], "batchnorm": {"mode": "train"}}, True),
        ({"batchnorm": {"mode": "frozen"}}, False),
        ({"batchnorm": {"mode": "frozen", "layers": {"bn_sc*": "train"}}}, True),
        ({"batchnorm": {"layers": {"*": "train", "bn": "frozen"}}}, False),
    ],
)
def test_modes(config, statistics_move, engine):
    moved = changed(plain(), fit(plain(), DATA, engine, epochs=2, **config))
    assert "w" in moved
    assert moved & {"bn_mean", "bn_var"} == ({"bn_mean", "bn_var"} if statistics_move else set())
