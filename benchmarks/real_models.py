"""Fine-tunes files from other tools through the REST API, and runs each result in current onnxruntime."""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import httpx
import numpy as np

from benchmarks import MODELS, fashion_mnist
from onnxfit.core.arrays import Arrays
from scripts.local_service import artifact, local_service, train

ROWS, BATCH = 160, 8
DEPLOY = """
import sys, numpy as np, onnxruntime as ort
session, data = ort.InferenceSession(sys.argv[1]), np.load(sys.argv[2])
feeds = {port.name: data[port.name if port.name in data else "x"][:1] for port in session.get_inputs()}
assert all(np.isfinite(output).all() for output in session.run(None, feeds))
print(ort.__version__)
"""


def photos(side: int, channels_last: bool = False) -> Arrays:
    images, labels = fashion_mnist.load("train", ROWS)
    x = fashion_mnist.as_photos(images, side)
    return {"x": x.transpose(0, 2, 3, 1) if channels_last else x, "y": labels}


def turned_photos() -> Arrays:
    turns = np.arange(ROWS) % 4
    return {
        "x": np.stack([np.rot90(x, int(k), (1, 2)) for x, k in zip(photos(224)["x"], turns, strict=True)]),
        "y": turns,
    }


def rows_of_pixels() -> Arrays:
    images, labels = fashion_mnist.load("train", ROWS)
    return {"x": images[:, 0], "y": labels}


def tokens() -> Arrays:
    """Tag each of 100 word pieces with one of the 384 features."""
    ids = np.random.default_rng(0).integers(2000, 2100, (ROWS, 32))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids), "y": ids % 384}


CASES: dict[str, tuple[Callable[[], Arrays], dict[str, Any]]] = {
    "resnet50": (lambda: photos(224), {"replace_head": True}),
    "mobilenetv3": (lambda: photos(224), {"replace_head": True}),
    "efficientnet_b0": (lambda: photos(224), {"replace_head": True}),
    "minilm": (tokens, {"optimizer": {"lr": 1e-4}}),
    "keras_cnn": (lambda: photos(64, channels_last=True), {}),
    "keras_resnet50v2": (lambda: photos(64, channels_last=True), {"optimizer": {"lr": 1e-4}}),
    "keras_rnn": (rows_of_pixels, {}),
    "paddle_orientation": (turned_photos, {}),
}


def fine_tune(client: httpx.Client, name: str, folder: Path, deploy_python: str) -> bool:
    make_data, config = CASES[name]
    files = {"model": MODELS / f"{name}.onnx", "model_data": MODELS / f"{name}.onnx.data", "dataset": folder / "d.npz"}
    np.savez(files["dataset"], allow_pickle=False, **make_data())
    started = time.monotonic()
    config = {"epochs": 2, "batch_size": BATCH} | config
    job = train(client, config, **{field: path for field, path in files.items() if path.exists()})
    seconds = time.monotonic() - started
    losses = [point["loss"] for point in client.get(f"/v1/jobs/{job['id']}/metrics").json()["data"]]
    first, last = np.mean(losses[:5]), np.mean(losses[-5:])

    (folder / "result.onnx").write_bytes(artifact(client, job, "model.onnx"))
    command = [deploy_python, "-c", DEPLOY, str(folder / "result.onnx"), str(files["dataset"])]
    version = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()
    validation = f"{job['baseline']['val_loss']:.2f} -> {job['metrics']['val_loss']:.2f}"
    print(
        f"{name:20} loss {first:.2f} -> {last:.2f}, validation {validation}, batch {job['config']['batch_size']}, "
        f"{seconds:.0f} s, runs in onnxruntime {version}, warnings {[w['code'] for w in job['warnings']]}",
        flush=True,
    )
    return bool(last < first)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--deploy-python", default=sys.executable, help="a Python that has current onnxruntime")
    parser.add_argument("names", nargs="*", default=list(CASES))
    args = parser.parse_args()
    with local_service() as client, tempfile.TemporaryDirectory() as folder:
        fell = [fine_tune(client, name, Path(folder), args.deploy_python) for name in args.names]
    sys.exit(not all(fell))
