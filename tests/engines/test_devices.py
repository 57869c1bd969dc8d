"""What can be said of devices on any machine."""

import resource
from functools import partial

import numpy as np
import psutil
import pytest

from onnxfit.core.errors import Problem
from onnxfit.engines.ondevice import OnDeviceEngine
from onnxfit.runtime import cuda
from onnxfit.runtime.installed import installed_runtime
from onnxfit.runtime.memory import out_of_memory_explained
from onnxfit.runtime.placement import nodes_on_cpu
from onnxfit.runtime.probe_memory import probe_options, run_probe
from onnxfit.runtime.sessions import (
    CPU,
    check_device,
    node_failures_explained,
    open_session,
    run_once,
    run_session,
    session_options,
)
from tests.support import ONE_STEP, compiled, make_model, mlp, mlp_data, normal, spec_of, stepped


def test_a_device_that_is_not_there_is_refused_with_the_cause():
    cause = "driver" if installed_runtime().has_cuda else "built for the CPU only"
    with pytest.raises(Problem, match=f"cannot use cuda:99.*{cause}"):
        check_device("cuda:99")


def test_a_missing_library_is_named_with_the_extra_that_brings_it():
    with pytest.raises(cuda.Missing, match=r"libcudnn\.so\.0 does not load.*pip install"):
        cuda.load_library("libcudnn.so.0")


def test_running_out_of_memory_is_not_taken_for_a_failing_node():
    model = make_model("m (float[1] x) => (float[n] y) { y = Expand(x, shape) }", {"shape": np.array([2**50])})
    model.graph.node[0].name = "layer/Expand~1"
    with (
        pytest.raises(Problem, match="not enough memory on cpu") as caught,
        node_failures_explained(),
        out_of_memory_explained("cpu"),
    ):
        run_once(model, {"x": normal(1)})
    assert caught.value.code == "out_of_memory"


def test_a_session_keeps_its_memory_or_not_whatever_an_earlier_one_did():
    """Memory that was given back faults again in every run."""
    model = make_model("m (float[16000000] x) => (float[1] y) { a = Neg(x) y = ReduceSum(a) }")
    feeds = {"x": np.ones(16_000_000, np.float32)}

    def faults(session):
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        session.run(None, feeds)
        return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

    def keeps_memory(has_arena):
        options = session_options()
        options.enable_cpu_mem_arena = has_arena
        session = open_session(model, options=options)
        first, *_, last = (faults(session) for _ in range(4))
        return last < first / 4

    wanted = [False, True, False, True]
    assert list(map(keeps_memory, wanted)) == wanted


def test_a_probe_gives_its_working_memory_back_while_its_session_and_results_live():
    text = "m (float[16000000] x) => (float[1000000] y) { a = Neg(x) b = Abs(a) y = Slice(b, start, end) }"
    model = make_model(text, {"start": np.array([0]), "end": np.array([1_000_000])})
    feeds = {"x": np.ones(16_000_000, np.float32)}
    session = open_session(model, options=probe_options())
    before = psutil.Process().memory_info().rss
    results = run_probe(partial(run_session, session), feeds)
    assert psutil.Process().memory_info().rss - before < feeds["x"].nbytes / 2
    assert (results["y"] == 1).all()


def test_the_nodes_on_the_cpu_are_named(tmp_path):
    model = make_model("m (float[2] x) => (float[2] y) { [first] a = Relu(x) [second] y = Atan(a) }")
    assert nodes_on_cpu(model, CPU, tmp_path) == ["first (Relu)", "second (Atan)"]


@pytest.mark.ondevice
def test_state_that_is_read_through_identity_still_moves_alike(tmp_path, monkeypatch):
    """The graph as it is rewritten when a node on the CPU would keep a tensor off the GPU."""
    config = ONE_STEP | {"optimizer": {"name": "sgd", "momentum": 0.9}}
    setup, program = compiled(spec_of(tmp_path, mlp(), mlp_data(), config))
    expected = stepped("ondevice", setup, program, tmp_path, 3).tensors

    answers = iter([{x.name for x in (*program.gradients, *program.updates)}, set()])
    monkeypatch.setattr(OnDeviceEngine, "_left_on_host", lambda self: next(answers))
    np.testing.assert_equal(stepped("ondevice", setup, program, tmp_path, 3).tensors, expected)
    assert b"onnxfit/read/body_w" in (tmp_path / "training_model.onnx").read_bytes()
