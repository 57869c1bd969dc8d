"""Quantised models, against NumPy's straight-through gradients and ONNX Runtime's own quantiser."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnxruntime import quantization

from tests.support import LR, changed, fit, make_model, normal, predict, refused, report_of, tensors_of

X = normal(16, 4)
Y = normal(16, 3, seed=1)
W = normal(4, 3, scale=0.5)
STEPS = np.float32([0.004, 0.01, 0.02])
ADAM = {"epochs": 15, "batch_size": 64, "optimizer": {"name": "adamw", "lr": 0.02}}


def fake_quantise(x, scale, low, high):
    """Return the result, and where nothing was clipped."""
    steps = np.rint(x / scale)
    return np.clip(steps, low, high) * scale, (low <= steps) & (steps <= high)


def squared_error_gradient(y):
    return 2 * (y - Y) / Y.size


def stored_codes(dtype=np.int8, opset=17, **changes):
    """A dense layer whose weight has a scale for each unit."""
    text = """m (float[n, 4] x) => (float[n, 3] y) {
        w = DequantizeLinear<axis = 1>(w_quantized, steps, zeros)
        b = DequantizeLinear(b_quantized, tiny)
        y = Gemm(x, w, b)
    }"""
    tensors = {
        "w_quantized": np.array([[1, 2, 3], [4, 5, 6], [7, 0, 1], [2, 3, 4]], dtype),
        "steps": STEPS,
        "zeros": np.array([3, 0, 1], dtype),
        "b_quantized": np.int32([100, -200, 300]),
        "tiny": np.float32(1e-4),
    }
    return make_model(text, tensors | changes, opset, ir_version=10)


PAIRS = {
    "direct": ("n", "hd = DequantizeLinear(hq, step, zero)", 255),
    "a fixed batch": ("1", "r = Reshape(hq, one_row) hd = DequantizeLinear(r, step, zero)", 255),
    "seven bits": ("n", "c = Clip(hq, bottom, top) hd = DequantizeLinear(c, step, zero)", 127),
    "moved": ("n", "t = Transpose(hq) d = DequantizeLinear(t, step, zero) hd = Transpose(d)", 255),
}


@pytest.mark.parametrize(("rows", "rest", "highest"), PAIRS.values(), ids=PAIRS)
def test_gradients_pass_straight_through_pairs_except_where_they_clip(rows, rest, highest):
    text = f"""m (float[{rows}, 4] x) => (float[{rows}, 3] y) {{
        wq = QuantizeLinear<axis = 1>(w, steps, zeros) wd = DequantizeLinear<axis = 1>(wq, steps, zeros)
        h = MatMul(x, wd) hq = QuantizeLinear(h, step, zero) {rest} y = Identity(hd)
    }}"""
    tensors = {"w": W, "steps": STEPS / 2, "zeros": np.zeros(3, np.int8), "step": np.float32(0.01)}
    model = make_model(
        text, tensors | {"zero": np.uint8(60), "bottom": np.uint8(0), "top": np.uint8(127), "one_row": [1, 3]}
    )
    weight, weight_passes = fake_quantise(W, STEPS / 2, -128, 127)
    y, y_passes = fake_quantise(X @ weight, np.float32(0.01), -60, highest - 60)
    assert 0 < weight_passes.mean() < 1
    assert 0 < y_passes.mean() < 1
    gradient = X.T @ (squared_error_gradient(y) * y_passes) * weight_passes

    outcome = fit(model, {"x": X, "y": Y}, loss="mse")
    np.testing.assert_allclose(outcome.tensors["w"], W - LR * gradient, atol=1e-6)
    assert changed(model, outcome) == {"w"}


@pytest.mark.parametrize(
    ("dtype", "opset"), [(np.int8, 13), (np.uint8, 19), (np.int16, 21), (ml_dtypes.int4, 21)], ids=str
)
def test_stored_codes_take_a_float_step_and_are_rounded_again(dtype, opset):
    model = stored_codes(dtype, opset)
    old = tensors_of(model)
    zeros = old["zeros"].astype(np.float32)
    weight = (old["w_quantized"].astype(np.float32) - zeros) * STEPS
    bias = old["b_quantized"] * 1e-4
    dy = squared_error_gradient(X @ weight + bias)
    limits = ml_dtypes.iinfo(dtype)
    codes = np.clip(np.rint((weight - LR * X.T @ dy) / STEPS) + zeros, limits.min, limits.max)

    outcome = fit(model, {"x": X, "y": Y}, loss="mse")
    new = outcome.tensors
    np.testing.assert_array_equal(new["w_quantized"], codes.astype(dtype), strict=True)
    np.testing.assert_array_equal(new["b_quantized"], np.rint((bias - LR * dy.sum(0)) / 1e-4).astype(np.int32))
    assert changed(model, outcome) == {"w_quantized", "b_quantized"}
    loss = np.mean((predict(outcome.model, x=X) - Y) ** 2)
    assert outcome.report["metrics"]["after"]["loss"] == pytest.approx(loss, rel=1e-5)


def test_codes_in_blocks():
    text = """m (float[n, 4] x) => (float[n, 3] y) {
        w = DequantizeLinear<axis = 0, block_size = 3>(codes, steps) y = MatMul(x, w) }"""
    model = make_model(text, {"codes": np.ones((4, 3), np.int8), "steps": np.stack([STEPS, STEPS / 2])}, 21, 10)
    steps = np.stack([STEPS, STEPS, STEPS, STEPS / 2])
    expected = np.rint((steps - LR * X.T @ squared_error_gradient(X @ steps)) / steps)
    np.testing.assert_array_equal(fit(model, {"x": X, "y": Y}, loss="mse").tensors["codes"], expected)


def test_a_table_that_is_looked_up_as_codes():
    text = "m (int64[n] x) => (float[n, 3] y) { rows = Gather(table, x) y = DequantizeLinear(rows, step) }"
    model = make_model(text, {"table": np.full((4, 3), 10, np.int8), "step": np.float32(0.1)})
    data = {"x": np.array([2]), "y": np.float32([[4, 1, -2]])}
    table = fit(model, data, loss="mse").tensors["table"]
    np.testing.assert_array_equal(table, [[10] * 3, [10] * 3, [12, 10, 8], [10] * 3])


def test_updates_smaller_than_a_step_add_up_and_are_named_until_they_do():
    model = stored_codes()
    slow = {"loss": "mse", "optimizer": {"name": "sgd", "lr": 0.002}, "freeze": ["b_quantized"]}
    once = fit(model, {"x": X, "y": Y}, **slow)
    assert changed(model, once) == set()
    assert "'w_quantized'" in once.warnings["weights_not_trained"]
    often = fit(model, {"x": X, "y": Y}, epochs=20, **slow)
    assert changed(model, often) == {"w_quantized"}
    assert "weights_not_trained" not in often.warnings


@pytest.mark.parametrize("limit", [64, 127])
def test_weights_are_held_in_the_range_that_the_quantiser_used(limit):
    model = stored_codes(w_quantized=np.diag(np.int8([limit, 1, 1, 0]))[:, :3], zeros=np.zeros(3, np.int8))
    outcome = fit(model, {"x": X, "y": X @ np.full((4, 3), -9, np.float32)}, loss="mse", epochs=10)
    assert outcome.tensors["w_quantized"].min() == -limit
    assert "'w_quantized'" in outcome.warnings["range_outgrown"]


def test_a_weight_that_overshot_its_range_comes_back():
    text = "m (float[n, 1] x) => (float[n, 1] y) { w = DequantizeLinear(codes, step) y = MatMul(x, w) }"
    model = make_model(text, {"codes": np.int8([[0]]), "step": np.float32(0.01)})
    data = {"x": np.float32([[1]]), "y": np.float32([[1]])}
    outcome = fit(model, data, loss="mse", epochs=12, optimizer={"name": "sgd", "lr": 0.75})  # the first step: 1.5
    assert outcome.tensors["codes"].item() == pytest.approx(100, abs=1)


def test_a_tied_weight_stays_tied_in_its_codes():
    text = """m (float[n, 4] x) => (float[n, 4] y) {
        w = DequantizeLinear(codes, step) v = DequantizeLinear(copy, step) h = MatMul(x, w) y = MatMul(h, v) }"""
    codes = np.rint(W * 50).astype(np.int8)
    model = make_model(text, {"codes": codes, "copy": codes.T.copy(), "step": np.float32(0.02)})
    outcome = fit(model, {"x": X, "y": X}, loss="mse")
    assert changed(model, outcome) == {"codes", "copy"}
    np.testing.assert_array_equal(outcome.tensors["codes"].T, outcome.tensors["copy"])


def with_codes_as_output():
    text = """m (float[n, 4] x) => (uint8[n, 3] y) {
        w = DequantizeLinear(codes, step) h = MatMul(x, w) y = QuantizeLinear(h, step, zero) }"""
    return make_model(text, {"codes": np.rint(W * 50).astype(np.int8), "step": np.float32(0.01), "zero": np.uint8(20)})


def test_an_output_of_codes_is_trained_and_measured_by_their_values():
    model = with_codes_as_output()
    outcome = fit(model, {"x": X, "y": Y}, loss="mse", epochs=3)
    assert ops_of(outcome.model) == ops_of(model)
    assert changed(model, outcome) == {"codes"}
    values = (predict(outcome.model, x=X).astype(np.float32) - 20) * 0.01
    assert outcome.report["metrics"]["after"]["loss"] == pytest.approx(np.mean((values - Y) ** 2), rel=1e-5)
    assert "between -0.2 and 2.35" in outcome.warnings["quantised"]


def test_an_output_of_codes_takes_no_new_head():
    data = {"x": X, "y": Y.argmax(axis=1)}
    with refused("no_head", "'y' is quantised") as caught:
        fit(with_codes_as_output(), data, replace_head=True)
    assert fit(with_codes_as_output(), data, **caught.value.remedies[0].config).report["trained"] == ["codes"]


@pytest.fixture(scope="module")
def images():
    x = normal(256, 1, 4, 4)
    return {"x": x, "y": x[:, 0, :3].sum(axis=-1).argmax(axis=1)}


@pytest.fixture(scope="module")
def quantise(tmp_path_factory, images):
    """Return a function that gives what ONNX Runtime's quantiser makes of a small classifier."""
    folder = tmp_path_factory.mktemp("quantised")
    text = """m (float[n, 1, 4, 4] x) => (float[n, 3] y) {
        [conv] c = Conv<pads = [1, 1, 1, 1]>(x, "conv.weight", "conv.weight_bias") r = Relu(c) f = Flatten(r)
        [head] z = Gemm(f, "head.weight", "head.bias") y = Softmax(z)
    }"""
    tensors = {"conv.weight": (4, 1, 3, 3), "conv.weight_bias": (4,), "head.weight": (64, 3), "head.bias": (3,)}
    onnx.save(make_model(text, tensors), folder / "float.onnx")

    class Rows(quantization.CalibrationDataReader):
        def __init__(self):
            self.batches = iter([{"x": images["x"]}])

        def get_next(self):
            return next(self.batches, None)

    def run(dynamic=False, **options):
        if dynamic:
            quantization.quantize_dynamic(folder / "float.onnx", folder / "out.onnx", **options)
        else:
            quantization.quantize_static(folder / "float.onnx", folder / "out.onnx", Rows(), **options)
        return onnx.load(folder / "out.onnx")

    return run


