"""Graphs with generated loops against the same graphs on the runtime's own kernels."""

import math
from collections import Counter

import numpy as np
import onnx
import pytest

from onnxfit.compiler.builder import Builder
from onnxfit.compiler.gradients.walk import gradients
from onnxfit.compiler.tape import Origin
from onnxfit.compiler.tensor import BOOL, FLOAT
from onnxfit.core.errors import Problem
from onnxfit.kernels.fused import fusion, recomputing
from onnxfit.kernels.nchwc import winograd
from onnxfit.kernels.registry import backend_for
from onnxfit.runtime.native import compiler_fault
from onnxfit.runtime.sessions import CPU, Device, node_failures_explained, open_session, run_once, run_session
from tests.compiler.gradients.cases import CASES
from tests.kernels.cuda_graphs import assert_same, case_feeds, traced
from tests.support import fit, labels, make_model, norm_tensors, normal

pytestmark = pytest.mark.usefixtures("compiler")
BACKEND = backend_for(CPU, training_ops=False)


@pytest.fixture(autouse=True)
def fuse_small_graphs(monkeypatch):
    monkeypatch.setattr(fusion, "LEAST_ELEMENTS", 0)
    monkeypatch.setattr(recomputing, "LEAST_PEAK", 0)


def fused(g, inputs, outputs):
    model = g.model(inputs, outputs, shapes=True)
    fusion.fuse(model, CPU)
    assert any(node.op_type == "Tiles" for node in model.graph.node)
    return model


def operators(model):
    return Counter(node.op_type for node in model.graph.node)


@pytest.mark.slow
def test_every_operator_and_its_gradient():
    """One case of each is in one graph, so that the compiler runs once."""
    graphs = Builder(BACKEND), Builder()
    inputs, outputs, feeds = ([], []), ({}, {}), {}
    for number, case in enumerate({case.op: case for case in CASES}.values()):
        if any(attribute.HasField("g") for node in case.model(np.float32).graph.node for attribute in node.attribute):
            continue
        prefix = f"{number} {case.op} "
        feeds |= {prefix + name: value for name, value in case_feeds(case).items()}
        for g, its_inputs, its_outputs in zip(graphs, inputs, outputs, strict=True):
            given, wanted = traced(g, case, prefix)
            its_inputs += given
            its_outputs |= wanted
    assert_same(fused(graphs[0], inputs[0], outputs[0]), graphs[1].model(inputs[1], outputs[1]), feeds)


def random_graph(g, rng, prefix):
    """Views of one size that cut it differently, with broadcasts, sums, copies and masks between them."""
    factors = [int(x) for x in rng.choice([2, 3, 5, 8, 16, 37], 3)] + [int(rng.choice([1, 8, 9, 16, 130]))]
    inputs = []

    def new(shape, dtype=FLOAT):
        inputs.append(g.input(f"{prefix}/{len(inputs)}", dtype, shape))
        return inputs[-1]

    def view(x):
        shuffled = factors if rng.random() < 0.7 else list(rng.permutation(factors))
        return x.reshape(map(int, shuffled))

    def some_axes():
        return [axis for axis in range(4) if rng.random() < 0.5]

    def smaller(x):
        ones = some_axes()
        return [1 if axis in ones else size for axis, size in enumerate(x.shape)]

    steps = [
        lambda x, y: x * new(smaller(x)) + y,
        lambda x, y: (x - y).apply(str(rng.choice(["Relu", "Tanh", "Erf", "Sigmoid", "Abs"]))),
        lambda x, y: x - (x * y).mean(some_axes()),
        lambda x, y: (x > 0.1).where(y, new(smaller(x))),
        lambda x, y: new(smaller(x), BOOL).where(x, -y),
        lambda x, y: x.transpose([*rng.permutation(3), 3]) * 0.5,
        lambda x, y: x.take(rng.integers(-x.shape[1], x.shape[1], x.shape[1]), 1) + y,
        lambda x, y: x.narrow(1, 1, 2) * y,
        lambda x, y: g.op("Max", *x.split([1, x.shape[0] - 1], 0)[:1], y),
        lambda x, y: x.apply("Softmax") + y,
    ]
    values = [new(factors), new(factors)]
    for _ in range(8):
        x = view(values[-1 if rng.random() < 0.6 else rng.integers(len(values))])
        y = values[rng.integers(len(values))].reshape(x.shape)
        values.append(steps[rng.integers(len(steps))](x, y))
    results = [values[-1], values[rng.integers(2, 9)], view(values[rng.integers(2, 10)]).mean(some_axes())]
    return inputs, {f"{prefix}/y{i}": y for i, y in enumerate(results)}


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2))])
def test_random_graphs_on_any_number_of_threads(seed):
    g, rng = Builder(), np.random.default_rng(seed)
    inputs, outputs = [], {}
    for number in range(10):
        given, wanted = random_graph(g, rng, number)
        inputs += given
        outputs |= wanted
    feeds = {x.name: normal(*x.shape, seed=i) for i, x in enumerate(inputs)}
    feeds |= {x.name: feeds[x.name] > 0 for x in inputs if x.dtype == BOOL}
    model = fused(g, inputs, outputs)
    assert_same(model, g.model(inputs, outputs), feeds)
    alone, together = (run_session(open_session(model, Device(threads=n)), feeds) for n in (1, 3))
    np.testing.assert_equal(alone, together)


