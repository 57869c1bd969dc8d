"""A job's model.onnx, and its report.json: the metrics before and after, the repairs, and each layer's drift."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from onnxfit import __version__
from onnxfit.adapters.lora.adapter import lora_of
from onnxfit.adapters.lora.merging import merge_updates
from onnxfit.core.arrays import Array, Arrays
from onnxfit.core.errors import Notice
from onnxfit.core.json_safe import json_safe
from onnxfit.engines.state import State
from onnxfit.jobs.final_check import FinalCheck
from onnxfit.jobs.run import Run
from onnxfit.model.batchnorm.layer import Layer
from onnxfit.model.early_layer_norm import raise_opset_for_layer_norm
from onnxfit.model.export import lost_in_rounding, write_model
from onnxfit.model.two_files import written_files
from onnxfit.objectives.metrics import Evaluation
from onnxfit.training.evaluation import Evaluator
from onnxfit.training.scaffolds import merge_scaffolds
from onnxfit.training.setup import Setup
from onnxfit.training.unmoved import unmoved_notices

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Results:
    state: State
    before: Evaluation | None
    after: Evaluation | None
    epochs: list[dict[str, float]] = field(default_factory=list)
    best_epoch: int | None = None
    without_gradient: Sequence[str] = ()
    verdicts: Sequence[Notice] = ()


def write_results(run: Run, setup: Setup, evaluator: Evaluator | None, results: Results) -> dict[str, Path]:
    """Write the model and the report of a job that changed a model, and tell the listener what is wrong with it."""
    state = results.state
    model = setup.adapted.deployed_model.clone()
    model.metadata_props.update(run.plan.metadata)
    relabelled = raise_opset_for_layer_norm(model)
    path = run.folder / "model.onnx"
    merged = merge_scaffolds(setup, state.tensors)
    lora = lora_of(setup.adapted)
    unmerged = merge_updates(model, lora, setup.tensors | state.tensors) if lora else []
    clipped = [replace(notice, about="result") for notice in write_model(model, merged, path)]
    lost = lost_in_rounding(model, {name: merged[name] for name in state.trained if name in merged})
    del merged
    notices = [
        *results.verdicts,
        *FinalCheck(setup, evaluator, run.plan.choice, run.folder).confirm(path, state.tensors),
        *relabelled,
        *clipped,
        *unmerged,
        *setup.adapted.remarks(setup.tensors | state.tensors),
        *unmoved_notices(setup, results.without_gradient, lost if state.step else []),
    ]
    run.listener.judged(notices)

    layers = setup.network.layers
    after = setup.tensors | state.tensors
    sections = {
        "steps": state.step,
        "trained": list(state.trained),
        "without_gradient": list(results.without_gradient),
        "repairs": [{"node": layer.name, "detail": text} for layer in layers for text in layer.repairs],
        "batchnorm": [_describe_layer(layer, setup, after) for layer in layers],
        "metrics": describe_metrics(
            run, results.before, results.after, "validation" if setup.validation else "training"
        ),
        "epochs": results.epochs,
        "best_epoch": results.best_epoch,
    }
    return written_files(path) | write_report(run, sections, notices)


def write_report(run: Run, sections: dict[str, Any], notices: Sequence[Notice] = ()) -> dict[str, Path]:
    """Every kind of job has the same keys. Those that `sections` lacks are empty."""
    plan = run.plan
    report = {
        "format": FORMAT_VERSION,
        "onnxfit": __version__,
        "config": plan.config.model_dump(mode="json"),
        "data": plan.data,
        "engine": run.engine,
        "device": run.device.name,
        "warnings": [asdict(notice) for notice in (*plan.notices, *notices)],
        "metric_definitions": [asdict(metric) for metric in plan.objective.metrics()],
        "metrics": describe_metrics(run, None, None, None),
        "steps": 0,
        "trained": [],
        "without_gradient": [],
        "repairs": [],
        "batchnorm": [],
        "epochs": [],
        "best_epoch": None,
    }
    path = run.folder / "report.json"
    path.write_text(json.dumps(json_safe(report | sections), ensure_ascii=False), encoding="utf-8")
    return {"report.json": path}


def describe_metrics(run: Run, before: Evaluation | None, after: Evaluation | None, data: str | None) -> dict[str, Any]:
    """`data` says which rows were measured."""

    def describe(evaluation: Evaluation | None) -> dict[str, Any] | None:
        if evaluation is None:
            return None
        headline = evaluation.headline(run.plan.objective.metrics())
        return {**headline, "rows": evaluation.rows, "outputs": evaluation.outputs}

    return {"before": describe(before), "after": describe(after), "data": data}


def _describe_layer(layer: Layer, setup: Setup, after: Arrays) -> dict[str, Any]:
    entry = layer.describe() | {"restored": layer.restored}
    if layer.role != "running":
        return entry | {"mode": "stateless"}
    old_mean = setup.tensors[layer.mean].astype(float)
    old_variance = setup.tensors[layer.variance].astype(float)
    new_mean = after[layer.mean].astype(float)
    new_variance = after[layer.variance].astype(float)
    epsilon = max(layer.epsilon, 1e-12)
    momentum = setup.config.batchnorm.momentum
    return entry | {
        "mode": "train" if layer in setup.updating else "frozen",
        "momentum": layer.momentum if momentum is None else momentum,
        "tensors": {"mean": layer.mean, "variance": layer.variance},
        "drift": {
            "mean": _root_mean_square((new_mean - old_mean) / np.sqrt(old_variance + epsilon)),
            "variance": _root_mean_square(np.log((new_variance + epsilon) / (old_variance + epsilon))),
        },
        "before": {"mean": old_mean.tolist(), "variance": old_variance.tolist()},
        "after": {"mean": new_mean.tolist(), "variance": new_variance.tolist()},
    }


def _root_mean_square(values: Array) -> float:
    return float(np.sqrt(np.mean(values**2)))
