"""Equal parameters that PyTorch's exporters merged. The oracle is the same network with the source's own tensors."""

import numpy as np
import pytest

from onnxfit.jobs.plan import Plan
from tests.support import ONE_STEP, fit, make_model, normal, predict, spec_of, stored_plan

X = normal(8, 4)
DATA = {"x": X, "y": normal(8, 4, seed=1)}
W = normal(4, 4)
B = normal(4)
ONES = np.ones(4, "f")


def two_layers(modules, weights, biases, tensors, aliases="", op="MatMul"):
    text = f"""m (float[n, 4] x) => (float[n, 4] y) {{ {aliases}
        ["/{modules[0]}/{op}"] a = {op}(x, "{weights[0]}") ["/{modules[0]}/Add"] b = Add(a, "{biases[0]}") c = Tanh(b)
        ["/{modules[1]}/{op}"] d = {op}(c, "{weights[1]}") ["/{modules[1]}/Add"] y = Add(d, "{biases[1]}")
    }}"""
    model = make_model(text, tensors)
    model.producer_name = "pytorch"
    return model


def by_hand(weights, biases):
    return two_layers(["a", "b"], weights, biases, dict.fromkeys(weights, W) | dict.fromkeys(biases, B))


def legacy(modules, second_bias):
    aliases = '"onnx::MatMul_2" = Identity("onnx::MatMul_1")'
    if second_bias != "l.0.bias":
        aliases += f' "{second_bias}" = Identity("l.0.bias")'
    weights = ["onnx::MatMul_1", "onnx::MatMul_2"]
    return two_layers(modules, weights, ["l.0.bias", second_bias], {weights[0]: W, "l.0.bias": B}, aliases)


def noted(second):
    model = two_layers(["l.0", "l.1"], ["val_0"] * 2, ["l.0.bias"] * 2, {"val_0": W, "l.0.bias": B})
    for node in model.graph.node:
        module = second if "l.1" in node.name else "l_0"
        note = f"call_function[target=aten.linear](args = (%x, %p_{module}_weight, %p_{module}_bias))"
        node.metadata_props.add(key="pkg.torch.onnx.fx_node", value=note)
    return model


def assert_trains_like(model, twin):
    np.testing.assert_allclose(predict(fit(model, DATA).model, x=X), predict(fit(twin, DATA).model, x=X), atol=1e-6)


@pytest.mark.parametrize("model", [legacy(["l.0", "l.1"], "l.1.bias"), noted("l_1")], ids=["legacy", "default"])
def test_layers_that_started_as_copies_train_apart(model):
    assert_trains_like(model, by_hand(["w1", "w2"], ["b1", "b2"]))


@pytest.mark.parametrize("model", [legacy(["l.0", "l.0_1"], "l.0.bias"), noted("l_0")], ids=["legacy", "default"])
def test_a_layer_that_is_called_twice_stays_one(model):
    assert_trains_like(model, by_hand(["w1", "w1"], ["b1", "b1"]))


@pytest.mark.parametrize(("second", "is_split"), [("norm_1", False), ("other", True)])
def test_an_untrained_scale_is_shared_only_by_the_calls_of_its_module(second, is_split):
    tensors = {"norm.weight": ONES, "b1": B, "b2": -B}
    model = two_layers(["norm", second], ["norm.weight"] * 2, ["b1", "b2"], tensors, op="LayerNormalization")
    assert ("tensors_split" in fit(model, DATA).warnings) == is_split


def test_an_older_plan_keeps_the_tensors_that_it_trains(tmp_path):
    spec = spec_of(tmp_path, noted("l_1"), DATA, ONE_STEP)
    older = stored_plan(spec).model_dump(mode="json") | dict.fromkeys(["weights", "trained"], ("val_0", "l.0.bias"))
    del older["splits_by_source"]
    assert list(Plan.read(older).open(spec).network.parameters) == ["val_0", "l.0.bias"]


def two_slopes(modules, slopes, size, aliases=""):
    text = f"""m (float[n, 4] x) => (float[n, 4] y) {{ {aliases}
        ["/{modules[0]}/PRelu"] a = PRelu(x, "{slopes[0]}") b = MatMul(a, w)
        ["/{modules[1]}/PRelu"] c = PRelu(b, "{slopes[1]}") y = MatMul(c, v)
    }}"""
    stored = slopes[:1] if aliases else slopes
    model = make_model(text, dict.fromkeys(stored, ONES[:size] / 4) | {"w": W, "v": normal(4, 4, seed=2)})
    model.producer_name = "pytorch"
    return model


@pytest.mark.parametrize(("second", "slopes"), [("act_1", ["act.weight"] * 2), ("other", ["act.weight", "s.weight"])])
@pytest.mark.parametrize("size", [1, 4])
def test_an_untrained_slope_without_a_name_is_shared_only_by_the_calls_of_its_module(second, slopes, size):
    alias = '"onnx::PRelu_2" = Identity("onnx::PRelu_1")'
    model = two_slopes(["act", second], ["onnx::PRelu_1", "onnx::PRelu_2"], size, alias)
    assert_trains_like(model, two_slopes(["act", second], slopes, size))
    assert ("tensors_split" in fit(model, DATA).warnings) == (second == "other")


@pytest.mark.parametrize(("second", "weights"), [("a", 2), ("b", 4)])
def test_recurrent_layers_that_started_as_copies_train_apart(second, weights):
    text = """m (float[3, n, 4] x) => (float[1, n, 4] y) {
        [a] all, last = RNN<hidden_size = 4>(x, val_0, val_1) h = Squeeze(all, axes)
        [b] again, y = RNN<hidden_size = 4>(h, val_0, val_1)
    }"""
    model = make_model(text, {"val_0": (1, 4, 4), "val_1": (1, 4, 4), "axes": [1]})
    model.producer_name = "pytorch"
    for node, module in zip(model.graph.node[::2], ["a", second], strict=True):
        note = f"call_function[target=aten.rnn_tanh](args = (%x, [%p_{module}_weight_ih_l0, %p_{module}_weight_hh_l0]))"
        node.metadata_props.add(key="pkg.torch.onnx.fx_node", value=note)
    result = fit(model, {"x": normal(8, 3, 4), "y": normal(8, 1, 4)}).tensors
    assert len({tensor.tobytes() for tensor in result.values() if tensor.ndim == 3}) == weights
