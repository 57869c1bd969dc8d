"""Notices features on wildly different scales. No one learning rate suits all the weights that read them."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from onnxfit.adapters.standardization import Standardization
from onnxfit.compiler.backend import PLAIN
from onnxfit.config.job import Config
from onnxfit.core.arrays import Array, Arrays
from onnxfit.core.errors import Notice, Refusal, Remedy
from onnxfit.core.ports import Port
from onnxfit.data.examples import Column, Examples
from onnxfit.model.flow import data_inputs
from onnxfit.objectives.objective import Decision
from onnxfit.runtime.sessions import CPU
from onnxfit.training.evaluation import Evaluator
from onnxfit.training.setup import Setup

_SAMPLE_VALUES = 1 << 22
_WILD_RATIO = 100
_PROBE_ROWS = 128
_CLEARLY_BETTER = 0.8
_KEEP_SCALES = ("Identity", "Cast", "Dropout", "Flatten", "Reshape", "Transpose", "Squeeze", "Unsqueeze", "Concat")
_LAYERS_BY_TRAILING_AXES = {
    0: ("Gemm", "MatMul", "FusedGemm", "FusedMatMul", "RNN", "GRU", "LSTM", "LinearClassifier", "LinearRegressor"),
    1: ("Conv", "FusedConv"),
}


@dataclass(frozen=True)
class _Features:
    """An input that reaches a layer as it is."""

    input: str
    trailing_axes: int
    values: Array
    """A sample, with a column for each feature."""


def standardizations(config: Config, decision: Decision) -> list[Standardization]:
    if not config.standardize_features:
        return []
    if found := _raw_features(decision):
        return list(map(_standardization, found))
    detail = (
        "`standardize_features` is for features that go straight into a dense, recurrent or 1-D convolution layer. "
        "This model has none: its inputs are images or ids, or first pass nodes that scale, select or fill them."
    )
    remedies = [Remedy.setting("Leave the inputs as they are", "standardize_features", False)]
    raise Refusal("invalid_config", detail, remedies=remedies, setting="standardize_features")


def scale_notices(setup: Setup, decision: Decision) -> list[Notice]:
    found = [] if setup.config.standardize_features else _raw_features(decision)
    columns = [(item.input, index, column) for item in found for index, column in enumerate(item.values.T)]
    varying = sorted((entry for entry in columns if np.ptp(entry[2])), key=lambda entry: np.ptp(entry[2]))
    if not varying:
        return []
    # A few features that hardly vary, such as the pixels at an image's rim, do no harm.
    narrow = varying[(len(varying) - 1) // 4]
    large = max(varying, key=lambda entry: np.abs(entry[2]).max())
    if np.abs(large[2]).max() <= _WILD_RATIO * np.ptp(narrow[2]) or _was_made_for_them(setup, found):
        return []
    spans = [
        f"feature {index} of {name!r} lies from {column.min():.4g} to {column.max():.4g}"
        for name, index, column in ([large] if large is narrow else [large, narrow])
    ]
    detail = (
        f"The features are on wildly different scales, so training may be slow or poor: {', and '.join(spans)}. "
        "`standardize_features` builds their standardisation into the model."
    )
    return [Notice("feature_scales", detail, (Remedy.setting("Standardise them", "standardize_features", True),))]


def _was_made_for_them(setup: Setup, found: list[_Features]) -> bool:
    """Tell whether the model beats chance on the raw features, and does worse on standardised ones."""
    sample = setup.training.sample(_PROBE_ROWS, seed=0)
    raw = sample.first(len(sample))
    standardized = dict(raw)
    for item in map(_standardization, found):
        shape = (-1, *[1] * item.trailing_axes)
        standardized[item.input] = (raw[item.input] - np.reshape(item.mean, shape)) / np.reshape(item.std, shape)

    evaluator = Evaluator(setup, PLAIN, CPU, on_batch=lambda: None)

    def loss_on(batch: Arrays) -> float:
        columns = {name: Column(name, x, raw[name].dtype, x.shape[1:]) for name, x in batch.items()}
        return evaluator.of_tensors({}, Examples(columns, np.arange(len(sample)))).loss

    order = np.random.default_rng(0).permutation(len(sample))
    mismatched = raw | {name: raw[name][order] for name in setup.input_names}
    return loss_on(raw) < _CLEARLY_BETTER * min(loss_on(standardized), loss_on(mismatched))


def _raw_features(decision: Decision) -> list[_Features]:
    examples = decision.split.training
    found = []
    for value in data_inputs(decision.adapted.network.inference_model.graph):
        port = Port.of(value)
        column = examples.columns.get(port.name)
        if column is None or not (port.dtype and port.dtype.is_floating_point()) or len(column.row_shape) > 2:
            continue
        readers = _first_readers(value)
        for trailing_axes, layers in _LAYERS_BY_TRAILING_AXES.items():
            axis = -1 - trailing_axes
            if not readers.intersection(layers) or len(column.row_shape) <= trailing_axes:
                continue
            size = column.row_shape[axis]
            if port.shape and len(port.shape) > trailing_axes and port.shape[axis] == size:
                sample = examples.sample(max(2, _SAMPLE_VALUES // int(np.prod(column.row_shape))), seed=0)
                values = np.moveaxis(sample.first(len(sample), [port.name])[port.name], axis, -1)
                found.append(_Features(port.name, trailing_axes, values.reshape(-1, size)))
                break
    return found


def _first_readers(value: ir.Value) -> set[str]:
    """Return the first operators that do more with the value than rearrange it."""
    readers = set()
    for node in value.consumers():
        readers |= _first_readers(node.outputs[0]) if node.op_type in _KEEP_SCALES else {node.op_type}
    return readers


def _standardization(features: _Features) -> Standardization:
    """Flags stay 0 and 1: a rare one would become huge."""
    values = features.values
    is_flag = np.isin(values, (0, 1)).all(axis=0)
    mean = np.where(is_flag, 0, values.mean(axis=0, dtype=np.float64))
    std = np.where(is_flag | (np.ptp(values, axis=0) == 0), 1, values.std(axis=0, dtype=np.float64))
    return Standardization(
        input=features.input, trailing_axes=features.trailing_axes, mean=mean.tolist(), std=std.tolist()
    )
