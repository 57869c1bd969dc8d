import numpy as np
import onnx
import pytest

from tests.support import changed, fit, labels, make_model, mlp, mlp_data, normal, refused, report_of

TEXT = """m (float[n, 4] x) => (float[n, 3] y) {
    centred = Add(x, input_offset)
    turned = Transpose(val_7)
    product = MatMul(centred, turned)
    biased = Add(product, val_8)
    scaled = Mul(biased, layer_scale)
    cooled = Mul(scaled, temperature)
    masked = Add(cooled, attn_mask)
    shifted = Add(masked, val_9)
    clipped = Clip(shifted, low)
    y = LayerNormalization(clipped, val_10, norm_bias)
}"""
TENSORS = {
    "input_offset": (4,), "val_7": (3, 4), "val_8": (3,), "layer_scale": (3,), "temperature": np.float32(0.5),
    "attn_mask": (3,), "val_9": np.float32([0, 0.84, 0.91]),
    "low": np.float32(-9), "val_10": np.ones(3, np.float32), "norm_bias": (3,),
}  # fmt: skip
DATA = {"x": normal(6, 4), "y": labels(6, 3)}


def test_parameters_are_told_from_constants_by_their_use():
    model = make_model(TEXT, TENSORS)
    parameters = ["val_7", "val_8", "layer_scale", "norm_bias"]
    assert [parameter["name"] for parameter in report_of(model)["parameters"]] == parameters
    constants = {entry["name"] for entry in report_of(model)["constants"]}
    assert constants == {
        "input_offset",
        "attn_mask",
        "val_9",
        "val_10",
    }
    assert changed(model, fit(model, DATA)) == set(parameters)


def test_parameters_that_lost_their_names_to_folding():
    text = """m (float[n, 4, 2] x) => (float[n, 4, 2] y) {
        c = Conv(x, w) grouped = Reshape(c, groups) normal = InstanceNormalization(grouped, val_1, val_2)
        back = Reshape(normal, shape) scaled = Mul(back, val_3) shifted = Add(scaled, val_4)
        placed = Add(shifted, val_5) out = Conv(placed, last) y = Mul(out, val_6)
    }"""
    fills = {"val_1": np.ones(2), "val_2": np.zeros(2), "val_3": np.ones((4, 1)), "val_4": np.zeros((4, 1))}
    tensors = {"w": (4, 4, 1), "groups": [0, 2, -1], "shape": [0, 4, 2], "val_5": (1, 4, 2)}
    tensors |= {"last": (4, 4, 1), "val_6": (4, 1)}
    model = make_model(text, tensors | {name: np.float32(fill) for name, fill in fills.items()})
    assert parameters_of(model) == ["w", "val_3", "val_4", "val_5", "last"]


def parameters_of(model):
    return [parameter["name"] for parameter in report_of(model)["parameters"]]


@pytest.mark.parametrize("name", ["p2o.helper.constant.3", "net/activation/Mul/y:0", "scalar_op1", "running_var"])
def test_other_exporters_constants_are_not_trained(name):
    text = f'm (float[n, 4] x) => (float[n, 3] y) {{ a = Gemm(x, w) b = Mul(a, "{name}") y = Gemm(b, v) }}'
    assert parameters_of(make_model(text, {"w": (4, 3), name: np.float32([0.37]), "v": (3, 3)})) == ["w", "v"]


def test_rotary_frequencies_are_constants_and_a_single_units_bias_is_not():
    text = """m (float[n, 1] x) => (float[n, 1] y) {
        angles = MatMul(x, val_1) waves = Sin(angles) z = MatMul(waves, val_2) y = Add(z, val_3)
    }"""
    model = make_model(text, {"val_1": np.float32([[1, 0.1, 0.01]]), "val_2": (3, 1), "val_3": (1,)})
    assert parameters_of(model) == ["val_2", "val_3"]


def test_weights_that_are_handed_to_a_loop_are_parameters():
    text = """m (float[n, 4] x) => (float[n, 3] y) {
        last, same = Loop(steps, yes, x, recurrence) <body = b (int64 i, bool go, float[n, 4] h, float[4, 4] w)
            => (bool on, float[n, 4] next, float[4, 4] kept) {
            on = Identity(go) next = MatMul(h, w) kept = Identity(w) }>
        y = Gemm(last, head)
    }"""
    model = make_model(text, {"recurrence": (4, 4), "head": (4, 3), "steps": 3, "yes": True})
    assert report_of(model)["unsupported"] == []
    assert changed(model, fit(model, DATA)) == {"recurrence", "head"}


def test_train_only_can_name_a_constant():
    model = make_model(TEXT, TENSORS)
    assert changed(model, fit(model, DATA, train_only=["temperature", "val_7"])) == {"temperature", "val_7"}


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"freeze": ["body_*"]}, {"bn_scale", "bn_bias", "bn_mean", "bn_var", "head_w", "head_b"}),
        ({"freeze": ["body", "bn"]}, {"head_w", "head_b"}),
        ({"train_only": ["head"], "freeze": ["*_b"]}, {"head_w"}),
    ],
)
def test_globs_match_parameter_and_node_names(config, expected, engine):
    assert changed(mlp(), fit(mlp(), mlp_data(), engine, **config)) == expected


def test_globs_match_module_paths_of_both_pytorch_exporters():
    model = mlp()
    model.graph.node[0].name = "/encoder/encoder.0/dense/Gemm"
    scopes = "['', 'classifier', 'classifier.out', 'linear_1']"
    model.graph.node[-1].metadata_props.append(
        onnx.StringStringEntryProto(key="pkg.torch.onnx.name_scopes", value=scopes)
    )
    outcome = fit(model, mlp_data(), freeze=["encoder.0.dense", "classifier.*"])
    assert outcome.report["trained"] == ["bn_scale", "bn_bias"]


def test_globs_that_leave_nothing_or_match_nothing():
    with refused("nothing_to_train", "frozen"):
        fit(mlp(), mlp_data(), freeze=["*"])
    with refused("unmatched_glob", "train_only", "'haed*'", "head_w"):
        fit(mlp(), mlp_data(), train_only=["haed*"])


def test_a_shared_fill_is_split_and_a_shared_weight_stays_tied():
    text = """m (float[n, 3] x) => (float[n, 3] y) {
        [first] a = Gemm(x, tied, zeros) [again] b = Gemm(a, tied, zeros) [last] y = Gemm(b, own, zeros)
    }"""
    model = make_model(text, {"tied": (3, 3), "own": (3, 3), "zeros": np.zeros(3, np.float32)})
    result = fit(model, {"x": normal(6, 3), "y": labels(6, 3)}).model
    assert [list(node.input[1:]) for node in result.graph.node] == [
        ["tied", "zeros"],
        ["tied", "zeros"],
        ["own", "last.input2"],
    ]
