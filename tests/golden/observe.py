"""Runs a golden job over HTTP, and gathers what its user sees."""

import json
from pathlib import Path

import onnx

from scripts.local_service import artifact, train
from tests.exports.files import export_files

RESULTS = Path(__file__).with_name("results")


def observe(client, golden, folder, **settings):
    """Return the job's figures, and the float tensors of the model that it made."""
    files = export_files(golden.export) | {"dataset": golden.write_dataset(folder)}
    job = train(client, golden.config | settings, **files)
    report = json.loads(artifact(client, job, "report.json"))
    model = onnx.load_model_from_string(artifact(client, job, "model.onnx"))
    figures = {
        "config": {key: value for key, value in job["config"].items() if key not in ("engine", "device")},
        "data": job["data"],
        "warnings": sorted({warning["code"] for warning in job["warnings"]}),
        "baseline": job["baseline"],
        "metrics": job["metrics"],
        "curve": client.get(f"/v1/jobs/{job['id']}/metrics").json()["data"],
        "report": {key: report[key] for key in ("steps", "trained", "metrics", "epochs", "best_epoch")},
        "batchnorm": [_layer_figures(layer) for layer in report["batchnorm"]],
        "metadata": {entry.key: json.loads(entry.value) for entry in model.metadata_props if _is_ours(entry.key)},
    }
    return figures, float_tensors(model)


def float_tensors(model):
    arrays = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    return {name: array for name, array in arrays.items() if array.dtype.kind == "f"}


def _layer_figures(layer):
    return {key: layer[key] for key in ("name", "mode", "restored", "momentum", "drift")}


def _is_ours(key):
    return key in ("class_names", "onnxfit.preprocessing")
