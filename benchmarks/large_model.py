"""The peak memory of the check at submit and of the job, on models of 200 MB, as multiples of the model's size."""

import argparse
import re
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import psutil

from scripts.local_service import COMMAND, local_service, submit, wait

BASE_BYTES = 250e6
"""What a process may take before any model counts."""
CHECK_GOAL = 3
CLASSES = 10
ROWS = 80

Shapes = dict[str, tuple[int, ...]]


@dataclass(frozen=True)
class Scenario:
    config: dict[str, Any]
    goal: float


SCENARIOS = {
    "AdamW": Scenario({"epochs": 2, "batch_size": 16, "early_stopping": {"patience": 5}}, goal=7),
    "new head": Scenario({"epochs": 2, "batch_size": 16, "replace_head": True, "freeze": ["*"]}, goal=3),
}


def dense() -> tuple[str, Shapes, np.ndarray]:
    nodes = "".join(f"d{i} = Gemm(x{i}, w{i}) x{i + 1} = Relu(d{i}) " for i in range(12))
    text = f"(float[n, 2048] x0) => (float[n, {CLASSES}] y) {{ {nodes} y = Gemm(x12, head) }}"
    shapes: Shapes = {f"w{i}": (2048, 2048) for i in range(12)} | {"head": (2048, CLASSES)}
    return text, shapes, np.random.default_rng(0).random((ROWS, 2048), np.float32)


def convolutional() -> tuple[str, Shapes, np.ndarray]:
    nodes = "".join(f"c{i} = Conv<pads = [1, 1, 1, 1]>(x{i}, w{i}) x{i + 1} = Relu(c{i}) " for i in range(21))
    end = "pooled = GlobalAveragePool(x21) flat = Flatten(pooled) y = Gemm(flat, head)"
    text = f"(float[n, 512, 4, 4] x0) => (float[n, {CLASSES}] y) {{ {nodes} {end} }}"
    shapes: Shapes = {f"w{i}": (512, 512, 3, 3) for i in range(21)} | {"head": (512, CLASSES)}
    return text, shapes, np.random.default_rng(0).random((ROWS, 512, 4, 4), np.float32)


def embedding() -> tuple[str, Shapes, np.ndarray]:
    """Half of it is one tensor. Its dropout keeps a new head from training on cached features."""
    nodes = "".join(f"d{i} = MatMul(x{i}, w{i}) x{i + 1} = Tanh(d{i}) " for i in range(24))
    start = "looked_up = Gather(table, ids) x0 = Dropout(looked_up)"
    end = "mean = ReduceMean<axes = [1], keepdims = 0>(x24) y = Gemm(mean, head)"
    text = f"(int64[n, 8] ids) => (float[n, {CLASSES}] y) {{ {start} {nodes} {end} }}"
    shapes: Shapes = {f"w{i}": (1024, 1024) for i in range(24)} | {"table": (24_000, 1024), "head": (1024, CLASSES)}
    return text, shapes, np.random.default_rng(0).integers(24_000, size=(ROWS, 8))


MODELS: dict[str, Callable[[], tuple[str, Shapes, np.ndarray]]] = {
    "dense": dense,
    "convolutional": convolutional,
    "embedding": embedding,
}


def write_files(name: str, folder: Path) -> dict[str, Path]:
    text, shapes, x = MODELS[name]()
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {name} {text}')
    rng = np.random.default_rng(0)
    for key, shape in shapes.items():
        weight = rng.standard_normal(shape, np.float32) * np.float32(0.02)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, key))
    files = {"model": folder / "model.onnx", "dataset": folder / "data.npz"}
    onnx.save(model, files["model"])
    np.savez(files["dataset"], x=x, y=np.arange(ROWS) % CLASSES)
    return files


@contextmanager
def peaks_of_children() -> Iterator[dict[str, int]]:
    """Collect the kernel's own high-water mark, mapped pages included, of the API's children and of the worker's."""
    peaks = {"check": 0, "job": 0}
    done = threading.Event()

    def watch() -> None:
        (keeper,) = psutil.Process().children()
        (api,) = keeper.children()
        while not done.wait(0.05):
            for process in api.children(recursive=True):
                with suppress(psutil.Error, OSError, IndexError):
                    family = [item for item in (process, *process.parents()[:2]) if item != api]
                    role = "job" if any("app.cli.embedded" in item.cmdline() for item in family) else "check"
                    status = Path(f"/proc/{process.pid}/status").read_text()
                    peaks[role] = max(peaks[role], 1024 * int(re.findall(r"VmHWM:\s+(\d+)", status)[0]))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield peaks
    finally:
        done.set()
        watcher.join()


def main(command: str, models: list[str], engines: list[str]) -> bool:
    """Return whether every goal is met."""
    print("| Model | Job | Engine | Check | Job | Resumed |\n|---|---|---|---|---|---|")
    all_met = True
    for name in models:
        with tempfile.TemporaryDirectory() as folder, local_service(command=command) as client:
            files = write_files(name, Path(folder))
            size = files["model"].stat().st_size
            for title, scenario in SCENARIOS.items():
                for engine in engines:
                    with peaks_of_children() as first:
                        job = wait(client, submit(client, scenario.config | {"engine": engine}, **files).json())
                    with peaks_of_children() as second:
                        job = wait(client, client.post(f"/v1/jobs/{job['id']}/resume", json={"epochs": 3}).json())
                    if job["status"] != "succeeded":
                        sys.exit(f"The job failed: {job['error']}")
                    client.delete(f"/v1/jobs/{job['id']}")
                    check, *runs = (
                        (peak - BASE_BYTES) / size for peak in (first["check"], first["job"], second["job"])
                    )
                    all_met &= check <= CHECK_GOAL and max(runs) <= scenario.goal
                    print(f"| {name} | {title} | {engine} | {check:.1f} | {runs[0]:.1f} | {runs[1]:.1f} |", flush=True)
    return all_met


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--command", default=COMMAND, help="another installation's `onnxfit`")
    parser.add_argument("--models", nargs="+", choices=list(MODELS), default=list(MODELS))
    parser.add_argument("--engines", nargs="+", default=["ondevice", "portable"])
    options = parser.parse_args()
    sys.exit(not main(options.command, options.models, options.engines))
