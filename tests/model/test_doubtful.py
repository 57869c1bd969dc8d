"""A tensor's values and use outrank its name, and what stays in doubt is named."""

import numpy as np
import pytest

from onnxfit.model.doubtful import doubtful_constants
from onnxfit.model.network import Network
from tests.support import changed, fit, make_model, normal, report_of

ANGLES = np.arange(6)[:, None] / 100 ** (np.arange(4) / 4)
SINES = np.stack([np.sin(ANGLES), np.cos(ANGLES)], axis=-1).reshape(6, 8)
PATCHES = np.concatenate([np.repeat(SINES[:2, :4], 3, axis=0), np.tile(SINES[:3, :4], (2, 1))], axis=1)
NOISE = normal(6, 8)
DATA = {"x": normal(4, 6, 8), "y": normal(4, 6, 8, seed=1)}


def model_with(name, table, op="Add", on="h", dtype=np.float32):
    placed = f'table = Cast<to = 1>("{name}") placed = {op}({on}, table)'
    text = f"m (float[n, 6, 8] x) => (float[n, 6, 8] y) {{ h = MatMul(x, w) {placed} y = MatMul(placed, v) }}"
    return make_model(text, {"w": (8, 8), "v": (8, 8), name: np.asarray(table, dtype)})


def verdict(name, *args, **kwargs):
    network = Network.from_proto(model_with(name, *args, **kwargs))
    if name in network.parameters:
        return "parameter"
    return "doubtful" if doubtful_constants(network) == [name] else "constant"


@pytest.mark.parametrize("on", ["h", "x"])
@pytest.mark.parametrize("table", [NOISE, NOISE[None], np.zeros((6, 8)), SINES + NOISE / 1000])
def test_learned_positions_are_a_parameter_under_a_buffers_name(table, on):
    assert verdict("encoder.pe", table, on=on) == "parameter"


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("name", ["pe", "positional_encoding", "pos_embed"])
@pytest.mark.parametrize("table", [SINES, SINES.T[None], 3 * SINES[:, 1:], PATCHES, SINES * (ANGLES[:, :1] != 1)])
def test_a_table_of_sines_is_a_constant_under_any_name(table, name, dtype):
    assert verdict(name, table, dtype=dtype) == "constant"


@pytest.mark.parametrize(
    ("name", "table", "op", "on", "expected"),
    [
        ("mask", np.tri(6, 8), "Mul", "h", "constant"),
        ("mask", NOISE, "Mul", "h", "parameter"),
        ("grid", np.tile(np.linspace(0.1, 0.9, 8), (6, 1)), "Add", "h", "constant"),
        ("inv_freq", 0.7 ** np.arange(8), "Mul", "h", "constant"),
        ("freqs", NOISE[0], "Mul", "h", "doubtful"),
        ("mean", NOISE[0], "Sub", "x", "constant"),
        ("mean", NOISE[0], "Sub", "h", "doubtful"),
        ("centres", NOISE, "Sub", "x", "doubtful"),
        ("block.gain", 0.3, "Mul", "h", "doubtful"),
        ("block.eps", 0.3, "Add", "h", "constant"),
        ("half", 0.5, "Mul", "h", "constant"),
        ("val_3", NOISE[0], "Div", "h", "doubtful"),
        ("val_3", NOISE[0], "Div", "x", "constant"),
        ("embed_positions.weight", SINES, "Add", "h", "doubtful"),
    ],
)
def test_a_constant_is_doubtful_unless_its_values_or_its_use_explain_it(name, table, op, on, expected):
    assert verdict(name, table, op, on) == expected


def test_any_scalar_that_pytorch_named_is_doubtful():
    model = model_with("p", 3.0, "Pow")
    model.producer_name = "pytorch"
    assert doubtful_constants(Network.from_proto(model)) == ["p"]


def test_a_learned_table_trains_and_a_doubtful_one_does_when_it_is_named():
    model = model_with("pe", NOISE)
    assert changed(model, fit(model, DATA)) == {"w", "pe", "v"}
    model = model_with("centres", NOISE, "Sub")
    assert changed(model, fit(model, DATA, train_only=["centres"])) == {"centres"}


@pytest.mark.parametrize(
    ("name", "table", "op", "kind", "is_parameter"),
    [
        ("gain", 0.3, "Mul", "PARAMETER", True),
        ("std", NOISE, "Div", "PARAMETER", True),
        ("b", NOISE, "Add", "BUFFER", False),
    ],
)
def test_the_exporters_word_decides(name, table, op, kind, is_parameter):
    model = model_with(name, table, op)
    note = model.graph.value_info.add(name=name).metadata_props.add()
    note.key = "pkg.torch.export.graph_signature.InputSpec.kind"
    note.value = kind
    network = Network.from_proto(model)
    assert (name in network.parameters) == is_parameter
    assert doubtful_constants(network) == []


def test_weights_of_an_unknown_operator_are_named():
    text = "m (float[n, 4] x) => (float[n, 3] y) { h = acme.Magic(x, inside, rate) y = Gemm(h, w) }"
    model = make_model(text, {"inside": (4, 4), "rate": np.float32(2), "w": (4, 3)}, imports=', "acme": 1')
    warnings = {warning["code"]: warning["detail"] for warning in report_of(model)["warnings"]}
    assert warnings["weights_in_custom_operator"].startswith("'inside' may be weights")
    assert "acme.Magic" in warnings["weights_in_custom_operator"]


def test_a_job_that_trains_around_such_weights_names_them():
    text = "m (float[n, 8] x) => (float[n, 3] y) { h = com.microsoft.CDist(x, centres) y = Gemm(h, w) }"
    model = make_model(text, {"centres": (4, 8), "w": (4, 3)}, imports=', "com.microsoft": 1')
    outcome = fit(model, {"x": normal(6, 8), "y": normal(6, 3)}, loss="mse")
    assert changed(model, outcome) == {"w"}
    assert "'centres'" in outcome.warnings["weights_in_custom_operator"]
