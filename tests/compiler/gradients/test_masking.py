"""What a Where throws away has no part in a gradient, even if it is infinite or NaN."""

import numpy as np
import onnx_ir as ir
import pytest

from onnxfit.compiler.builder import Builder
from onnxfit.compiler.gradients.walk import gradients
from onnxfit.compiler.tensor import FLOAT
from onnxfit.compiler.tracer import Tracer
from onnxfit.runtime.sessions import run_once
from tests.support import fit, labels, make_model, normal, numeric_gradient

X = np.array([[-2.0, 0.0, 0.5], [0.0, 0.0, 0.0], [1.5, 100.0, -0.5]], np.float32)
W = np.abs(normal(3, 3)) + 1
KEEP = np.array([[True, True, False], [False, False, False], [True, False, True]])
CONSTANTS = {
    "zero": np.float32(0),
    "one": np.float32(1),
    "limit": np.float32(20),
    "floor": np.float32(-30),
    "third": np.float32(1 / 3),
    "last": [-1],
    "keep": KEEP,
    "any_kept": KEEP.any(axis=1, keepdims=True),
    "bias": np.where(KEEP, 0, -np.inf).astype(np.float32),
}


def softmax(scores):
    """A row without any key gives zeros."""
    shares = np.exp(scores - scores.max(axis=1, keepdims=True, where=KEEP, initial=0), where=KEEP, out=0 * scores)
    return shares / np.maximum(shares.sum(axis=1, keepdims=True), 1e-300)


def where_positive(function):
    return lambda w: np.where(X > 0, function(np.where(X > 0, X, 1) * w, w), 0)


POSITIVE = "c = Greater(x, zero) y = Where(c, v, zero)"
FORMS = {
    "log": (f"v = Log(h) {POSITIVE}", where_positive(lambda h, w: np.log(h))),
    "root times a weight": (f"r = Sqrt(h) v = Mul(r, w) {POSITIVE}", where_positive(lambda h, w: np.sqrt(h) * w)),
    "power": (f"p = Pow(h, third) v = Tanh(p) {POSITIVE}", where_positive(lambda h, w: np.tanh(h ** (1 / 3)))),
    "quotient": (f"s = Sin(w) v = Div(s, h) {POSITIVE}", where_positive(lambda h, w: np.sin(w) / h)),
    "softplus with a threshold": (
        "e = Exp(h) s = Add(e, one) v = Log(s) c = Greater(h, limit) y = Where(c, h, v)",
        lambda w: np.logaddexp(0, X * w),
    ),
    "clamped log": (
        "a = Abs(h) v = Log(a) y = Max(v, floor)",
        lambda w: np.log(np.maximum(np.abs(X * w), np.exp(-30))),
    ),
    "norm of a zero row": (
        "s = Mul(h, h) t = ReduceSum(s, last) y = Sqrt(t)",
        lambda w: np.linalg.norm(X * w, axis=1, keepdims=True),
    ),
    "PyTorch's safe softmax": (
        "s = Add(w, bias) p = Softmax(s) c = IsNaN(p) y = Where(c, zero, p)",
        softmax,
    ),
    "a mask behind the values and the projection": (
        "s = Add(w, bias) p = Softmax(s) v = MatMul(p, w) o = Gemm(v, w) y = Where(any_kept, o, zero)",
        lambda w: softmax(w) @ w @ w,
    ),
    "softmax from its parts": (
        "s = Add(w, bias) m = ReduceMax<axes = [1]>(s) d = Sub(s, m) e = Exp(d) t = ReduceSum(e, last) p = Div(e, t) "
        "y = Where(keep, p, zero)",
        softmax,
    ),
    "a temperature behind the mask": (
        "s = Add(w, bias) t = Div(s, w) u = Mul(t, w) v = Mul(u, w) y = Exp(v)",
        lambda w: np.exp(w * w) * KEEP,
    ),
}


def compiled(nodes):
    """Return the graph of y and of the gradient of w, and the loss's weight for each element of y."""
    text = f"m (float[3, 3] x, float[3, 3] w) => (float[3, n] y) {{ h = Mul(x, w) {nodes} }}"
    model = ir.from_proto(make_model(text, CONSTANTS))
    g = Builder()
    inputs = {name: g.input(name, FLOAT, [3, 3]) for name in "xw"}
    (y,) = Tracer(g, model.opset_imports, inputs).trace(model.graph, list(model.graph.outputs))
    mix = normal(*y.shape, seed=1)
    (dw,) = gradients((y * mix).sum().reshape([]), [inputs["w"]]).values()
    return g.model(list(inputs.values()), {"y": y, "dw": dw}), mix


@pytest.mark.parametrize(("nodes", "oracle"), FORMS.values(), ids=FORMS)
def test_the_gradient_is_that_of_what_is_kept(nodes, oracle):
    graph, mix = compiled(nodes)
    results = run_once(graph, {"x": X, "w": W})
    np.testing.assert_allclose(results["y"], oracle(W.astype(np.float64)), rtol=1e-5, atol=1e-6)
    expected = numeric_gradient(lambda w: (oracle(w) * mix).sum(), W)
    np.testing.assert_allclose(results["dw"], expected, rtol=1e-4, atol=1e-5)


def test_a_nan_that_is_kept_still_shows():
    graph, _ = compiled("r = Sqrt(h) v = Mul(r, w) y = Where(keep, v, zero)")
    assert np.isnan(run_once(graph, {"x": X, "w": W})["dw"][0, 0])


def test_a_mask_on_finite_tensors_adds_no_guard():
    graph, _ = compiled("t = Tanh(h) d = Div(t, limit) v = MatMul(d, w) y = Where(keep, v, zero)")
    assert [node.op_type for node in graph.graph.node].count("Where") == 1  # the model's own


def test_a_row_of_padding_alone_does_not_change_what_attention_learns(engine):
    text = """m (float[n, 3, 4] x, bool[n, 1, 3, 3] mask) => (float[n, 2] y) {
        h = MatMul(x, w)
        seen = Attention<q_num_heads = 2, kv_num_heads = 2>(h, h, h, mask)
        flat = Flatten(seen)
        y = Gemm(flat, head)
    }"""
    model = make_model(text, {"w": (4, 4), "head": (12, 2)}, opset=23, ir_version=10)
    data = {"x": normal(4, 3, 4), "mask": np.arange(3) < np.reshape([3, 2, 1, 0], (4, 1, 1, 1)), "y": labels(4, 2)}
    data["mask"] = np.broadcast_to(data["mask"], (4, 1, 3, 3))
    padded = fit(model, data, engine, optimizer={"name": "sgd", "lr": 0.4})
    without = fit(model, {name: array[:3] for name, array in data.items()}, optimizer={"name": "sgd", "lr": 0.3})
    for name in ("w", "head"):
        np.testing.assert_allclose(padded.tensors[name], without.tensors[name], atol=1e-6)
