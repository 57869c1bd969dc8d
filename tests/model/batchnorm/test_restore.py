import numpy as np
import pytest

from tests.support import fit, make_model, normal, predict, tensors_of

DATA = {"x": normal(16, 2, 3, 3) * 2 + 1, "y": normal(16, 3, 3, 3)}


def network(weight="conv.weight", bias="conv.weight_bias", layer="Conv", shape=(4, 2, 1, 1), result="h", then=""):
    inputs = f'"{weight}", "{bias}"' if bias else f'"{weight}"'
    text = f"""m (float[n, 2, 3, 3] x) => (float[n, 3, 3, 3] y) {{
        [conv] {result} = {layer}(x, {inputs}) t = {then or f"Tanh({result})"} [last] y = Conv(t, last, last_bias)
    }}"""
    tensors = {weight: shape, "last": (3, 4, 1, 1), "last_bias": (3,), "g": (4,), "b": (4,)}
    return make_model(text, tensors | ({bias: (4,)} if bias else {}))


def restored(outcome):
    return [layer["name"] for layer in outcome.report["batchnorm"] if layer["restored"]]


@pytest.mark.parametrize(
    ("form", "config", "expected"),
    [
        ({}, {}, True),
        ({"weight": "onnx::Conv_12", "bias": "onnx::Conv_13"}, {}, True),
        ({"bias": "conv.bias", "result": "getitem_3"}, {}, True),
        ({"bias": "conv.bias"}, {}, False),
        ({"bias": "conv.bias"}, {"batchnorm": {"restore_folded": True}}, True),
        ({}, {"batchnorm": {"restore_folded": False}}, False),
        ({}, {"batchnorm": {"mode": "frozen"}}, False),
        ({}, {"freeze": ["conv.*"]}, False),
        ({"then": "InstanceNormalization(h, g, b)"}, {"batchnorm": {"restore_folded": True}}, False),
    ],
)
def test_where_layers_are_restored(form, config, expected):
    outcome = fit(network(**form), DATA, **config)
    assert restored(outcome) == (["conv/restored"] if expected else [])
    assert ("batchnorm_restored" in outcome.warnings) == expected


LAYERS = {
    "conv": {},
    "no bias": {"bias": None},
    "grouped": {"layer": "Conv<group = 2>", "shape": (4, 1, 1, 1)},
    "transposed": {"layer": "ConvTranspose<group = 2>", "shape": (2, 2, 1, 1)},
}


@pytest.mark.parametrize("form", LAYERS.values(), ids=LAYERS)
def test_it_starts_as_the_identity_and_folds_back_to_what_was_trained(form, engine):
    model = network(**form)
    outcome = fit(model, DATA, engine, epochs=5, batchnorm={"restore_folded": True})

    def loss(candidate):
        return pytest.approx(((predict(candidate, x=DATA["x"]) - DATA["y"]) ** 2).mean(), rel=1e-4)

    assert outcome.baseline["loss"] == loss(model)
    assert outcome.points[0]["loss"] == loss(model)
    assert outcome.report["metrics"]["after"]["loss"] == loss(outcome.model)
    assert [node.op_type for node in outcome.model.graph.node] == [node.op_type for node in model.graph.node]


def test_the_checkpoint_holds_the_restored_statistics():
    model = network()
    before, state = tensors_of(model), fit(model, DATA).state
    h = np.einsum("oi,nihw->nohw", before["conv.weight"][..., 0, 0], DATA["x"])
    np.testing.assert_allclose(state.untrained["conv/restored.running_var"], h.var((0, 2, 3)), rtol=1e-4)
    assert "conv/restored.weight" in state.trained
