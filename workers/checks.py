"""What a child process checks: an upload or a job before the API accepts it, and the devices before they are used."""

from pathlib import Path
from typing import Any

from onnxfit.config.spec import JobSpec
from onnxfit.core.errors import Refusal
from onnxfit.core.uploads import ModelFiles
from onnxfit.data.formats import describe_dataset
from onnxfit.jobs.example import write_example
from onnxfit.jobs.model_report import describe_model
from onnxfit.jobs.trial import run_trial
from onnxfit.model.export import write_model
from onnxfit.model.network import Network
from onnxfit.model.reference import confirm_repairs_without_data
from onnxfit.runtime.cuda import list_gpus
from onnxfit.runtime.sessions import check_device
from onnxfit.training.run import preview

__all__ = [
    "check_device",
    "describe_dataset",
    "inspect_all",
    "inspect_model",
    "list_gpus",
    "preview",
    "run_trial",
    "write_example",
    "write_repaired",
]


def inspect_model(files: ModelFiles) -> dict[str, Any]:
    return describe_model(Network.load(files))


def inspect_all(spec: JobSpec) -> dict[str, Any]:
    reports = {"model": inspect_model(spec.model), "dataset": describe_dataset(spec.dataset, spec.config.data)}
    if spec.validation:
        try:
            reports["validation"] = describe_dataset(spec.validation, spec.config.data)
        except Refusal as refusal:
            raise refusal.reworded(f"In the validation data: {refusal.detail}", upload="validation") from refusal
    return reports | {"job": preview(spec)}


def write_repaired(files: ModelFiles, path: Path) -> None:
    network = Network.load(files)
    confirm_repairs_without_data(network)
    write_model(network.inference_model, {}, path)
