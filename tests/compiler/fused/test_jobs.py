"""A model that ONNX Runtime has optimised trains as the original does, and comes back fused."""

from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest

from onnxfit.core.errors import Refusal
from tests.compiler.damage import other_inputs
from tests.compiler.fused.cases import CASES
from tests.compiler.gradients.finite_differences import trace
from tests.exports.files import loadable
from tests.support import changed, fit, labels, make_model, normal, predict, refused, report_of

LEVELS = onnxruntime.GraphOptimizationLevel
CONTRIB = ', "com.microsoft": 1'


def optimised(model, folder, level=LEVELS.ORT_ENABLE_EXTENDED):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = level
    options.log_severity_level = 3
    options.optimized_model_filepath = str(folder / "optimised.onnx")
    onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return onnx.load(folder / "optimised.onnx")


def operators(model):
    return [(node.domain, node.op_type) for node in model.graph.node]


def assert_train_alike(model, twin, data, engine="portable", **config):
    """Return the outcome of the model's job."""
    feeds = {name: array for name, array in data.items() if name != "y"}
    outcome = fit(model, data, engine, **config)
    expected = predict(fit(twin, data, engine, **config).model, **feeds)
    result = onnx.load_from_string(outcome.files["model.onnx"])
    step = np.abs(expected - predict(twin, **feeds)).max()
    assert np.abs(predict(result, **feeds) - expected).max() < step * 1e-3
    assert operators(result) == operators(model)
    return outcome


@pytest.mark.slow
def test_an_optimised_export_trains_like_the_original(tmp_path):
    original = loadable("legacy_cnn_folded")
    model = optimised(original, tmp_path)
    assert ("com.microsoft", "QuickGelu") in operators(model)
    assert report_of(model)["parameter_count"] == report_of(original)["parameter_count"]
    assert_train_alike(model, original, {"x": normal(6, 3, 12, 12), "y": labels(6, 3)})


@pytest.mark.slow
@pytest.mark.parametrize("opset", [10, 17])
def test_batchnorm_is_restored_in_front_of_a_fused_sum_and_activation(opset):
    def network(layer):
        text = f"m (float[n, 2, 5] x) => (float[n, 3] y) {{ {layer} f = Flatten(h) y = Gemm(f, v, c) }}"
        tensors = {"w": (2, 2, 1), "v": (10, 3), "c": (3,)}
        return make_model(text, tensors, opset, imports=CONTRIB)

    fused = network('h = com.microsoft.FusedConv<activation = "Clip", activation_params = [0.0, 1e9]>(x, w, "", x)')
    plain = network("z = Conv(x, w) s = Add(z, x) h = Relu(s)")
    data = {"x": normal(6, 2, 5), "y": labels(6, 3)}
    assert "batchnorm_restored" in assert_train_alike(fused, plain, data, batchnorm={"restore_folded": True}).warnings


def bert(attention="", mask="lengths"):
    text = f"""m (int32[n, 3] ids, int32[n, 3] mask) => (float[n, 3] y) {{
        e, lengths = com.microsoft.EmbedLayerNormalization(ids, "", words, places, "", gamma, beta, mask)
        [mix] a = com.microsoft.Attention<num_heads = 2{attention}>(e, qkv, qkv_bias, {mask})
        h = com.microsoft.SkipLayerNormalization(a, e, gamma2, beta2, bias)
        flat = Flatten(h) y = Gemm(flat, head)
    }}"""
    vectors = dict.fromkeys(("gamma", "beta", "gamma2", "beta2", "bias"), (4,))
    tensors = {"words": (5, 4), "places": (4, 4), "qkv": (4, 12), "qkv_bias": (12,), "head": (12, 3)}
    return make_model(text, tensors | vectors, imports=CONTRIB)


TOKENS = {
    "ids": np.int32(np.arange(12).reshape(4, 3) % 5),
    "mask": np.int32(np.tri(4, 3)),
    "y": labels(4, 3),
}


@pytest.mark.slow
def test_every_weight_of_a_fused_transformer_trains_with_either_form_of_mask(engine):
    model = bert()
    outcome = assert_train_alike(model, bert(mask="mask"), TOKENS, engine)
    assert changed(model, outcome) == {tensor.name for tensor in model.graph.initializer}
    assert outcome.warnings == {}
    assert report_of(model)["trainable"]


def test_a_layer_norm_in_an_opset_that_lacks_it_comes_back_valid():
    text = "m (float[n, 4] x) => (float[n, 3] y) { h = LayerNormalization(x, gamma, beta) y = Gemm(h, w) }"
    model = make_model(text, {"gamma": (4,), "beta": (4,), "w": (4, 3)}, opset=14)
    assert [warning["code"] for warning in report_of(model)["warnings"]] == ["opset_raised"]
    outcome = fit(model, {"x": normal(6, 4), "y": labels(6, 3)})
    assert "opset_raised" in outcome.warnings
    assert [entry.version for entry in outcome.model.opset_import] == [17]


