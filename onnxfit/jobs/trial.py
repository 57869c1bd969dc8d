"""A few training steps of a built-in model, which show whether an engine works on a device."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from onnxfit.config.job import parse_config
from onnxfit.config.spec import JobSpec
from onnxfit.core.uploads import DatasetFile, ModelFiles
from onnxfit.engines.factory import backend_of, open_engine
from onnxfit.engines.ondevice_graphs import ondevice_graphs
from onnxfit.engines.portable_graph import step_graph
from onnxfit.engines.program import Program
from onnxfit.runtime.placement import nodes_on_cpu
from onnxfit.runtime.sessions import Device, check_device
from onnxfit.training.run import prepare

STEPS, ROWS, RATE = 5, 8, 0.01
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
    """Gives `numbers`, which every engine and device must agree on, and `on_cpu`, the nodes that a GPU left."""
    check_device(device_name)
    device = Device.parse(device_name, threads=1)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        plan, program = prepare(_job(folder), backend_of(engine_name, device))
        assert program is not None
        engine = open_engine(engine_name, program, program.initial_state(plan.tensors, seed=0), device, folder)
        batch = plan.training.first(ROWS)
        losses = [engine.train_step(batch, RATE) for _ in range(STEPS - 1)]
        engine.load_state(engine.read_state())  # as a job that is resumed
        losses.append(engine.train_step(batch, RATE))
        numbers = {"losses": np.array([float(loss) for loss in losses]), "outputs": engine.eval_step(batch)["y"]}
        graphs = _graphs(engine_name, program) if device.kind == "cuda" else []
        on_cpu = {node for graph in graphs for node in nodes_on_cpu(graph, device, folder)}
        return {"numbers": numbers | engine.read_state().tensors, "on_cpu": sorted(on_cpu)}


def _graphs(engine: str, program: Program) -> list[onnx.ModelProto]:
    if engine == "ondevice":
        return list(ondevice_graphs(program).values())
    return [step_graph(program), program.evaluation]


def _job(folder: Path) -> JobSpec:
    rng, model = np.random.default_rng(0), onnx.parser.parse_model(_MODEL)
    shapes = {"w1": (8, 2, 3, 3), "w2": (8, 8, 3, 3), "w3": (8, 4, 2, 2), "w4": (64, 3), "bias": (8,), "mean": (8,)}
    tensors = {name: rng.normal(0, 0.2, shape) for name, shape in shapes.items()}
    tensors |= {name: rng.uniform(0.5, 1.5, 8) for name in ("scale", "variance")}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(v.astype(np.float32), k) for k, v in tensors.items())
    onnx.save(model, folder / "model.onnx")
    np.savez(folder / "data.npz", x=rng.normal(size=(ROWS, 2, 8, 8)).astype(np.float32), y=np.arange(ROWS) % 3)
    (folder / "cache").mkdir()
    dataset = DatasetFile(folder / "data.npz", "data.npz", folder / "cache", folder)
    return JobSpec(ModelFiles(folder / "model.onnx"), dataset, None, parse_config(_CONFIG))
