"""Models written in ONNX text, and jobs run in this process."""

import json
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx
import pytest

from onnxfit.compiler.backend import PLAIN
from onnxfit.config.job import parse_config
from onnxfit.config.spec import JobSpec
from onnxfit.core.errors import Refusal
from onnxfit.core.progress import RESUME_PREFIX
from onnxfit.core.uploads import DatasetFile, ModelFiles
from onnxfit.engines.checkpoint import read_checkpoint
from onnxfit.engines.factory import ENGINES
from onnxfit.jobs.kinds import plan_job, run_job
from onnxfit.jobs.model_report import describe_model
from onnxfit.jobs.plan import Plan
from onnxfit.jobs.run import Run
from onnxfit.model.network import Network
from onnxfit.runtime.sessions import Device, run_once
from onnxfit.training.compiling import compile_program

LR = 0.1
ONE_THREAD = Device(threads=1)
ONE_STEP = {
    "epochs": 1,
    "batch_size": 1000,
    "shuffle": False,
    "validation_split": 0,
    "schedule": "constant",
    "optimizer": {"name": "sgd", "lr": LR},
}


def normal(*shape, seed=0, scale=1.0):
    return (np.random.default_rng([seed, *shape]).normal(size=shape) * scale).astype(np.float32)


def labels(rows, classes):
    return np.arange(rows) % classes


def make_model(text, tensors=None, opset=17, ir_version=8, imports=""):
    """A tuple among the tensors is the shape of random weights."""
    model = onnx.parser.parse_model(f'<ir_version: {ir_version}, opset_import: ["": {opset}{imports}]> {text}')
    for seed, (name, value) in enumerate((tensors or {}).items()):
        array = normal(*value, seed=seed, scale=0.5) if isinstance(value, tuple) else np.asarray(value)
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


def norm_tensors(prefix, channels, dtype=np.float32):
    """A trained layer's `PREFIX_scale`, `_bias`, `_mean` and `_var`."""
    rng = np.random.default_rng([channels, *prefix.encode()])
    ranges = {"scale": (0.5, 1.5), "bias": (-1, 1), "mean": (-1, 1), "var": (0.5, 2)}
    return {f"{prefix}_{slot}": rng.uniform(*bounds, channels).astype(dtype) for slot, bounds in ranges.items()}


def mlp(opset=17):
    text = """mlp (float[batch, 6] x) => (float[batch, 3] y) {
        [body] h = Gemm(x, body_w, body_b)
        [bn] n = BatchNormalization(h, bn_scale, bn_bias, bn_mean, bn_var)
        r = Tanh(n)
        [drop] d = Dropout(r, ratio)
        [head] y = Gemm(d, head_w, head_b)
    }"""
    tensors = {"body_w": (6, 5), "body_b": (5,), "head_w": (5, 3), "head_b": (3,), "ratio": np.float32(0.25)}
    return make_model(text, tensors | norm_tensors("bn", 5), opset)


def mlp_data(rows=24):
    x = normal(rows, 6)
    return {"x": x, "y": x[:, :3].argmax(axis=1)}


def linear(features=4, outputs=3, then="Identity"):
    text = f"linear (float[batch, {features}] x) => (float[batch, {outputs}] y) {{ z = Gemm(x, w, b) y = {then}(z) }}"
    return make_model(text, {"w": (features, outputs), "b": (outputs,)})


def tensors_of(model):
    protos = {tensor.name: tensor for tensor in model.graph.initializer}
    protos |= {n.output[0]: n.attribute[0].t for n in model.graph.node if n.op_type == "Constant"}
    return {name: onnx.numpy_helper.to_array(proto) for name, proto in protos.items() if proto.data_type}


def predict(model, **feeds):
    return next(iter(run_once(model, feeds).values()))


def report_of(model):
    return describe_model(Network.from_proto(onnx.ModelProto.FromString(model.SerializeToString())))


def save(folder, model, data, name="data"):
    onnx.save(model, folder / "model.onnx")
    np.savez(folder / f"{name}.npz", **data)
    return {"model": folder / "model.onnx", "dataset": folder / f"{name}.npz"}


def dataset_file(folder, data, name="data"):
    """`data` is arrays by name, or a file's bytes."""
    path = folder / name
    with path.open("wb") as file:
        file.write(data) if isinstance(data, bytes) else np.savez(file, **data)
    return DatasetFile(path, name, Path(tempfile.mkdtemp(dir=folder)), folder)


