"""How long a job takes from its files to an engine that is ready to step, and how that grows with the model."""

import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from benchmarks.opened import compiled, opened
from benchmarks.speed.cases import CASES
from onnxfit.config.job import parse_config
from onnxfit.config.spec import JobSpec
from onnxfit.core.uploads import DatasetFile, ModelFiles
from onnxfit.runtime.installed import installed_runtime
from onnxfit.runtime.sessions import Device

REPEATS = 3
SIDE = 32
"""Large enough that every chain gets compiled loops, as a real model does."""
CONFIG = {"batch_size": 8, "optimizer": {"lr": 1e-3}}


def measure(model: ModelFiles, side: int, config: dict[str, Any], folder: Path) -> tuple[float, float]:
    """Median seconds to compile, which includes planning and loading, and to open the engine."""
    rng, engine = np.random.default_rng(0), installed_runtime().engines[0]
    np.savez(folder / "d.npz", x=rng.random((40, 3, side, side), np.float32), y=rng.integers(3, size=40))
    spec, times = (
        JobSpec(model, DatasetFile(folder / "d.npz", "d.npz", folder / "cache", folder), None, parse_config(config)),
        [],
    )
    for _ in range(REPEATS):
        started = time.perf_counter()
        setup, program = compiled(spec, engine, Device())
        ready = time.perf_counter()
        opened(setup, program, engine, Device(), folder)
        times.append((ready - started, time.perf_counter() - ready))
    compiling, opening = np.median(times, axis=0)
    return compiling, opening


def residual_chain(blocks: int) -> onnx.ModelProto:
    nodes = "".join(
        f"c{i} = Conv<pads = [1, 1, 1, 1]>(x{i}, w{i}) n{i} = BatchNormalization(c{i}, g{i}, b{i}, m{i}, v{i}) "
        f"r{i} = Relu(n{i}) x{i + 1} = Add(x{i}, r{i}) "
        for i in range(blocks)
    )
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": 17]> chain (float[n, 3, {SIDE}, {SIDE}] x0) => (float[n, 3] y) '
        f"{{ {nodes} pooled = GlobalAveragePool(x{blocks}) y = Flatten(pooled) }}"
    )
    rng = np.random.default_rng(0)
    for i in range(blocks):
        tensors = {"w": rng.normal(0, 0.01, (3, 3, 3, 3))} | {name: rng.uniform(0.1, 0.2, 3) for name in "gbmv"}
        model.graph.initializer.extend(
            onnx.numpy_helper.from_array(value.astype(np.float32), f"{name}{i}") for name, value in tensors.items()
        )
    return model


def main(folder: Path) -> None:
    compiling, opening = measure(ModelFiles(CASES["resnet50"].path), 224, CONFIG, folder)
    print(f"ResNet-50: {compiling:.2f} s to compile, {opening:.2f} s to open the engine")
    first = None
    for blocks in (50, 500):
        onnx.save(model := residual_chain(blocks), folder / "chain.onnx")
        seconds = np.array(measure(ModelFiles(folder / "chain.onnx"), SIDE, CONFIG, folder))
        per_node = seconds / len(model.graph.node)
        first = per_node if first is None else first
        compile_ratio, open_ratio = per_node / first
        print(
            f"{len(model.graph.node):5} nodes: {seconds[0]:.2f} s to compile, {seconds[1]:.2f} s to open; "
            f"a node costs {compile_ratio:.2f} and {open_ratio:.2f} times what it does in the smallest"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
