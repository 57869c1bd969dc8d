"""What a job's weights and graph say about the rates that suit it."""

import math
from dataclasses import dataclass
from statistics import median

import numpy as np

from onnxfit.adapters.lora.adapter import Lora
from onnxfit.adapters.lora.layers import find_layers
from onnxfit.core.arrays import Array
from onnxfit.model.edit import name_of
from onnxfit.model.parameters import Parameter
from onnxfit.model.slots import is_lookup, is_normalization
from onnxfit.runtime.errors import runtime_errors_refused
from onnxfit.training.rates.evidence import corner, has_alike_rows, is_untrained_layer, root_mean_square
from onnxfit.training.rates.head import Head, is_convolution, is_matrix
from onnxfit.training.setup import Setup

_READ_MATRICES = 32
_FEATURE_ROWS = 3


@dataclass(frozen=True)
class Body:
    """The trained layers in front of the head."""

    is_pretrained: bool
    is_convolutional: bool
    is_normalised: bool
    """Most convolutions have a normalisation that follows their scale. Frozen statistics do not."""
    weights: int
    """In its matrices. Tables do not count, as a step reads few of their rows."""
    typical_weight: float
    """The root mean square of the median matrix."""
    typical_filter: float
    """The L2 norm of one filter of the median matrix."""


@dataclass(frozen=True)
class Features:
    """What the head reads."""

    count: int
    norm: float
    """Of one row's, or one position's."""


def body_of(setup: Setup, head: Head) -> Body:
    matrices = [p for p in setup.network.parameters.values() if is_matrix(p)]
    matrices = [p for p in matrices if p.name not in head.parameters] or matrices
    lookups = {node.name for node in setup.network.model.graph.all_nodes() if is_lookup(node)}
    trained = [p for p in matrices if p.name in setup.trained and p.node not in lookups]
    kernels = [p for p in trained if is_convolution(p.op)]
    is_convolutional = _size(kernels) > _size(trained) / 2

    votes = [has_alike_rows(array) for array in _some(setup, trained or matrices)]
    measured = _some(setup, kernels if is_convolutional else trained)
    scales = [(scale, array.size / len(array)) for array in measured if (scale := root_mean_square(corner(array)))]
    return Body(
        is_pretrained=sum(votes) >= max(1, len(votes) / 2),
        is_convolutional=is_convolutional,
        is_normalised=_normalisations(setup) >= max(1, len(kernels) / 2),
        weights=_size(trained),
        typical_weight=median([scale for scale, _ in scales] or [0]),
        typical_filter=median([scale * math.sqrt(inputs) for scale, inputs in scales] or [0]),
    )


def adapted_body(setup: Setup, lora: Lora) -> Body:
    """Return the frozen layers that get a low-rank update. LoRA is for pretrained ones."""
    weights = {update.weight for update in lora.updates}
    layers = [layer for layer in find_layers(setup.network.model) if layer.weight_name in weights]
    size = sum(layer.size for layer in layers)
    return Body(
        is_pretrained=True,
        is_convolutional=sum(layer.size for layer in layers if layer.is_convolution) > size / 2,
        is_normalised=False,
        weights=size,
        typical_weight=0,
        typical_filter=0,
    )


def features_of(setup: Setup, head: Head) -> Features | None:
    """Measure the head's largest input on the first rows. None if no input can be measured."""
    rows = setup.batching.own_rows or _FEATURE_ROWS
    batch = setup.training.first(rows, setup.input_names)
    forward = setup.forward(setup.network.inference_model)
    inputs = forward.inputs_like(batch, rows)
    forward(inputs)
    wanted = {name_of(value): x for value, x in forward.values.items() if value.name in head.features}
    if not wanted:
        return None
    with runtime_errors_refused():
        measured = forward.runner(inputs, {f"onnxfit/features/{name}": x for name, x in wanted.items()})(batch)
    found = []
    for name, values in zip(wanted, measured.values(), strict=True):
        if values.dtype.kind == "f" and values.ndim > 1 and values.any() and np.isfinite(values).all():
            count = values.shape[head.features[name]]
            found.append(Features(count, root_mean_square(values) * math.sqrt(count)))
    return max(found, key=lambda features: features.norm, default=None)


def is_untrained(setup: Setup, head: Head) -> bool:
    """Return whether the upload came with a head that has yet to learn, as one put on a backbone has."""
    parameters = [setup.network.parameters[name] for name in head.parameters]
    matrices = [setup.tensors[p.name] for p in parameters if is_matrix(p)]
    vectors = [setup.tensors[p.name].astype(np.float32) for p in parameters if not is_matrix(p)]
    return is_untrained_layer(matrices, vectors)


def _size(parameters: list[Parameter]) -> int:
    return sum(math.prod(p.shape) for p in parameters)


def _some(setup: Setup, parameters: list[Parameter]) -> list[Array]:
    """Return the values of a few of the parameters, from all depths."""
    chosen = np.unique(np.linspace(0, len(parameters) - 1, min(len(parameters), _READ_MATRICES)).astype(int))
    return [setup.tensors[parameters[index].name] for index in chosen]


def _normalisations(setup: Setup) -> int:
    frozen = {layer.name for layer in setup.network.running_layers} - {layer.name for layer in setup.updating}
    return sum(is_normalization(node) and node.name not in frozen for node in setup.network.model.graph)
