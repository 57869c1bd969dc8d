"""Every choice that was made about the data, for the job, for report.json and for the model's metadata."""

import json
from typing import Any

import onnx_ir as ir
from pydantic import TypeAdapter, ValidationError

from onnxfit.config.loss import EITHER_ACTIVATION, LossConfig, LossName, OutputLoss, is_plain, plain_loss, terms_of
from onnxfit.data.dataset import Dataset
from onnxfit.data.matching import Feed
from onnxfit.model.classes import CLASS_NAMES_KEY
from onnxfit.model.inputs import PREPROCESSING_KEY

FORMAT_VERSION = 1
LOSSES_KEY = "onnxfit.losses"
"""In a trained model's metadata: the loss of each output, which tells classes from amounts."""

_LOSSES = TypeAdapter(dict[str, OutputLoss])
_TEXT_TABLE = ("encoding", "delimiter", "decimal", "header", "skipped_rows")


def describe_data(
    dataset: Dataset, feeds: dict[str, Feed], targets: dict[str, str], class_names: list[str] | None
) -> dict[str, Any]:
    """`targets` names the array of each output that has one."""
    recorded = dataset.choices.get("recorded", {})
    inputs = {name: {"source": feed.column.source} | feed.describe() | recorded for name, feed in feeds.items()}
    if dataset.choices.get("header") and (features := dataset.choices.get("features")):
        inputs = {name: described | {"features": features} for name, described in inputs.items()}
    return {
        "format": dataset.format,
        "inputs": inputs,
        "targets": targets,
        "class_names": class_names,
        "table": {key: dataset.choices.get(key) for key in _TEXT_TABLE} if dataset.format == "csv" else None,
    }


def model_metadata(dataset: Dataset, feeds: dict[str, Feed], described: dict[str, Any]) -> dict[str, str]:
    """Arrays that were used as they came say nothing about raw data, so they leave the preprocessing as it is."""
    metadata = {}
    if described["class_names"]:
        metadata[CLASS_NAMES_KEY] = json.dumps(described["class_names"], ensure_ascii=False)
    preparations = [feed.preparation for feed in feeds.values()]
    if dataset.is_table or any(item.scales or item.are_pixels or item.to_bgr for item in preparations):
        entry = {"format": FORMAT_VERSION, "inputs": described["inputs"], "targets": described["targets"]}
        metadata[PREPROCESSING_KEY] = json.dumps(entry, ensure_ascii=False)
    return metadata


def losses_metadata(losses: dict[str, list[LossConfig]]) -> dict[str, str]:
    """A plain loss is recorded by its name. Of other terms, nothing is kept that is about one dataset."""

    def described(term: LossConfig) -> dict[str, Any]:
        keys = {"name", "weight", *(["activation"] if term.name in EITHER_ACTIVATION else [])}
        return term.model_dump(include=keys | {"gamma"} if term.name == "focal" else keys)

    entry = {name: terms[0].name if is_plain(terms) else list(map(described, terms)) for name, terms in losses.items()}
    return {LOSSES_KEY: json.dumps(entry, ensure_ascii=False)}


def trained_losses(model: ir.Model) -> dict[str, LossName]:
    """Return the plain loss that tells what each output means, as far as the model's metadata says."""
    names = {output: plain_loss(terms_of(loss)).name for output, loss in recorded_losses(model).items()}
    return {output: name for output, name in names.items() if name != "auto"}


def recorded_losses(model: ir.Model) -> dict[str, OutputLoss]:
    """Return the loss that onnxfit last trained each of the model's outputs with."""
    try:
        losses = _LOSSES.validate_json(model.metadata_props.get(LOSSES_KEY, "{}"))
    except ValidationError:  # an upload's metadata may hold anything
        return {}
    outputs = {value.name for value in model.graph.outputs}
    return {output: loss for output, loss in losses.items() if output in outputs}
