"""report.json: the metrics before and after, the repairs, and how far each layer's statistics moved."""

from dataclasses import asdict
from typing import Any

import numpy as np

from onnxfit import __version__
from onnxfit.core.arrays import Array, Arrays
from onnxfit.engines.state import State
from onnxfit.model.batchnorm.layer import Layer
from onnxfit.training.metrics import Evaluation
from onnxfit.training.plan import Plan

FORMAT_VERSION = 1


def describe_job(plan: Plan, before: Arrays, state: State) -> dict[str, Any]:
    after = state.tensors
    return {
        "format": FORMAT_VERSION,
        "onnxfit": __version__,
        "config": plan.config.model_dump(mode="json"),
        "data": plan.describe_data(),
        "steps": state.step,
        "trained": list(state.trained),
        "repairs": [{"node": layer.name, "detail": text} for layer in plan.network.layers for text in layer.repairs],
        "batchnorm": [_describe_layer(layer, plan, before, after) for layer in plan.network.layers],
        "warnings": [asdict(notice) for notice in plan.notices],
    }


def describe_metrics(evaluation: Evaluation | None) -> dict[str, Any] | None:
    if evaluation is None:
        return None
    return {**evaluation.headline(), "rows": evaluation.rows, "outputs": evaluation.outputs}


def _describe_layer(layer: Layer, plan: Plan, before: Arrays, after: Arrays) -> dict[str, Any]:
    entry = layer.describe() | {"restored": layer.restored}
    if layer.role != "running":
        return entry | {"mode": "stateless"}
    (old_mean, old_variance), (new_mean, new_variance) = (
        (tensors[layer.mean].astype(float), tensors[layer.variance].astype(float)) for tensors in (before, after)
    )
    epsilon = max(layer.epsilon, 1e-12)
    drift = {
        "mean": _root_mean_square((new_mean - old_mean) / np.sqrt(old_variance + epsilon)),
        "variance": _root_mean_square(np.log((new_variance + epsilon) / (old_variance + epsilon))),
    }
    momentum = plan.config.batchnorm.momentum
    return entry | {
        "mode": "train" if layer in plan.updating else "frozen",
        "momentum": layer.momentum if momentum is None else momentum,
        "tensors": {"mean": layer.mean, "variance": layer.variance},
        "drift": drift,
        "before": {"mean": old_mean.tolist(), "variance": old_variance.tolist()},
        "after": {"mean": new_mean.tolist(), "variance": new_variance.tolist()},
    }


def _root_mean_square(values: Array) -> float:
    return float(np.sqrt(np.mean(values**2)))
