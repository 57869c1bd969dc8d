"""Puts BatchNormalization back where an exporter folded it into a convolution, and folds it again afterwards.

A folded network has lost what kept its activations in range, and fine-tunes badly. The restored layer starts as the
identity: with μ and σ² measured on the user's data, its mean and bias are μ, its variance σ², its scale √(σ² + ε).
"""

import math
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
import onnx_ir as ir

from onnxfit.adapters.adapter import Adaptation, Adapter, Scaffold
from onnxfit.core.arrays import Arrays, Shape
from onnxfit.core.errors import Remedy
from onnxfit.model.batchnorm.layer import DEFAULT_EPSILON, DEFAULT_MOMENTUM, Layer
from onnxfit.model.edit import Editor, attribute, final_uses, input_of, name_of, root, stored
from onnxfit.model.fused_conv import can_unfuse, unfuse
from onnxfit.model.last_layers import LAYERS
from onnxfit.model.names import aliases
from onnxfit.model.network import Network
from onnxfit.model.slots import NORMALIZATIONS

_CONVOLUTIONS = ("Conv", "ConvTranspose")
# As the legacy PyTorch exporter, tf2onnx, ONNX Runtime's optimiser and onnx-simplifier name a folded weight.
_FOLDED_WEIGHT = re.compile(r"onnx::Conv(Transpose)?_\d+|.*_fused_bn.*|.*/merged_input:0|ConvBnFusion_W_.*|_v_\d+")
_BATCHNORM_RESULT = re.compile(r"getitem(_\d+)?")  # the default PyTorch exporter keeps the folded layer's output name
_MIN_VALUES = 8  # a channel; statistics of fewer do more harm than good


class RestoredBatchNorm(Adapter):
    kind: Literal["restored_batchnorm"] = "restored_batchnorm"
    convolutions: list[str]

    def apply(self, network: Network) -> Adaptation:
        with_biases = network.model.clone()
        new_biases = _add_missing_biases(with_biases, self.convolutions)
        model = with_biases.clone()
        for node in _named(model, self.convolutions):
            if can_unfuse(node):  # the layer belongs in front of the activation
                unfuse(model, node)
        restored = _insert_layers(model, self.convolutions, new_biases)
        layers = [item.layer for item in restored]
        added = [name for item in restored for name in item.added]
        scaffold = Scaffold(
            merged_model=network.with_model(with_biases).returned_model,
            merge=partial(_fold, restored),
            own_tensors=added,
            remedy=Remedy.setting("Set `batchnorm.restore_folded` to false", "batchnorm.restore_folded", False),
            measured_layers=layers,
            start=partial(_start_as_identity, restored),
        )
        return Adaptation(network.with_model(model, layers), added, scaffold)


@dataclass(frozen=True)
class _Restored:
    layer: Layer
    scale: str
    shift: str
    weight: str
    bias: str
    transposed_groups: int
    """The groups of a ConvTranspose, whose weight is laid out by input channel; 0 for a Conv."""
    added: list[str]
    """The parameters that the upload does not have."""


def find_folded(
    model: ir.Model,
    trained: Collection[str],
    shapes: Mapping[str, Shape],
    everywhere: bool,
    known: Collection[str] = (),
) -> list[str]:
    """The names of the hidden, trained convolutions that have no normalisation behind them.

    `known` are all that had one, where the kind of model tells that.
    """
    hidden: set[ir.Value | None] = set()
    for node in reversed(model.graph):
        if node.op_type in LAYERS or any(value in hidden for value in node.outputs):
            hidden.update(node.inputs if node.op_type != "Shape" else ())

    def qualifies(node: ir.Node) -> bool:
        y = node.outputs[0]
        tensors = [root(value) for value in node.inputs[1:3] if value is not None]
        shape = shapes.get(name_of(y))
        return (
            y in hidden
            and not y.is_graph_output()
            and shape is not None
            and math.prod(shape) / shape[1] >= _MIN_VALUES
            and all(value.name in trained and _readers(value) == [node] for value in tensors)
            and not _is_normalised(y)
            and (node.name in known if known else everywhere or _shows_folding(y, tensors))
        )

    return [name_of(node) for node in model.graph if _is_convolution(node) and qualifies(node)]


def _is_convolution(node: ir.Node) -> bool:
    return (node.domain == "" and node.op_type in _CONVOLUTIONS) or can_unfuse(node)


def _named(model: ir.Model, convolutions: Collection[str]) -> list[ir.Node]:
    return [node for node in model.graph if node.name in convolutions]


