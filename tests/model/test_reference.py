import numpy as np
import onnx_ir as ir
import pytest

from onnxfit.compiler.lowerings import LOWERINGS
from onnxfit.compiler.probe import Compiled
from onnxfit.core.errors import Fault
from onnxfit.model.reference import confirm
from tests.support import changed, fit, labels, make_model, normal, predict, report_of

X = normal(6, 4)
ENDINGS = {
    "softmax": "y = Softmax(z)",
    "spelled-out softmax": "m = ReduceMax<axes = [1]>(z) d = Sub(z, m) e = Exp(d) s = ReduceSum(e, one) y = Div(e, s)",
    "argmax": "y = ArgMax<axis = 1>(z)",
    "fraction": "r = Floor(z) y = Sub(z, r)",
}


def tied(ending):
    """All three logits are the same huge number."""
    dtype = "int64" if "ArgMax" in ending else "float"
    text = f"m (float[n, 4] x) => ({dtype}[n, k] y) {{ [act] h = Softplus(x) [head] z = MatMul(h, w) {ending} }}"
    return make_model(text, {"w": np.full((4, 3), 1e6, np.float32), "one": np.int64([1])})


def rewrite_of(model, ending, error):
    """Computes the model's values with a relative `error` in the last class's logit."""
    tail = make_model(
        f"m (float[n, 3] z) => ({'int64' if 'ArgMax' in ending else 'float'}[n, k] y) {{ {ending} }}",
        {"one": np.int64([1])},
    )
    front = Compiled(ir.from_proto(model), ["h", "z"], {}).predict({"x": X})
    front["z"] = front["z"] * np.float32([1, 1, 1 + error])
    names = [node.output[0] for node in tail.graph.node]
    return front | Compiled(ir.from_proto(tail), names, {}).predict({"z": front["z"]})


@pytest.mark.parametrize("ending", ENDINGS.values(), ids=ENDINGS)
def test_rounding_that_the_model_magnifies_is_no_mismatch(ending):
    model = tied(ending)
    values = rewrite_of(model, ending, error=3e-7)
    assert not np.allclose(values["y"], predict(model, x=X), atol=0.05)
    assert confirm(ir.from_proto(model), {"x": X}, {"y": values["y"]}, "It", lambda names: values) == []


@pytest.mark.parametrize("ending", ENDINGS.values(), ids=ENDINGS)
def test_a_small_fault_in_such_a_model_is_still_found(ending):
    model = tied(ending)
    values = rewrite_of(model, ending, error=1e-3)
    with pytest.raises(Fault, match="first in node 'head'"):
        confirm(ir.from_proto(model), {"x": X}, {"y": values["y"]}, "It", lambda names: values)


def test_a_job_names_the_node_that_is_compiled_wrongly(monkeypatch):
    monkeypatch.setitem(LOWERINGS, "Softplus", lambda n: n.x.apply("Relu"))
    model = make_model("m (float[n, 4] x) => (float[n, 3] y) { [act] h = Softplus(x) y = MatMul(h, w) }", {"w": (4, 3)})
    with pytest.raises(Fault, match=r"first in node 'act' \(Softplus\)"):
        fit(model, {"x": X, "y": labels(6, 3)})


def test_a_job_with_huge_tied_logits_trains(monkeypatch):
    monkeypatch.setitem(LOWERINGS, "MatMul", lambda n: (n[0] @ n[1]) * np.float32([1, 1, 1 + 3e-7]))
    model = tied(ENDINGS["softmax"])
    assert changed(model, fit(model, {"x": X, "y": labels(6, 3)}, optimizer={"name": "sgd", "lr": 10})) == {"w"}


@pytest.mark.parametrize("opset", [9, 15])
def test_a_layer_norm_whose_statistics_are_also_its_scale_and_bias(opset):
    norm = "n, a, b, c, d = BatchNormalization" if opset == 9 else "n, a, b = BatchNormalization<training_mode = 1>"
    text = f"""m (float[n, 4] x) => (float[n, 4] y) {{
        h = MatMul(x, w)
        size = Shape(h)
        rows = Gather(size, first)
        ones = ConstantOfShape<value = float[1] {{1}}>(rows)
        zeros = ConstantOfShape<value = float[1] {{0}}>(rows)
        r = Reshape(h, as_channels)
        {norm}(r, ones, zeros, zeros, ones)
        y = Reshape(n, size)
    }}"""
    model = make_model(
        text.replace("float[n,", "float[batch,"), {"w": (4, 4), "first": [0], "as_channels": [1, -1, 4, 1]}, opset
    )
    assert report_of(model)["warnings"] == []
    outcome = fit(model, {"x": X, "y": X}, loss="mse")
    h = X @ outcome.tensors["w"]
    expected = (h - h.mean(1, keepdims=True)) / np.sqrt(h.var(1, keepdims=True) + 1e-5)
    np.testing.assert_allclose(predict(outcome.model, x=X), expected, atol=1e-4)
