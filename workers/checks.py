"""What a child process checks: an upload or a job before the API accepts it, and the devices before they are used."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from onnxfit.config.spec import JobSpec
from onnxfit.core.errors import Refusal, Upload
from onnxfit.core.uploads import ModelFiles
from onnxfit.data.formats import describe_dataset
from onnxfit.jobs.example import write_example
from onnxfit.jobs.kinds import plan_job
from onnxfit.jobs.model_report import describe_model
from onnxfit.jobs.pictures import write_batch
from onnxfit.jobs.text_example import write_text_example
from onnxfit.jobs.trial import run_trial
from onnxfit.jobs.trial_of_loops import try_loops
from onnxfit.model.export import write_model
from onnxfit.model.network import Network
from onnxfit.model.reference import confirm_repairs_without_data
from onnxfit.model.two_files import written_files
from onnxfit.runtime.cuda import list_gpus
from onnxfit.runtime.sessions import check_device
from workers.reading import describe_reading

__all__ = [
    "check_device",
    "describe_dataset",
    "describe_reading",
    "describe_uploads",
    "inspect_all",
    "inspect_model",
    "list_gpus",
    "preview",
    "run_trial",
    "try_loops",
    "write_example",
    "write_repaired",
    "write_text_example",
]


def inspect_model(files: ModelFiles) -> dict[str, Any]:
    return describe_model(Network.load(files))


def preview(spec: JobSpec, folder: Path, network: Network | None = None) -> dict[str, Any]:
    """Return the job's record, and the artifacts that it has before it starts. They are written into `folder`."""
    network = network or Network.load(spec.model, spec.config.batchnorm.layers)
    plan = plan_job(spec, network)
    return {"record": plan.record(), "artifacts": list(write_batch(plan, spec, network, folder).values())}


def inspect_all(spec: JobSpec, folder: Path, new: Collection[Upload]) -> dict[str, Any]:
    """Return the job's preview, and the reports of the uploads that are `new`."""
    network = Network.load(spec.model)
    reports = describe_uploads(spec, new, network)
    # `batchnorm.layers` can change a repair, which the model's own report must not show.
    return reports | {"job": preview(spec, folder, None if spec.config.batchnorm.layers else network)}


def describe_uploads(spec: JobSpec, new: Collection[Upload], network: Network | None) -> dict[str, Any]:
    reports = {}
    if "model" in new:
        reports["model"] = describe_model(network or Network.load(spec.model))
    if "dataset" in new:
        reports["dataset"] = describe_dataset(spec.dataset, spec.config.data)
    if spec.validation and "validation" in new:
        try:
            reports["validation"] = describe_dataset(spec.validation, spec.config.data)
        except Refusal as refusal:
            raise refusal.reworded(f"In the validation data: {refusal.detail}", upload="validation") from refusal
    return reports


def write_repaired(files: ModelFiles, path: Path) -> dict[str, Path]:
    network = Network.load(files)
    confirm_repairs_without_data(network)
    write_model(network.returned_model, {}, path)
    return written_files(path)