def test_the_functions_are_within_a_few_roundings_and_pass_nan_on():
    oracles = {"Exp": np.exp, "Tanh": np.tanh, "Erf": np.vectorize(math.erf), "Sigmoid": lambda x: 1 / (1 + np.exp(-x))}
    sizes = np.concatenate([np.geomspace(1e-30, 1e30, 2000), np.linspace(0, 100, 20_000), [np.inf, np.nan]])
    values = np.concatenate([sizes, -sizes]).astype(np.float32)
    g = Builder()
    x = g.input("x", FLOAT, values.shape)
    others = {"Relu": x.apply("Relu"), "Max": g.op("Max", x.like(0), x), "Min": g.op("Min", x, x.like(0))}
    found = run_once(fused(g, [x], {op: x.apply(op) for op in oracles} | others), {"x": values})
    for op, oracle in oracles.items():
        with np.errstate(over="ignore"):
            expected = oracle(values.astype(np.float64)).astype(np.float32)
        np.testing.assert_allclose(found[op], expected, rtol=5e-7, atol=1e-37, err_msg=op)
    for op in others:
        np.testing.assert_array_equal(np.isnan(found[op]), np.isnan(values))


def test_a_long_sum_keeps_its_precision():
    g = Builder()
    x = g.input("x", FLOAT, [2**18, 8])
    values = np.full(x.shape, 0.1, np.float32)
    found = run_once(fused(g, [x], {"all": x.sum(), "columns": x.sum([0])}), {"x": values})
    np.testing.assert_allclose(found["all"], 0.1 * x.size, rtol=1e-5)
    np.testing.assert_allclose(found["columns"], 0.1 * 2**18, rtol=1e-5)


def test_an_activation_is_computed_again_for_its_gradient_and_not_kept():
    g = Builder()
    x, bias, weight = g.input("x", FLOAT, [64, 32]), g.input("b", FLOAT, [32]), g.input("w", FLOAT, [32, 32])
    gate = (x + bias).apply("Sigmoid")
    y = ((x + bias) * gate) @ weight
    model = fused(g, [x, bias, weight], {"d": (y * gate * (1 - gate)).sum([0])})
    assert operators(model) == {"Tiles": 2, "MatMul": 1}
    assert [len(node.output) for node in model.graph.node] == [1, 1, 1]


def test_what_a_product_reads_in_both_passes_is_computed_for_each(monkeypatch):
    def network(g):
        x, weight = g.input("x", FLOAT, [8, 8, 32]), g.input("w", FLOAT, [32, 32])
        for _ in range(6):
            x = (x @ weight).apply("Tanh") * 0.5
        return [g.input("x", FLOAT, [8, 8, 32]), weight], {"d": gradients(x.sum().reshape([]), [weight])[weight]}

    def activations_kept(model):
        """Count those that a node of the first half writes and a product of the second half reads."""
        nodes = list(model.graph.node)
        memory = {node.output[0]: node.input[0] for node in nodes if node.op_type == "Reshape"}
        turn = [position for position, node in enumerate(nodes) if node.op_type == "MatMul"][5]
        early = {name for node in nodes[:turn] if node.op_type == "Tiles" for name in node.output}
        return len(early & {memory.get(name, name) for node in nodes[turn + 1 :] for name in node.input})

    g = Builder(BACKEND)
    model = fused(g, *network(g))
    plain = Builder()
    assert_same(model, plain.model(*network(plain)), {"x": normal(8, 8, 32), "w": normal(32, 32, scale=0.3)})
    assert activations_kept(model) <= 1
    monkeypatch.setattr(recomputing, "LEAST_PEAK", math.inf)
    g = Builder(BACKEND)
    assert activations_kept(fused(g, *network(g))) == 5


