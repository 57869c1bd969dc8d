"""The peak memory of the check at submit and of the job, as multiples of the model's size.

Three models of 200 MB are trained in full and with a new head, and one of 3 GB with LoRA.
"""

import argparse
import re
import sys
import tempfile
import threading
import time
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx
import numpy as np
import onnx
import onnxruntime
import psutil

from scripts.local_service import COMMAND, local_service, submit, train, wait

BASE_BYTES = 250e6
"""What a process may take before any model counts."""
CHECK_GOAL = 3
CLASSES = 10
ROWS = 80
LORA = {"lora": {}, "epochs": 2, "batch_size": 8, "validation_split": 0}
LORA_GOAL = 2
"""Of the whole peak, with nothing subtracted."""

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


def write_three_gigabytes(folder: Path) -> dict[str, Path]:
    """A table and 22 residual blocks of a transformer's kind, whose weights go straight into the sidecar."""
    width, blocks, tokens = 2048, 22, 8000
    nodes = "".join(
        f"n{i} = LayerNormalization(x{i}, scale) u{i} = MatMul(n{i}, up{i}) a{i} = Tanh(u{i}) "
        f"d{i} = MatMul(a{i}, down{i}) x{i + 1} = Add(x{i}, d{i}) "
        for i in range(blocks)
    )
    end = f"mean = ReduceMean<axes = [1], keepdims = 0>(x{blocks}) y = Gemm(mean, head)"
    text = f"(int64[n, 4] ids) => (float[n, {CLASSES}] y) {{ x0 = Gather(table, ids) {nodes} {end} }}"
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> blocks {text}')
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(width, np.float32), "scale"))
    shapes: Shapes = {"table": (tokens, width), "head": (width, CLASSES)}
    for i in range(blocks):
        shapes |= {f"up{i}": (width, 4 * width), f"down{i}": (4 * width, width)}

    files = {"model": folder / "model.onnx", "model_data": folder / "model.onnx.data", "dataset": folder / "data.npz"}
    rng = np.random.default_rng(0)
    with files["model_data"].open("wb") as sidecar:
        for name, shape in shapes.items():
            tensor = model.graph.initializer.add(name=name, dims=shape, data_type=onnx.TensorProto.FLOAT)
            tensor.data_location = onnx.TensorProto.EXTERNAL
            tensor.external_data.add(key="location", value=files["model_data"].name)
            tensor.external_data.add(key="offset", value=str(sidecar.tell()))
            ((rng.random(shape, np.float32) - 0.5) / 50).tofile(sidecar)
    onnx.save(model, files["model"])
    np.savez(files["dataset"], ids=rng.integers(tokens, size=(16, 4)), y=np.arange(16) % CLASSES)
    return files


def loss_in_the_runtime(client: httpx.Client, job_id: str, dataset: Path, folder: Path) -> float:
    """Download the job's two files, and compute the cross-entropy from them in a plain session."""
    with client.stream("GET", f"/v1/jobs/{job_id}/model.zip") as response, (folder / "model.zip").open("wb") as file:
        file.writelines(response.raise_for_status().iter_bytes())
    with zipfile.ZipFile(folder / "model.zip") as archive:
        archive.extractall(folder / "result")
    data = np.load(dataset)
    (logits,) = onnxruntime.InferenceSession(folder / "result/model.onnx").run(None, {"ids": data["ids"]})
    return float(np.mean(np.logaddexp.reduce(logits, axis=1) - logits[np.arange(len(logits)), data["y"]]))


@contextmanager
def peaks_of_children(poll_seconds: float = 0.05) -> Iterator[dict[str, int]]:
    """Collect the kernel's own high-water mark, mapped pages included, of the API's children and of the worker's."""
    peaks = {"check": 0, "job": 0}
    done = threading.Event()

    def watch() -> None:
        (keeper,) = psutil.Process().children()
        (api,) = keeper.children()
        while not done.wait(poll_seconds):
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


def measure_small(command: str, models: list[str], engines: list[str]) -> bool:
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


def measure_lora(command: str, engines: list[str]) -> bool:
    """Return whether the goal is met, by a result that has learned and gives the reported loss."""
    print("| Engine | Model | Check | Job | Time | Loss before | After | In a plain session | Checkpoint |")
    print("|---|---|---|---|---|---|---|---|---|")
    all_met = True
    with tempfile.TemporaryDirectory() as folder, local_service(command=command) as client:
        files = write_three_gigabytes(Path(folder))
        size = files["model_data"].stat().st_size
        for engine in engines:
            started = time.monotonic()
            with peaks_of_children(poll_seconds=0.5) as peaks:
                job = train(client, LORA | {"engine": engine}, **files)
            seconds = time.monotonic() - started
            route = f"/v1/jobs/{job['id']}"
            metrics = client.get(f"{route}/artifacts/report.json").json()["metrics"]
            before, after = metrics["before"]["loss"], metrics["after"]["loss"]
            deployed = loss_in_the_runtime(client, job["id"], files["dataset"], Path(folder))
            checkpoint = int(client.head(f"{route}/artifacts/checkpoint").headers["content-length"])
            client.delete(route)
            all_met &= max(peaks.values()) <= LORA_GOAL * size and after < before and abs(deployed - after) < 1e-3
            print(
                f"| {engine} | {size / 1e9:.2f} GB | {peaks['check'] / size:.2f} | {peaks['job'] / size:.2f} | "
                f"{seconds:.0f} s | {before:.4f} | {after:.4f} | {deployed:.4f} | {checkpoint / 1e6:.0f} MB |",
                flush=True,
            )
    return all_met


def main(command: str, models: list[str], engines: list[str]) -> bool:
    small = [name for name in models if name in MODELS]
    all_met = measure_small(command, small, engines) if small else True
    if "lora" in models:
        all_met &= measure_lora(command, engines)
    return all_met


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--command", default=COMMAND, help="another installation's `onnxfit`")
    parser.add_argument("--models", nargs="+", choices=[*MODELS, "lora"], default=[*MODELS, "lora"])
    parser.add_argument("--engines", nargs="+", default=["ondevice", "portable"])
    options = parser.parse_args()
    sys.exit(not main(options.command, options.models, options.engines))
