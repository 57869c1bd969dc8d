"""Trains a BatchNorm CNN on handwritten digits through the REST API, then fine-tunes it on faded copies of them.

It also leaves the files of the README's examples.

The images are scikit-learn's copy of "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak.
"""

import json
import sys
from pathlib import Path

import httpx
import numpy as np
import onnx
from PIL import Image
from sklearn.datasets import load_digits

from onnxfit.core.arrays import Array
from onnxfit.jobs.example import small_cnn
from onnxfit.jobs.text_example import write_text_example
from scripts.local_service import artifact, local_service, train


def run(client: httpx.Client, title: str, model: Path, dataset: Path, result: Path) -> None:
    job = train(client, {"epochs": 5}, model=model, dataset=dataset)
    result.mkdir(exist_ok=True)
    for entry in client.get(f"/v1/jobs/{job['id']}/artifacts").json()["data"]:
        (result / entry["name"]).write_bytes(artifact(client, job, entry["name"]))
    report = json.loads((result / "report.json").read_text())
    before = report["metrics"]["before"]
    after = report["metrics"]["after"]
    print(f"\n{title} ({job['engine']} engine, {report['steps']} steps)")
    print(f"  accuracy on {after['rows']} held-out images: {before['accuracy']:.3f} -> {after['accuracy']:.3f}")
    for layer in report["batchnorm"]:
        mean = layer["drift"]["mean"]
        factor = np.exp(layer["drift"]["variance"])
        print(f"  {layer['name']}: running mean moved by {mean:.2f} deviations, variance by a factor of {factor:.1f}")
    print(f"  artifacts: {result}/")


def write_pictures(folder: Path, images: Array, labels: Array) -> None:
    """Save a folder for each class."""
    for row, (image, label) in enumerate(zip(images, labels, strict=True)):
        path = folder / str(label) / f"{row:04}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray((255 * image[0]).round().astype(np.uint8)).save(path)


def write_text_files(folder: Path) -> None:
    (folder / "classifier").mkdir(exist_ok=True)
    for name in ("classifier/model.onnx", "classifier/tokenizer.json", "messages.csv"):
        write_text_example(folder / name)


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    digits = load_digits()
    images = (digits.images[:, None] / 16).astype(np.float32)
    onnx.save(small_cnn(side=8), folder / "cnn.onnx")
    np.savez(folder / "digits.npz", x=images, y=digits.target)
    np.savez(folder / "faded.npz", x=0.6 + 0.2 * images, y=digits.target)
    write_pictures(folder / "digits", images, digits.target)
    write_text_files(folder)
    with local_service() as client:
        run(client, "Trained on digits", folder / "cnn.onnx", folder / "digits.npz", folder / "trained")
        run(client, "Fine-tuned on faded digits", folder / "trained/model.onnx", folder / "faded.npz", folder / "tuned")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "demo-output"))
