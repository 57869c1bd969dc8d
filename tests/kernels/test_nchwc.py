"""Every NCHWc kernel against the plain one, which finite differences vouch for."""

from collections import Counter

import numpy as np
import onnx_ir as ir
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from onnxfit.compiler.arrangement import in_order
from onnxfit.compiler.backend import PLAIN
from onnxfit.compiler.forward import Batching, Forward
from onnxfit.compiler.gradients.walk import gradients
from onnxfit.core.errors import Refusal
from onnxfit.kernels.nchwc.filters import arrangements
from onnxfit.kernels.registry import backend_for
from onnxfit.model.normalise import normalise
from onnxfit.model.reference import relative_error
from onnxfit.runtime.sessions import CPU, run_once
from tests.support import make_model, normal

NCHWC = backend_for(CPU, training_ops=False)
pytestmark = pytest.mark.skipif(not NCHWC.block, reason="needs an x86-64 CPU")
CHANNELS = st.sampled_from([1, 3, 5, 8, 16, 24, 32, 35])


def step_graph(nodes, x, tensors, backend, baked_rows=None, arranged=None):
    """With a dictionary for `arranged`, the weights lie as in an engine, and the dictionary learns their orders."""
    constants = {name: value for name, value in tensors.items() if not isinstance(value, tuple)}
    state = {name: normal(*shape, scale=0.3) for name, shape in tensors.items() if name not in constants}
    model = normalise(ir.from_proto(make_model(f"m (float x) => (float y) {{ {nodes} }}", constants | state, opset=18)))
    if arranged is not None:
        arranged |= arrangements(model, state, state, backend)
    forward = Forward(model, ["y"], state, Batching(baked_rows), backend, arranged=arranged)
    inputs = forward.inputs_like({"x": x}, len(x))
    y = forward(inputs)["y"]
    variables = [inputs["x"], *forward.weights.values()]
    found = gradients((y * normal(*y.shape, seed=9)).sum().reshape([]), variables)
    feeds = {name: in_order(name, value, arranged or {}) for name, value in state.items()} | {"x": x}
    return forward.g.model(variables, {"y": y} | {f"d/{v.name}": d for v, d in found.items()}), feeds


def assert_same(nodes, x, tensors, baked_rows=None):
    """Returns how often the blocked graph has each operator, with its weights in the model's order."""
    expected = run_once(*step_graph(nodes, x, tensors, PLAIN, baked_rows))
    graph, feeds = step_graph(nodes, x, tensors, NCHWC, baked_rows, arranged := {})
    found = run_once(graph, feeds)
    results = [found | {f"d/{name}": order.undone(found[f"d/{name}"]) for name, order in arranged.items()}]
    if arranged:
        graph, feeds = step_graph(nodes, x, tensors, NCHWC, baked_rows)
        results.append(run_once(graph, feeds))
    for found in results:
        for name, actual in found.items():
            assert relative_error(actual, expected[name]) < 2e-5, name
    return Counter(("nchwc." if node.domain else "") + node.op_type for node in graph.graph.node)


@st.composite
def geometries(draw, rank):
    def each(low, high, count=rank):
        return draw(st.lists(st.integers(low, high), min_size=count, max_size=count))

    return each(1, 9), each(1, 4), {"strides": each(1, 3), "dilations": each(1, 2), "pads": each(0, 3, 2 * rank)}


def spelled(attrs):
    return ", ".join(f"{name} = {value}" for name, value in attrs.items())


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize("depthwise", [False, True])
@pytest.mark.slow
@settings(max_examples=120)
@given(st.sampled_from([1, 2, 2]).flatmap(geometries), CHANNELS, CHANNELS, st.sampled_from([1, 2, 17]), st.booleans())
def test_convolutions(op, depthwise, geometry, inputs, outputs, rows, has_bias):
    sizes, kernel, attrs = geometry
    if depthwise:
        outputs = inputs
    assume(max(inputs, outputs) >= 8)
    if op == "ConvTranspose":
        attrs["output_padding"] = [stride - 1 if has_bias else 0 for stride in attrs["strides"]]
        pairs = zip(sizes, kernel, attrs["strides"], attrs["dilations"], strict=True)
        full = [(size - 1) * stride + (k - 1) * dilation + 1 for size, k, stride, dilation in pairs]
        assume(all(size > attrs["pads"][i] + attrs["pads"][i + len(full)] for i, size in enumerate(full)))
    if depthwise:
        weight = (inputs, 1)
    elif op == "Conv":
        weight = (outputs, inputs)
    else:
        weight = (inputs, outputs)
    nodes = f"y = {op}<group = {inputs if depthwise else 1}, {spelled(attrs)}>({'x, w, b' if has_bias else 'x, w'})"
    try:
        ops = assert_same(nodes, normal(rows, inputs, *sizes), {"w": (*weight, *kernel), "b": (outputs,)})
    except Refusal:  # the window is larger than the image
        assume(False)
    assert not ops["Conv"] + ops["ConvTranspose"]