def test_the_runtimes_qdq_form_learns_and_comes_back_as_it_was_built(quantise, images, engine):
    model = quantise(per_channel=True)
    report = report_of(model)
    weights = {parameter["name"] for parameter in report["parameters"]}
    assert report["trainable"]
    assert report["parameter_count"] == 36 + 4 + 192 + 3

    outcome = fit(model, images, engine, batchnorm={"restore_folded": True}, **ADAM)
    assert ops_of(outcome.model) == ops_of(model)
    assert changed(model, outcome) == weights
    assert {name: x.dtype for name, x in outcome.tensors.items()} == {k: x.dtype for k, x in tensors_of(model).items()}
    assert "batchnorm_restored" not in outcome.warnings
    after = outcome.report["metrics"]["after"]
    assert after["accuracy"] == pytest.approx(accuracy(outcome.model, images), abs=0.01)
    assert after["accuracy"] > 0.85
    assert after["loss"] < 0.5  # probabilities taken for logits could not get below 0.55


def test_a_frozen_layer_keeps_its_codes_under_a_new_head(quantise, images):
    model = quantise()
    data = images | {"y": images["y"] % 2}
    outcome = fit(model, data, replace_head=True, freeze=["conv.weight", "conv.weight_bias"], **ADAM)
    assert changed(model, outcome) == set()
    assert outcome.tensors["conv.weight_quantized"].dtype == np.int8
    assert predict(outcome.model, x=data["x"]).shape == (256, 2)
    assert accuracy(outcome.model, data) > 0.85
    assert "float_head" in outcome.warnings


