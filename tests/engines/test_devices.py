"""What can be said of devices on any machine."""

import numpy as np
import pytest

from onnxfit.core.errors import Problem
from onnxfit.engines.factory import open_engine
from onnxfit.engines.ondevice import read_through_identity
from onnxfit.runtime import cuda
from onnxfit.runtime.installed import installed_runtime
from onnxfit.runtime.memory import out_of_memory_explained
from onnxfit.runtime.placement import nodes_on_cpu
from onnxfit.runtime.sessions import CPU, check_device, node_failures_explained, run_once
from onnxfit.training.run import prepare
from tests.support import ONE_STEP, make_model, mlp, mlp_data, normal, spec_of


def test_a_device_that_is_not_there_is_refused_with_the_cause():
    cause = "driver" if installed_runtime().has_cuda else "built for the CPU only"
    with pytest.raises(Problem, match=f"cannot use cuda:99.*{cause}"):
        check_device("cuda:99")


def test_a_missing_library_is_named_with_the_extra_that_brings_it():
    with pytest.raises(cuda.Missing, match=r"libcudnn\.so\.0 does not load.*pip install"):
        cuda.load_library("libcudnn.so.0")


@pytest.mark.parametrize(("rows", "remedy"), [(64, "`batch_size` of 32"), (1, "smaller inputs")])
def test_running_out_of_memory_names_what_to_try(rows, remedy):
    model = make_model("m (float[1] x) => (float[n] y) { y = Expand(x, shape) }", {"shape": np.array([2**50])})
    model.graph.node[0].name = "layer/Expand~1"
    with (
        pytest.raises(Problem, match=remedy) as caught,
        node_failures_explained(),
        out_of_memory_explained("cpu", rows),
    ):
        run_once(model, {"x": normal(1)})
    assert caught.value.code == "out_of_memory"


def test_the_nodes_on_the_cpu_are_named(tmp_path):
    model = make_model("m (float[2] x) => (float[2] y) { [first] a = Relu(x) [second] y = Atan(a) }")
    assert nodes_on_cpu(model, CPU, tmp_path) == ["first (Relu)", "second (Atan)"]


def test_a_loss_can_be_read_any_number_of_steps_later(engine, tmp_path):
    plan, program = prepare(spec_of(tmp_path, mlp(), mlp_data(), ONE_STEP))

    def losses():
        running = open_engine(engine, program, program.initial_state(plan.tensors, 0), CPU, tmp_path)
        return (running.train_step(plan.training.first(plan.config.batch_size), 0.1) for _ in range(5))

    at_once = [float(loss) for loss in losses()]
    assert len(set(at_once)) == 5
    assert [float(loss) for loss in list(losses())] == at_once


@pytest.mark.ondevice
def test_state_that_is_read_through_identity_still_moves_alike(tmp_path):
    """The graph as it is rewritten when a node on the CPU would keep a tensor off the GPU."""
    config = ONE_STEP | {"optimizer": {"name": "sgd", "momentum": 0.9}}
    plan, program = prepare(spec_of(tmp_path, mlp(), mlp_data(), config))
    start = program.initial_state(plan.tensors, 0)
    engine = open_engine("ondevice", program, start, CPU, tmp_path)

    def trained():
        engine.load_state(start)
        for _ in range(3):
            engine.train_step(plan.training.first(plan.config.batch_size), 0.1)
        return engine.read_state().tensors

    expected = trained()
    read_through_identity(tmp_path / "training_model.onnx", {x.name for x in (*program.directions, *program.updates)})
    np.testing.assert_equal(trained(), expected)
