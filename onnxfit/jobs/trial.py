"""A few training steps of a built-in model, which show whether an engine works on a device."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from onnxfit.config.job import parse_config
from onnxfit.config.spec import JobSpec
from onnxfit.core.uploads import DatasetFile, ModelFiles
from onnxfit.engines.factory import ENGINES, backend_of
from onnxfit.engines.program import update_graph
from onnxfit.jobs.kinds import plan_job
from onnxfit.runtime.placement import nodes_on_cpu
from onnxfit.runtime.sessions import Device, check_device, open_session, run_session
from onnxfit.training.compiling import compile_program
from onnxfit.training.evaluation import evaluation_graph

STEPS = 5
ROWS = 8
RATE = 0.01
# With the usual ε, AdamW turns the rounding error of a gradient near zero into a whole step.
_CONFIG = {"batch_size": ROWS, "validation_split": 0, "optimizer": {"name": "adamw", "eps": 1e-3}, "dropout": True}
_MODEL = """<ir_version: 8, opset_import: ["": 17]>
trial (float[batch, 2, 8, 8] x) => (float[batch, 3] y) <float ratio = {0.1}> {
    [conv1] c1 = Conv<pads = [1, 1, 1, 1]>(x, w1)
    [norm] n = BatchNormalization(c1, scale, bias, mean, variance)
    [relu] r = Relu(n)
    [pool] p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(r)
    [conv2] c2 = Conv<pads = [0, 0, 1, 1], strides = [2, 2]>(p, w2)
    [up] u = ConvTranspose<strides = [2, 2]>(c2, w3)
    [flatten] f = Flatten(u)
    [dropout] d = Dropout(f, ratio)
    [head] y = Gemm(d, w4)
}"""


def run_trial(engine_name: str, device_name: str) -> dict[str, Any]:
    """Return `numbers`, which every engine and device must agree on, and `on_cpu`, the nodes that a GPU left."""
    check_device(device_name)
    device = Device.parse(device_name, threads=1)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        spec = _job(folder)
        setup = plan_job(spec).open(spec)
        backend = backend_of(engine_name, device)
        program = compile_program(setup, backend)
        batch = setup.training.first(ROWS)
        state = program.initial_state(setup.tensors, seed=0)
        losses = []
        for steps in (STEPS - 1, 1):  # the last step is a resumed job's
            engine = ENGINES[engine_name](program, state, setup.tensors, device, folder)
            for _ in range(steps):
                engine.backward(batch)
                losses.append(engine.step(RATE))
            state = engine.state()

        evaluation = evaluation_graph(setup, backend)
        buffers = engine.arranged_buffers()
        weights = {item.name: buffers[item.name].value for item in evaluation.graph.input[len(batch) :]}
        outputs = run_session(open_session(evaluation, device), batch | weights)["y"]
        on_cpu = set()
        if device.kind == "cuda":
            for graph in (engine.pass_graph(program), update_graph(program), evaluation):
                on_cpu.update(nodes_on_cpu(graph, device, folder))
        numbers = {"losses": np.array(losses), "outputs": outputs} | engine.state().tensors
        return {"numbers": numbers, "on_cpu": sorted(on_cpu)}


def _job(folder: Path) -> JobSpec:
    rng = np.random.default_rng(0)
    model = onnx.parser.parse_model(_MODEL)
    shapes = {"w1": (8, 2, 3, 3), "w2": (8, 8, 3, 3), "w3": (8, 4, 2, 2), "w4": (64, 3), "bias": (8,), "mean": (8,)}
    tensors = {name: rng.normal(0, 0.2, shape) for name, shape in shapes.items()}
    tensors |= {name: rng.uniform(0.5, 1.5, 8) for name in ("scale", "variance")}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(v.astype(np.float32), k) for k, v in tensors.items())
    onnx.save(model, folder / "model.onnx")
    np.savez(folder / "data.npz", x=rng.normal(size=(ROWS, 2, 8, 8)).astype(np.float32), y=np.arange(ROWS) % 3)
    (folder / "cache").mkdir()
    dataset = DatasetFile(folder / "data.npz", "data.npz", folder / "cache", folder)
    return JobSpec(ModelFiles(folder / "model.onnx"), dataset, None, parse_config(_CONFIG))