def assert_same_pool(geometry, ceil_mode, channels):
    sizes, kernel, attrs = geometry
    pads = [min(pad, k - 1) for pad, k in zip(attrs["pads"], kernel * 2, strict=True)]
    assume(all(size >= k for size, k in zip(sizes, kernel, strict=True)))
    attrs = {"kernel_shape": kernel, "strides": attrs["strides"], "pads": pads, "ceil_mode": int(ceil_mode)}
    identity = np.ones((channels, 1, 1, 1), np.float32)
    nodes = f"c = Conv<group = {channels}>(x, w) y = MaxPool<{spelled(attrs)}>(c)"
    return assert_same(nodes, normal(2, channels, *sizes).round(), {"w": identity})


@settings(max_examples=60)
@given(geometries(2), st.booleans(), st.sampled_from([16, 24]))
def test_max_pool_gives_a_tie_to_the_first(geometry, ceil_mode, channels):
    assert_same_pool(geometry, ceil_mode, channels)


def blocks(c):
    """A residual block with most of what a CNN has between its convolutions."""
    nodes = """a = Conv<pads = [1, 1, 1, 1]>(x, w1, b) n = InstanceNormalization(a, scale, b)
        f = BatchNormalization(n, scale, b, b, variance) r = Clip(f, low, high)
        pooled = GlobalAveragePool(r) gate = Sigmoid(pooled) g = Mul(gate, r) h = HardSwish(g) l = LeakyRelu(h)
        sum = Add(a, l) half = Div(sum, high) both = Concat<axis = 1>(half, r) m = Relu(both)
        p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(m) y = Conv(p, w2)"""
    constants = {"variance": np.full(c, 2, np.float32), "low": np.float32(0), "high": np.float32(0.6)}
    return nodes, {"w1": (c, 3, 3, 3), "b": (c,), "scale": (c,), "w2": (16, 2 * c, 1, 1)} | constants


@pytest.mark.parametrize("baked_rows", [None, 1, 2])
@pytest.mark.parametrize(("channels", "side"), [(32, 6), (32, 48), (20, 5), (16, 37)])
def test_a_network_converts_only_at_its_ends(channels, side, baked_rows):
    nodes, tensors = blocks(channels)
    ops = assert_same(nodes, normal(4, 3, side, side), tensors, baked_rows)
    if channels % 16 == 0 and not baked_rows:
        assert ops["nchwc.ReorderOutput"] <= 4  # y, and the gradients of x and of the two weights
        assert not ops["MaxPool"] + ops["ScatterElements"]


def test_a_rebatched_network_stays_blocked_too():
    nodes = "a = Conv(x, w) r = Relu(a) b = Conv(r, v) s = Add(b, r) t = Relu(s) y = Conv(t, v)"
    counts = [
        assert_same(nodes, normal(4, 3, 5, 5), {"w": (16, 3, 1, 1), "v": (16, 16, 1, 1)}, baked) for baked in (None, 1)
    ]
    assert counts[0]["nchwc.ReorderOutput"] == counts[1]["nchwc.ReorderOutput"]


def test_a_large_mean_with_a_small_spread():
    nodes = "c = Conv<group = 16>(x, w) y = InstanceNormalization(c, one, one)"
    x = normal(2, 16, 300, 300) / 10 + 1000
    graph, feeds = step_graph(nodes, x, {"w": np.ones((16, 1, 1, 1), "f"), "one": np.ones(16, "f")}, NCHWC)
    exact = x.astype(float)
    expected = (exact - exact.mean((2, 3), keepdims=True)) / np.sqrt(exact.var((2, 3), keepdims=True) + 1e-5) + 1
    assert relative_error(run_once(graph, feeds)["y"], expected) < 1e-5


@pytest.mark.parametrize(
    "nodes",
    [
        "v = Reshape(c, clips) y = MaxPool<kernel_shape = [2, 2, 2], strides = [2, 2, 2]>(v)",
        "v = Reshape(c, clips) y = Conv(v, deep)",
        "v = Reshape(c, clips) m = ReduceMean(v, one) y = Sub(v, m)",
        "p = Conv(table, w) a = Mul(c, gain) b = Mul(p, gain) y = Add(a, b)",
        "s = Sigmoid(c) t = Div(c, s) r = Sqrt(s) e = Exp(c) u = Sum(t, r, e) y = Conv<group = 20>(u, each)",
    ],
)
def test_shapes_that_only_look_like_a_blocked_case(nodes):
    tensors = {
        "w": (20, 3, 1, 1),
        "deep": (2, 2, 1, 1, 1),
        "table": (1, 3, 4, 4),
        "gain": (20, 1, 1),
        "each": (20, 1, 1, 1),
    }
    assert_same(f"c = Conv(x, w) {nodes}", normal(4, 3, 4, 4), tensors | {"clips": [2, 2, 20, 4, 4], "one": [1]})