def test_a_tensor_of_an_unforeseen_size_stops_the_run_and_names_the_node():
    g = Builder()
    x = g.input("x", FLOAT, [8])
    (distinct,) = g.append(onnx.helper.make_node("Unique", [], []), [x], [x.type])
    g.origin = Origin("behind", "Relu")
    model = fused(g, [x], {"y": distinct.apply("Relu")})
    assert run_once(model, {"x": normal(8)})["y"].shape == (8,)
    with pytest.raises(Problem, match=r"'behind'.*depends on the data"), node_failures_explained():
        run_once(model, {"x": np.ones(8, np.float32)})


@pytest.mark.skipif(not BACKEND.block, reason="needs an x86-64 CPU")
def test_a_fused_loop_does_not_take_the_name_of_a_convolutions_loop(monkeypatch):
    """Each kind has its own numbers, and the runtime refuses two nodes of one name."""
    monkeypatch.setattr(winograd, "LEAST_GAIN", -math.inf)

    def network(g):
        inputs = x, weight = g.input("x", FLOAT, [1, 16, 4, 4]), g.input("w", FLOAT, [16, 16, 3, 3])
        y = g.op("Conv", x, weight, group=1, kernel_shape=[3, 3], strides=[1, 1], dilations=[1, 1], pads=[1] * 4)
        for _ in range(40):
            y = (y @ x).apply("Tanh")
        return inputs, {"y": y}

    g, plain = Builder(BACKEND), Builder()
    feeds = {"x": np.tile(np.eye(4, dtype=np.float32), (1, 16, 1, 1)), "w": normal(16, 16, 3, 3, scale=0.02)}
    assert_same(fused(g, *network(g)), plain.model(*network(plain)), feeds)


NETWORK = make_model(
    """m (float[batch, 3, 12, 12] x) => (float[batch, 4] y) {
        c = Conv<pads = [1, 1, 1, 1]>(x, w1) n = BatchNormalization(c, bn_scale, bn_bias, bn_mean, bn_var)
        gate = Sigmoid(n) a = Mul(n, gate) p = MaxPool<kernel_shape = [3, 3], strides = [2, 2]>(a)
        e = Conv<strides = [2, 2]>(p, w2) r = Relu(e) f = Flatten(r) l = LayerNormalization(f, scale)
        d = Dropout(l, ratio) y = Gemm(d, w3)
    }""",
    {"w1": normal(20, 3, 3, 3), "w2": normal(16, 20, 3, 3, scale=0.1), "w3": normal(64, 4, scale=0.1)}
    | {"scale": normal(64), "ratio": np.float32(0.2)}
    | norm_tensors("bn", 20),
)
DATA = {"x": normal(16, 3, 12, 12), "y": labels(16, 4)}


@pytest.mark.parametrize(
    "config",
    [
        {"optimizer": {"name": "adamw", "lr": 1e-3, "eps": 1e-4}},
        pytest.param(
            {"optimizer": {"name": "sgd", "lr": 0.01, "momentum": 0.9}, "micro_batch_size": 4, "clip_grad_norm": 0.5},
            marks=pytest.mark.slow,
        ),
    ],
)
def test_a_job_trains_to_the_same_state(config, engine, monkeypatch):
    compiled = []
    load_loops = fusion.load_loops
    monkeypatch.setattr(fusion, "load_loops", lambda *args, **kw: compiled.append(1) or load_loops(*args, **kw))
    with_loops = fit(NETWORK, DATA, engine, batch_size=8, epochs=2, **config).state.tensors
    assert len(compiled) >= 2
    monkeypatch.setattr(fusion, "LEAST_ELEMENTS", math.inf)
    for name, expected in fit(NETWORK, DATA, engine, batch_size=8, epochs=2, **config).state.tensors.items():
        np.testing.assert_allclose(with_loops[name], expected, rtol=1e-4, atol=1e-5, err_msg=name)


@pytest.mark.parametrize(("command", "cause"), [("no-such-program", "no C compiler"), ("false", "failed")])
def test_without_a_compiler_a_job_trains_all_the_same(command, cause, monkeypatch, request):
    monkeypatch.setenv("CC", command)
    compiler_fault.cache_clear()
    request.addfinalizer(compiler_fault.cache_clear)
    outcome = fit(NETWORK, DATA, optimizer={"name": "sgd", "lr": 0.01}, epochs=5)
    assert outcome.points[-1]["loss"] < outcome.points[0]["loss"]
    assert cause in compiler_fault()