def test_the_qoperator_form_is_named(quantise, images):
    model = quantise(quant_format=quantization.QuantFormat.QOperator, activation_type=quantization.QuantType.QUInt8)
    report = report_of(model)
    assert not report["trainable"]
    assert [warning["code"] for warning in report["warnings"]] == ["quantised_form"]
    with refused("nothing_to_train", "QOperator", "QLinearConv", "QuantFormat.QDQ"):
        fit(model, images)


def test_a_float_head_trains_behind_dynamically_quantised_layers(quantise, images):
    model = quantise(dynamic=True, weight_type=quantization.QuantType.QUInt8, op_types_to_quantize=["Conv"])
    outcome = fit(model, images)
    assert changed(model, outcome) == {"conv.weight_bias", "head.weight", "head.bias"}
    assert "ConvInteger" in outcome.warnings["quantised_form"]


def test_dynamic_quantisation_is_named(quantise, images):
    model = quantise(dynamic=True, weight_type=quantization.QuantType.QUInt8)
    with refused("no_gradient", "quantised dynamically", "likewise") as refusal:
        fit(model, images)
    assert refusal.value.detail.count("quantised dynamically") == 1


def test_float8_is_named():
    text = "m (float[n, 4] x) => (float[n, 3] y) { w = DequantizeLinear(codes, step) y = MatMul(x, w) }"
    model = make_model(text, {"codes": W.astype(ml_dtypes.float8_e4m3fn), "step": np.float32(1)}, 19, 9)
    assert not report_of(model)["trainable"]
    with refused("nothing_to_train", "quantised to float8e4m3fn"):
        fit(model, {"x": X, "y": Y})


def ops_of(model):
    return sorted(node.op_type for node in model.graph.node)


def accuracy(model, data):
    return np.mean(predict(model, x=data["x"]).argmax(axis=1) == data["y"])
