"""The files that `make exports` writes."""

import json
from pathlib import Path

import onnx

FOLDER = Path(__file__).with_name("models")
NAMES = sorted(path.stem for path in FOLDER.glob("*.onnx"))


def export_files(name):
    """Return the model and its sidecar, if it has one, by their field in the form."""
    files = {"model": FOLDER / f"{name}.onnx", "model_data": FOLDER / f"{name}.onnx.data"}
    return {field: path for field, path in files.items() if path.exists()}


def source_of(name):
    """Return what the framework said about the network that was exported."""
    return json.loads((FOLDER / f"{name}.json").read_text())


def loadable(name):
    """Return an export under an opset that every runtime loads. Its standard operators are all older than that."""
    model = onnx.load(FOLDER / f"{name}.onnx")
    for entry in model.opset_import:
        entry.version = min(entry.version, 21)
    return model
