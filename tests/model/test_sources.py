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
