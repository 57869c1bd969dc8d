"""Every choice that was made about the data, for the job, for report.json and for the model's metadata."""

import json
from typing import Any

import onnx_ir as ir

from onnxfit.model.classes import CLASS_NAMES_KEY
from onnxfit.model.inputs import PREPROCESSING_KEY
from onnxfit.training.objective import Objective

FORMAT_VERSION = 1
_TEXT_TABLE = ("encoding", "delimiter", "decimal", "header", "skipped_rows")


def describe_data(objective: Objective) -> dict[str, Any]:
    dataset = objective.data
    features = dataset.choices.get("features") if dataset.choices.get("header") else None
    inputs = {
        name: {"source": feed.column.source} | feed.describe() | ({"features": features} if features else {})
        for name, feed in objective.feeds.items()
    }
    return {
        "format": dataset.format,
        "inputs": inputs,
        "targets": {output: settings.target for output, settings in objective.settings.items() if settings.target},
        "class_names": objective.class_names,
        "table": {key: dataset.choices.get(key) for key in _TEXT_TABLE} if dataset.format == "csv" else None,
    }


def write_metadata(model: ir.Model, objective: Objective) -> None:
    """Arrays that were used as they came say nothing about raw data, so they leave the metadata as it is."""
    described = describe_data(objective)
    if objective.class_names:
        model.metadata_props[CLASS_NAMES_KEY] = json.dumps(objective.class_names, ensure_ascii=False)
    as_it_came = not any(
        feed.preparation.scales or feed.preparation.are_pixels or feed.preparation.to_bgr
        for feed in objective.feeds.values()
    )
    if not as_it_came or objective.data.is_table:
        entry = {"format": FORMAT_VERSION, "inputs": described["inputs"], "targets": described["targets"]}
        model.metadata_props[PREPROCESSING_KEY] = json.dumps(entry, ensure_ascii=False)
