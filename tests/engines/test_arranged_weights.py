"""Weights that an engine keeps in the order of the NCHWc kernel, against jobs that keep none so."""

import numpy as np
import pytest

from onnxfit.compiler.backend import PLAIN
from onnxfit.engines.factory import ENGINES
from onnxfit.jobs import train
from onnxfit.kernels.registry import backend_for
from onnxfit.runtime.sessions import CPU
from tests.support import ONE_STEP, ONE_THREAD, compiled, fit, labels, make_model, normal, spec_of, stepped

NCHWC = backend_for(CPU, training_ops=False)
pytestmark = pytest.mark.skipif(not NCHWC.block, reason="needs an x86-64 CPU")

SHAPES = {
    "first": (16, 3, 3, 3),
    "dense": (32, 16, 3, 3),
    "depthwise": (32, 1, 3, 3),
    "shared": (32, 32, 1, 1),
    "up": (32, 16, 2, 2),
    "odd": (10, 16, 1, 1),
}
ARRANGED = {"dense", "depthwise", "shared", "up"}
NODES = """a = Conv(x, first) b = Tanh(a) c = Conv<strides = [2, 2]>(b, dense) d = Conv<group = 32>(c, depthwise)
    e = Conv(d, shared) f = Tanh(e) g = Conv(f, shared) h = ConvTranspose<strides = [2, 2]>(g, up) i = Conv(h, odd)
    pooled = GlobalAveragePool(i) y = Flatten(pooled)"""
DATA = {"x": normal(20, 3, 12, 12), "y": labels(20, 10)}
ADAMW = {"name": "adamw", "lr": 0.01, "eps": 1e-3}


def model(nodes=NODES, rows="n"):
    weights = {name: normal(*shape, scale=0.15, seed=seed) for seed, (name, shape) in enumerate(SHAPES.items())}
    return make_model(f"m (float[{rows}, 3, 12, 12] x) => (float[{rows}, 10] y) {{ {nodes} }}", weights)


def assert_close(found, expected):
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        np.testing.assert_allclose(found[name], value, rtol=1e-3, atol=1e-5, err_msg=name)


@pytest.mark.parametrize(
    ("rows", "config"),
    [
        ("n", {"optimizer": ADAMW, "early_stopping": {"patience": 3}, "checkpoint_seconds": 1e-9}),
        (1, {"optimizer": {"name": "sgd", "lr": 0.1, "momentum": 0.9}, "clip_grad_norm": 0.5, "micro_batch_size": 3}),
    ],
    ids=["saved at every step", "rebatched and accumulated"],
)
def test_a_job_measures_and_returns_what_a_plain_one_does(engine, rows, config, monkeypatch):
    config = config | {"epochs": 3, "batch_size": 8, "validation_split": 0.2}
    found = fit(model(rows=rows), DATA, engine, **config)
    monkeypatch.setattr(train, "backend_of", lambda *_: PLAIN)
    expected = fit(model(rows=rows), DATA, engine, **config)
    assert found.baseline == pytest.approx(expected.baseline, rel=1e-4)
    for point, plain_point in zip(found.points, expected.points, strict=True):
        assert point == pytest.approx(plain_point, rel=1e-4)
    assert "val_loss" in found.points[-1]
    assert_close(found.tensors, expected.tensors)
    assert_close(found.state.tensors, expected.state.tensors)


def test_a_state_goes_from_one_order_to_the_other_with_its_moments(engine, tmp_path):
    spec = spec_of(tmp_path, model(), DATA, ONE_STEP | {"optimizer": ADAMW})
    blocked, plain = compiled(spec, NCHWC), compiled(spec)
    assert blocked[1].arranged.keys() == ARRANGED
    state = None
    for setup, program in (plain, blocked, plain):
        state = stepped(engine, setup, program, tmp_path, 2, state, rate=0.01)
    assert_close(state.tensors, stepped(engine, *plain, tmp_path, 6, rate=0.01).tensors)


def test_a_restart_takes_the_models_order(engine, tmp_path):
    setup, program = compiled(spec_of(tmp_path, model(), DATA, ONE_STEP), NCHWC)
    running = ENGINES[engine](program, program.initial_state(setup.tensors, 0), setup.tensors, ONE_THREAD, tmp_path)
    losses = []
    for _ in range(2):
        running.backward(setup.training.first(setup.config.batch_size))
        losses.append(running.step(0.1))
        running.restart(program.initial_state(setup.tensors, 0))
    assert losses[0] == losses[1]


def test_a_pass_reorders_neither_the_weight_nor_its_gradient(tmp_path):
    _, program = compiled(spec_of(tmp_path, model(), DATA, ONE_STEP | {"train_only": ["dense"]}), NCHWC)
    nodes, _ = program.loss.g.needed_for([program.loss, *program.gradients.values()])
    assert [node.op_type for node in nodes if "dense" in node.input] == ["Conv"]
    assert "Transpose" not in {node.op_type for node in nodes}


def test_a_weight_that_another_operator_reads_keeps_the_models_order(tmp_path):
    nodes = NODES.replace(
        "y = Flatten(pooled)", "z = Flatten(pooled) m = ReduceMean<keepdims = 0>(dense) y = Mul(z, m)"
    )
    _, program = compiled(spec_of(tmp_path, model(nodes), DATA, ONE_STEP), NCHWC)
    assert program.arranged.keys() == ARRANGED - {"dense"}
