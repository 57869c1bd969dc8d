import numpy as np
import onnx
import onnx_ir as ir
import pytest

from onnxfit.core.errors import Fault
from onnxfit.model.reference import confirm
from tests.support import fit, labels, linear, make_model, mlp, mlp_data, normal, predict


def test_the_result_keeps_the_uploads_ports_and_metadata():
    model = mlp()
    model.doc_string, model.producer_name = "About it", "an exporter"
    onnx.helper.set_model_props(model, {"licence": "MIT"})
    result = fit(model, mlp_data()).model
    for field in ("doc_string", "producer_name", "metadata_props", "opset_import", "ir_version"):
        assert getattr(result, field) == getattr(model, field)
    assert (result.graph.input, result.graph.output) == (model.graph.input, model.graph.output)


def test_the_same_job_gives_the_same_bytes(engine):
    first, second = (fit(mlp(), mlp_data(), engine, shuffle=True, batch_size=8, optimizer="adamw") for _ in range(2))
    assert first.files["model.onnx"] == second.files["model.onnx"]


def test_a_frozen_float64_tensor_keeps_every_bit():
    tensors = {"w": np.random.default_rng(0).normal(size=(4, 3)), "b": np.full(3, np.pi) + np.arange(3)}
    model = make_model("m (double[n, 4] x) => (double[n, 3] y) { y = Gemm(x, w, b) }", tensors)
    result = fit(model, {"x": normal(6, 4), "y": labels(6, 3)}, freeze=["b"]).tensors
    assert result["b"].tobytes() == tensors["b"].tobytes()
    assert result["w"].dtype == np.float64


def test_a_value_that_outgrows_float16_is_clipped_with_a_warning():
    model = make_model("m (float16[n, 1] x) => (float16[n, 1] y) { y = MatMul(x, w) }", {"w": np.float16([[1]])})
    outcome = fit(model, {"x": np.float32([[1]]), "y": np.float32([[1e7]])})
    assert outcome.tensors["w"] == 65504
    assert "'w'" in outcome.warnings["values_clipped"]


def test_the_probe_refuses_outputs_that_differ_from_the_models():
    x, model = normal(2, 4), linear()
    right = predict(model, x=x)
    assert confirm(ir.from_proto(model), {"x": x}, {"y": right}, "It") == []
    with pytest.raises(Fault, match="'y'") as caught:
        confirm(ir.from_proto(model), {"x": x}, {"y": right * 1.05}, "It")
    assert caught.value.code == "probe_mismatch"


@pytest.mark.parametrize("node", ["Add<broadcast = 1, axis = 1>", "PRelu"])
def test_opset_6_broadcasts_along_the_channels(node):
    text = f"m (float[n, 3, 3] x) => (float[n, 3, 3] y) {{ c = Conv(x, w) y = {node}(c, bias) }}"
    bias, x = np.float32([1, 2, 3]), -np.ones((2, 3, 3), np.float32)
    model = make_model(text, {"w": np.eye(3, dtype=np.float32)[..., None], "bias": bias}, opset=6)
    expected = x * bias[:, None] if node == "PRelu" else x + bias[:, None]
    outcome = fit(model, {"x": x, "y": expected})
    assert outcome.metrics["loss"] == 0
    np.testing.assert_array_equal(predict(outcome.model, x=x), expected)