def test_an_id_beyond_a_fused_table_is_refused():
    with refused("invalid_value", "id 5", "only 5 ids"):
        fit(bert(), TOKENS | {"ids": TOKENS["ids"] + 1})


@pytest.mark.parametrize(
    ("layer", "weight", "shape"),
    [
        ('FusedGemm<activation = "Sigmoid", transB = 1>(x, w, b)', (3, 4), []),
        ("FusedMatMul<alpha = 0.5>(x, w)", (4, 3), []),
        ('FusedConv<activation = "Relu">(x, w, b)', (3, 4, 1), [1]),
    ],
    ids=["gemm", "matmul", "conv"],
)
def test_a_fused_head_is_replaced(layer, weight, shape):
    ports = f"(float[n, {', '.join(map(str, [4, *shape]))}] x) => (float[n, 3] y)"
    text = f"m {ports} {{ z = com.microsoft.{layer} y = Flatten(z) }}"
    model = make_model(text, {"w": weight, "b": (3,)}, imports=CONTRIB)
    data = {"x": normal(10, 4, *shape), "y": labels(10, 5)}
    result = fit(model, data, replace_head=True).model
    assert operators(result) == operators(model)
    assert predict(result, x=data["x"]).shape == (10, 5)


@pytest.mark.slow
def test_a_form_that_an_old_runtime_computes_wrongly_trains_all_the_same():
    def network(layer):
        text = f"m (float[n, 2, 4] x) => (float[n, 2, 4] y) {{ h = MatMul(x, w) {layer} }}"
        return make_model(text, {"w": (4, 4), "gamma": (4,), "bias": (4,)}, imports=CONTRIB)

    fused = network("y = com.microsoft.SkipSimplifiedLayerNormalization(h, x, gamma, bias)")
    plain = network("s = Add(x, bias) y = com.microsoft.SkipSimplifiedLayerNormalization(h, s, gamma)")
    data = {"x": normal(4, 2, 4), "y": normal(4, 2, 4, seed=1)}
    actual, expected = (fit(model, data, loss="mse", train_only=["*", "bias"]).tensors for model in (fused, plain))
    for name in ("w", "gamma", "bias"):
        np.testing.assert_allclose(actual[name], expected[name], atol=1e-6)


def test_a_form_that_is_not_covered_is_named_and_passes_no_gradient():
    model = bert(attention=", past_present_share_buffer = 2")
    assert [(node["name"], "past_present" in node["reason"]) for node in report_of(model)["unsupported"]] == [
        ("mix", True)
    ]
    with refused("no_gradient", "'mix'", "past_present_share_buffer=2"):
        fit(model, TOKENS)


def test_a_form_that_only_the_shapes_show_is_named_too():
    text = """m (float[n, 2, 4] x, float[n, 3, 4] memory) => (float[n, 2, 4] y) { q = MatMul(x, w)
        [mix] y = com.microsoft.MultiHeadAttention<num_heads = 2, unidirectional = 1>(q, memory, memory) }"""
    data = {"x": normal(4, 2, 4), "memory": normal(4, 3, 4), "y": normal(4, 2, 4)}
    with refused("no_gradient", "'mix'", "more keys than queries"):
        fit(make_model(text, {"w": (4, 4)}, imports=CONTRIB), data, loss="mse")


def test_a_graph_in_the_blocked_layout_is_refused_with_how_to_save_it(tmp_path):
    text = "m (float[n, 3, 4, 4] x) => (float[n, 3] y) { c = Conv(x, w) f = Flatten(c) y = Gemm(f, v) }"
    model = optimised(make_model(text, {"w": (16, 3, 3, 3), "v": (64, 3)}), tmp_path, LEVELS.ORT_ENABLE_ALL)
    if ("com.microsoft.nchwc", "Conv") not in operators(model):
        pytest.skip("ONNX Runtime has no blocked layout on this CPU")
    assert not report_of(model)["trainable"]
    with refused("no_gradient", "NCHWc", "ORT_ENABLE_EXTENDED"):
        fit(model, {"x": normal(4, 3, 4, 4), "y": labels(4, 3)})


@pytest.mark.slow
@pytest.mark.parametrize("case", {case.op: case for case in CASES}.values(), ids=lambda case: case.op)
def test_a_damaged_node_is_traced_or_refused(case):
    damaged = []
    for position, item in enumerate(case.inputs):
        before, after = case.inputs[:position], case.inputs[position + 1 :]
        damaged += [replace(case, inputs=[*before, other, *after]) for _, other in other_inputs(item)]
    codes = set()
    for other in damaged:
        try:
            trace(other)
        except Refusal as refusal:
            codes.add(refusal.code)
    assert codes
    assert codes <= {"shape_mismatch", "unsupported_operator"}