def _readers(value: ir.Value) -> list[ir.Node]:
    return [node for node, _ in final_uses(value) if node.op_type != "Shape"]


def _is_normalised(value: ir.Value) -> bool:
    return any(
        node.op_type in NORMALIZATIONS or (node.op_type in ("Transpose", "Reshape") and _is_normalised(node.outputs[0]))
        for node in _readers(value)
    )


def _shows_folding(y: ir.Value, tensors: list[ir.Value]) -> bool:
    weight, *bias = map(name_of, tensors)
    by_name = _FOLDED_WEIGHT.fullmatch(weight) or _BATCHNORM_RESULT.fullmatch(name_of(y))
    return bool(bias and (by_name or bias == [f"{weight}_bias"]))


def _add_missing_biases(model: ir.Model, convolutions: Collection[str]) -> list[str]:
    """Folding needs a bias to go into. Returns the new names."""
    editor = Editor(model)
    names = []
    for node in _named(model, convolutions):
        if input_of(node, 2) is None and (weight := node.inputs[1]):
            zeros = np.zeros(_channels(node), np.asarray(stored(root(weight))).dtype)
            node.resize_inputs(max(3, len(node.inputs)))
            node.replace_input_with(2, bias := editor.tensor(f"{root(weight).name}_bias", zeros))
            names.append(name_of(bias))
    return names


def _channels(node: ir.Node) -> int:
    shape = np.shape(stored(root(node.inputs[1])))  # type: ignore[arg-type]
    return int(shape[1] * attribute(node, "group", 1) if node.op_type == "ConvTranspose" else shape[0])


def _insert_layers(model: ir.Model, convolutions: Collection[str], new_biases: Collection[str]) -> list[_Restored]:
    """Each new layer is the identity, with μ = 0 and σ² = 1 until `_start_as_identity` has the measured ones."""
    editor = Editor(model)
    restored = []
    for node in _named(model, convolutions):
        name = editor.fresh(f"{node.name}/restored")
        channels = _channels(node)
        y = node.outputs[0]
        fills = {"weight": np.sqrt(1 + DEFAULT_EPSILON), "bias": 0, "running_mean": 0, "running_var": 1}
        tensors = [editor.tensor(f"{name}.{slot}", np.full(channels, fill, np.float32)) for slot, fill in fills.items()]
        readers = list(y.uses())
        norm = ir.node("BatchNormalization", [y, *tensors], name=name)
        norm.outputs[0].name = editor.fresh(f"{name}_output_0")
        node.append(norm)
        for reader, index in readers:
            reader.replace_input_with(index, norm.outputs[0])
        scale, shift, mean, variance = map(name_of, tensors)
        weight, bias = (name_of(root(value)) for value in node.inputs[1:] if value is not None)
        layer = Layer(
            name,
            "running",
            channels,
            DEFAULT_MOMENTUM,
            DEFAULT_EPSILON,
            aliases(node),
            mean=mean,
            variance=variance,
            restored=True,
        )
        groups = attribute(node, "group", 1) if node.op_type == "ConvTranspose" else 0
        added = [scale, shift, bias] if bias in new_biases else [scale, shift]
        restored.append(_Restored(layer, scale, shift, weight, bias, groups, added))
    return restored


def _start_as_identity(restored: Iterable[_Restored], statistics: Arrays) -> Arrays:
    tensors = dict(statistics)
    for item in restored:
        tensors[item.scale] = np.sqrt(statistics[item.layer.variance] + np.float32(item.layer.epsilon))
        tensors[item.shift] = statistics[item.layer.mean].copy()
    return tensors


def _fold(restored: Iterable[_Restored], tensors: Arrays) -> Arrays:
    """Return each convolution's weight and bias, with its restored layer multiplied in."""
    folded = {}
    for item in restored:
        weight = tensors[item.weight]
        layer = item.layer
        gain = tensors[item.scale] / np.sqrt(tensors[layer.variance].astype(np.float64) + layer.epsilon)
        if groups := item.transposed_groups:
            scaled = weight.reshape(groups, -1, weight.shape[1], weight[0, 0].size) * gain.reshape(groups, 1, -1, 1)
        else:
            scaled = weight.reshape(len(gain), -1) * gain[:, None]
        folded[item.weight] = scaled.reshape(weight.shape).astype(np.float32)
        folded[item.bias] = ((tensors[item.bias] - tensors[layer.mean]) * gain + tensors[item.shift]).astype(np.float32)
    return folded
