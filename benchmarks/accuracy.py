"""What training, restoring and recalibrating BatchNormalization are worth, through the REST API.

Every accuracy is that of the downloaded model.onnx on the 10,000 test images, run here by ONNX Runtime.
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

import httpx
import numpy as np
import onnx

from benchmarks import MODELS, fashion_mnist
from onnxfit.core.arrays import Array

import onnxruntime  # isort: skip  (after onnxfit, which turns its telemetry off)

from onnxfit.jobs.example import small_cnn
from scripts.local_service import artifact, local_service, train


def accuracy(model: bytes, images: Array, labels: Array) -> float:
    session = onnxruntime.InferenceSession(model)
    port = session.get_inputs()[0]
    rows = port.shape[0] if isinstance(port.shape[0], int) else 500
    outputs = [session.run(None, {port.name: images[i : i + rows]})[0] for i in range(0, len(images), rows)]
    return float((np.concatenate(outputs).argmax(axis=1) == labels).mean())


def report(title: str, value: float, target: float | None = None) -> bool:
    met = target is None or value >= target
    verdict = "" if target is None else f"  (target {target:.3f}: {'met' if met else 'MISSED'})"
    print(f"{title:58} {value:.3f}{verdict}", flush=True)
    return met


def small_cnn_results(client: httpx.Client, folder: Path) -> list[bool]:
    (images, labels), (test_images, test_labels) = fashion_mnist.load("train"), fashion_mnist.load("t10k")
    model, data = folder / "cnn.onnx", folder / "data.npz"
    onnx.save(small_cnn(side=28), model)
    np.savez(data, x=images, y=labels)
    job = train(client, {"epochs": 1, "batch_size": 64, "validation_split": 0}, model=model, dataset=data)
    model.write_bytes(trained := artifact(client, job, "model.onnx"))
    clean = accuracy(trained, test_images, test_labels)

    np.savez(data, x=images[:2048] / 4)
    recalibrated = artifact(client, train(client, {"task": "recalibrate"}, model=model, dataset=data), "model.onnx")
    return [
        report(f"Small CNN, one epoch ({job['engine']})", clean, 0.885),
        report("  on images dimmed to a quarter", accuracy(trained, test_images / 4, test_labels)),
        report("  recalibrated on 2,048 of those", accuracy(recalibrated, test_images / 4, test_labels), clean - 0.01),
    ]


def resnet_results(client: httpx.Client, folder: Path) -> list[bool]:
    (images, labels), (test_images, test_labels) = fashion_mnist.load("train", 3200), fashion_mnist.load("t10k")
    np.savez(folder / "data.npz", x=fashion_mnist.as_photos(images, 64), y=labels)
    files = {"model": MODELS / "resnet18.onnx", "model_data": MODELS / "resnet18.onnx.data"}
    one_epoch = {"epochs": 1, "validation_split": 0}
    runs: list[tuple[str, dict[str, Any], float | None]] = [
        ("ResNet-18, default export, default settings", {}, 0.84),
        ("  one epoch", one_epoch, 0.84),
        ("  one epoch, restore_folded off", one_epoch | {"batchnorm": {"restore_folded": False}}, None),
    ]
    results = []
    for title, config, target in runs:
        job = train(client, config | {"replace_head": True}, dataset=folder / "data.npz", **files)
        model = artifact(client, job, "model.onnx")
        results.append(report(title, accuracy(model, fashion_mnist.as_photos(test_images, 64), test_labels), target))
    return results


if __name__ == "__main__":
    with local_service() as client, tempfile.TemporaryDirectory() as folder:
        sys.exit(not all([*small_cnn_results(client, Path(folder)), *resnet_results(client, Path(folder))]))