def spec_of(folder, model, data, config, validation=None):
    onnx.save(model, folder / "model.onnx")
    held_out = validation and dataset_file(folder, validation, "validation")
    return JobSpec(ModelFiles(folder / "model.onnx"), dataset_file(folder, data), held_out, parse_config(config))


@dataclass
class Outcome:
    """Listens to a job, and keeps all that it says."""

    files: dict = field(default_factory=dict)
    for_resuming: dict = field(default_factory=dict)
    points: list = field(default_factory=list)
    messages: list = field(default_factory=list)
    verdicts: list = field(default_factory=list)
    metrics: dict = field(default_factory=dict)
    baseline: dict = field(default_factory=dict)
    progress: object = None
    plan: object = None

    def log(self, message):
        self.messages.append(message)

    def warn(self, code, detail):
        self.messages.append(detail)

    def judged(self, notices):
        self.verdicts.append({notice.code: notice for notice in notices})

    def stepped(self, point, progress, metrics):
        self.points.append(point)

    def advanced(self, progress):
        self.progress = progress

    def measured(self, baseline, metrics):
        self.baseline, self.metrics = baseline, metrics or {}

    def save(self, files, step):
        for name, path in files.items():
            (self.for_resuming if name.startswith(RESUME_PREFIX) else self.files)[name] = path.read_bytes()

    def check_cancelled(self):
        pass

    @property
    def model(self):
        model = onnx.load_model_from_string(self.files["model.onnx"])
        onnx.checker.check_model(model, full_check=True)
        return model

    @property
    def tensors(self):
        return tensors_of(self.model)

    @property
    def report(self):
        return json.loads(self.files["report.json"])

    @property
    def warnings(self):
        return {warning["code"]: warning["detail"] for warning in self.report["warnings"]}

    @property
    def state(self):
        with tempfile.NamedTemporaryFile() as file:
            Path(file.name).write_bytes(self.files["checkpoint"])
            return read_checkpoint(Path(file.name))


def fit(model, data, /, engine="portable", validation=None, outcome=None, resume=None, on=ONE_THREAD, **config):
    """One plain SGD step on all rows, unless the config says otherwise. An `outcome` may bring the job's plan."""
    outcome = outcome or Outcome()
    with tempfile.TemporaryDirectory() as name:
        spec = spec_of(Path(name), model, data, ONE_STEP | config, validation)
        saved = {key: Path(name) / f"saved{i}" for i, key in enumerate(resume.for_resuming if resume else ())}
        for key, path in saved.items():
            path.write_bytes(resume.for_resuming[key])
        outcome.plan = outcome.plan or stored_plan(spec)
        run_job(Run(outcome.plan, spec, engine, on, outcome, Path(name), saved))
    return outcome


def stored_plan(spec):
    """The plan as a worker gets it from the database."""
    return Plan.read(json.loads(json.dumps(plan_job(spec).record()["plan"], allow_nan=False)))


def compiled(spec, backend=PLAIN):
    setup = plan_job(spec).open(spec)
    return setup, compile_program(setup, backend)


def stepped(engine, setup, program, folder, steps, state=None, rate=0.1):
    """The state after some steps on the first batch."""
    state = state or program.initial_state(setup.tensors, seed=0)
    running = ENGINES[engine](program, state, setup.tensors, ONE_THREAD, folder)
    for _ in range(steps):
        running.backward(setup.training.first(setup.config.batch_size))
        running.step(rate)
    return running.state()


def changed(model, outcome):
    before, after = tensors_of(model), outcome.tensors
    return {name for name in before if name in after and not np.array_equal(before[name], after[name])}


@contextmanager
def refused(code, *words):
    with pytest.raises(Refusal) as caught:
        yield caught
    assert caught.value.code == code, caught.value.detail
    for word in words:
        assert word in caught.value.detail


def numeric_gradient(function, value, step=1e-6):
    value, gradient = value.astype(np.float64), np.zeros(value.shape)
    for index in np.ndindex(value.shape):
        shift = np.zeros(value.shape)
        shift[index] = step
        gradient[index] = (function(value + shift) - function(value - shift)) / (2 * step)
    return gradient
