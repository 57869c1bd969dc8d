"""What only a job on a GPU uses, run on the CPU."""

import math
from dataclasses import replace

import numpy as np
import onnx
import pytest

from onnxfit.compiler.backend import PLAIN
from onnxfit.engines import flat
from onnxfit.engines.buffers import Buffer
from onnxfit.engines.portable import PortableEngine
from onnxfit.engines.program import update_graph
from onnxfit.engines.replay import CheckedReplay
from onnxfit.engines.stopwatch import Stopwatch
from onnxfit.jobs.example import small_cnn
from onnxfit.runtime.sessions import CPU
from onnxfit.training.batches import passes
from tests.compiler.gradients.cases import case, x
from tests.kernels.cuda_graphs import STANDARD, assert_same, case_feeds, case_graph, operators
from tests.support import ONE_STEP, ONE_THREAD, compiled, labels, normal, spec_of

CNN = (small_cnn(8, (4, 6)), {"image": normal(8, 1, 8, 8), "y": labels(8, 10)})
CONVOLUTION = case("Conv", x(2, 2, 6, 6), x(3, 2, 3, 3))


@pytest.mark.parametrize(
    "config",
    [
        {"optimizer": {"name": "adamw", "eps": 1e-3}},
        {"optimizer": {"name": "sgd", "momentum": 0.9}, "clip_grad_norm": 0.1, "micro_batch_size": 4},
    ],
    ids=["adamw", "sgd"],
)
def test_flat_buffers_train_and_resume_as_single_ones(config, tmp_path, monkeypatch):
    monkeypatch.setattr(flat, "_MOST_ELEMENTS", 230)

    def trained(backend):
        setup, program = compiled(spec_of(tmp_path, *CNN, ONE_STEP | config), backend)
        state = program.initial_state(setup.tensors, seed=0)
        for _ in range(3):
            engine = PortableEngine(program, state, setup.tensors, ONE_THREAD, tmp_path)
            for batch in passes(setup, setup.training.first(8)):
                engine.backward(batch)
            engine.step(0.1)
            state = engine.state()
        return state

    found = trained(STANDARD).tensors
    expected = trained(PLAIN).tensors
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        np.testing.assert_allclose(found[name], value, rtol=1e-4, atol=1e-5, err_msg=name)


def test_one_update_serves_the_head_and_one_the_rest(tmp_path):
    setup, program = compiled(spec_of(tmp_path, *CNN, ONE_STEP | {"optimizer": "adamw"}), STANDARD)
    last = [x.name for x in program.gradients][-2:]
    program = replace(program, head=last)
    buffers, updated = flat.flat_buffers(program, program.initial_state(setup.tensors, 0).tensors, CPU)
    assert [x.is_head for x in updated] == [False, True]
    assert operators(update_graph(program, updated)).count("Sqrt") == 2
    buffers[updated[1].name].read()[:] = 7
    assert [x.name for x in program.gradients if (buffers[x.name].read() == 7).all()] == last


@pytest.mark.parametrize("slow", ["Conv", "MatMul"])
def test_the_quicker_form_of_a_weight_gradient_is_taken(slow):
    graph = case_graph(CONVOLUTION, replace(STANDARD, stopwatch=lambda model: slow in operators(model)))
    assert ("MatMul" in operators(graph)) == (slow == "Conv")
    assert_same(graph, case_graph(CONVOLUTION, PLAIN), case_feeds(CONVOLUTION))


def test_the_stopwatch_times_both_forms_once_and_survives_a_graph_that_fails():
    stopwatch = Stopwatch(ONE_THREAD)
    times = []
    backend = replace(STANDARD, stopwatch=lambda model: times.append(stopwatch(model)) or times[-1])
    case_graph(CONVOLUTION, backend)
    case_graph(CONVOLUTION, backend)
    assert len(times) == 4
    assert times[:2] == times[2:]
    assert all(0 < seconds < math.inf for seconds in times)
    unfit = '<ir_version: 10, opset_import: ["": 18]> m (float[2, 3] x) => (float[2, 3] y) { y = MatMul(x, x) }'
    assert stopwatch(onnx.parser.parse_model(unfit)) == math.inf


@pytest.mark.parametrize("capture", ["sound", "refused", "keeps its first input"])
def test_a_replay_is_taken_only_if_it_gives_the_same(capture):
    total, term = Buffer.zeros([2], CPU), Buffer.zeros([2], CPU)
    ordinary_runs = []

    def ordinary():
        ordinary_runs.append(1)
        total.write(total.read() + term.read())

    def open_replay():
        if capture == "refused":
            raise RuntimeError("a node is on the CPU")
        read = term.read() if capture == "sound" else term.read().copy()
        return lambda: total.write(total.read() + read)

    run = CheckedReplay(ordinary, open_replay, [total])
    for step in range(1, 6):
        term.write(np.full(2, step, np.float32))
        run()
        assert total.read().tolist() == [step * (step + 1) / 2] * 2
    assert len(ordinary_runs) == (2 if capture == "sound" else 5)


def test_the_counters_of_dropout_hide_no_wrong_gradient_in_a_replay():
    """They change by millions in each pass."""
    counters, loss, gradient, batch = (Buffer.zeros([2], CPU) for _ in range(4))

    def run_on(values):
        counters.write(counters.read() + 4_000_000)
        loss.write(values)
        gradient.write(values / 100)

    def open_replay():
        first = batch.read().copy()
        return lambda: run_on(first)

    run = CheckedReplay(lambda: run_on(batch.read()), open_replay, [counters, loss, gradient])
    for step in range(1, 5):
        batch.write(np.full(2, step, np.float32))
        run()
        assert loss.read().tolist() == [step] * 2
