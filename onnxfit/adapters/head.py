"""Gives a classifier a new last layer for another number of classes."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import onnx_ir as ir

from onnxfit.adapters.adapter import Adaptation, Adapter
from onnxfit.adapters.last_layer import ARITHMETIC, no_head, reshaped_tensor, tail_of, totalled
from onnxfit.core.arrays import Array
from onnxfit.core.errors import Refusal
from onnxfit.model.classes import CLASS_NAMES_KEY
from onnxfit.model.edit import (
    Editor,
    attribute,
    input_of,
    remove_unused,
    replace_stored,
    root,
    stored_input,
    values_by_name,
)
from onnxfit.model.flow import downstream
from onnxfit.model.network import Network

_SHAPE_SLOTS = {"Reshape": 1, "Expand": 1, "Resize": 3}
_CHOOSING = ("ArgMax", "ArgMin", "TopK")
_WITHOUT_SOFTMAX = {"Softmax": "Sigmoid", "LogSoftmax": "Identity"}


class NewHead(Adapter):
    kind: Literal["new_head"] = "new_head"
    output: str
    """An output of the model, or the scores that one is made from."""
    units: int
    seed: int
    drops_softmax: bool = False
    """A row may have several labels, so the classes must not compete."""

    def apply(self, network: Network) -> Adaptation:
        """The new tensors have the names of the old ones, unless something else uses those too."""
        model = network.model.clone()
        model.metadata_props.pop(CLASS_NAMES_KEY, None)
        editor = Editor(model)
        output = values_by_name(model)[self.output]
        paired = downstream(model.graph, _unpair(editor, tail_of(output, self.output)))
        *tail, layer = tail_of(output, self.output)
        weight = _Weight.of(layer, self.output)
        is_transposed = any(node.op_type == "Transpose" for node in tail)
        change = _Change(weight.units, self.units, classes_last=layer.op_type.endswith("Conv") == is_transposed)

        added = [replace_stored(editor, weight.reader, weight.index, weight.fresh(self.units, self.seed))]
        vectors = [(layer, 2), *((node, index) for node in tail if node.op_type in ARITHMETIC for index in (0, 1))]
        for node, index in vectors:
            if name := _renew_vector(editor, node, index, change):
                added.append(name)
        changed = downstream(model.graph, [layer.outputs[0], *weight.reader.outputs])
        for value in _with_classes(model, changed):
            _resize(editor, value, replace(change, old=2) if value in paired else change)
        for value in changed:
            if not value.is_graph_output():
                value.shape = None
        if self.drops_softmax:
            _drop_softmax([node for node in model.graph if node.outputs[0] in changed], tail, self.output)
        return Adaptation(network.with_model(model), added)


def head_units(model: ir.Model, scores: str, output: str) -> int:
    """Return how many values the old head gives for each row, pixel or token. A refusal names the `output`."""
    *tail, layer = tail_of(values_by_name(model)[scores], output)
    units = _Weight.of(layer, output).units
    return 2 * units if any(node.op_type == "Concat" for node in tail) else units


def _unpair(editor: Editor, tail: list[ir.Node]) -> list[ir.Value]:
    """Turn Concat(1 - p, p) into a Softmax, and Concat(-z, z) into z, so that any number of classes fits.

    Return the value that held the pair, if there is one.
    """
    concat = next((node for node in tail if node.op_type == "Concat"), None)
    if concat is None:
        return []
    former = list(concat.inputs)
    squashing = tail[tail.index(concat) + 1]
    concat.resize_inputs(1)
    if squashing.op_type == "Sigmoid":
        concat.op_type = "Softmax"
        concat.replace_input_with(0, squashing.inputs[0])
    else:
        concat.op_type = "Identity"
        concat.attributes.clear()
        concat.replace_input_with(0, former[1])
    remove_unused(editor.model, former)
    return list(concat.outputs)


def _drop_softmax(behind_layer: list[ir.Node], tail: list[ir.Node], output: str) -> None:
    """Chances stay chances. The logarithms of chances become logits."""
    for node in tail:
        if node.op_type in ("Exp", "Normalizer", "LpNormalization") or any(totalled(x) for x in node.inputs if x):
            detail = (
                f"Output {output!r} is normalised by {node.op_type} {node.name!r}, so it cannot give several labels."
            )
            raise Refusal(
                "no_head", f"{detail} Export the model with its logits as the output.", setting="replace_head"
            )
    for node in behind_layer:
        if node.op_type in _WITHOUT_SOFTMAX:
            node.op_type = _WITHOUT_SOFTMAX[node.op_type]
            node.attributes.clear()


def _with_classes(model: ir.Model, changed: set[ir.Value]) -> list[ir.Value]:
    """Return those of the values that still have an axis of classes, in the graph's order."""
    choosers = [node for node in model.graph if node.op_type in _CHOOSING and node.inputs[0] in changed]
    chosen = downstream(model.graph, [value for node in choosers for value in node.outputs])
    values = []
    for node in model.graph:
        for value in node.outputs:
            is_total = node.op_type != "Expand" and totalled(value) in changed
            if value in changed and value not in chosen and not is_total:
                values.append(value)
    return values


def _resize(editor: Editor, value: ir.Value, change: "_Change") -> None:
    node = value.producer()
    if node and node.op_type in _SHAPE_SLOTS:
        _resize_shape(editor, node, _SHAPE_SLOTS[node.op_type], change)
    if value.is_graph_output() and value.shape is not None:
        value.shape = ir.Shape(change.applied_to(list(value.shape)))


@dataclass(frozen=True)
class _Change:
    old: int
    new: int
    classes_last: bool
    """Decides where two axes have the size of the old classes."""

    def applied_to(self, dims: list[Any]) -> list[Any]:
        axes = [axis for axis, dim in enumerate(dims) if axis > 0 and dim == self.old]
        if not axes and self.old > 1 and dims[:1] == [self.old]:  # the model has no batch axis
            axes = [0]
        changed = list(dims)
        if axes:
            changed[axes[-1] if self.classes_last else axes[0]] = self.new
        return changed


@dataclass(frozen=True)
class _Weight:
    """The last layer's stored weight, and the input of the node that reads it."""

    array: Array
    class_axis: int
    reader: ir.Node
    index: int

    @classmethod
    def of(cls, layer: ir.Node, output: str) -> "_Weight":
        axis = 0 if layer.op_type.endswith("Conv") or attribute(layer, "transB", 0) else 1
        if (array := stored_input(layer, 1)) is not None:
            return cls(array, axis, layer, 1)
        value = layer.inputs[1]
        flip = value.producer() if value else None
        if flip and flip.op_type == "Transpose" and (array := stored_input(flip, 0)) is not None and array.ndim == 2:
            return cls(array, 1 - axis, flip, 0)
        raise no_head(output, f"the weight of {layer.name!r} is computed")

    @property
    def units(self) -> int:
        return int(self.array.shape[self.class_axis])

    def fresh(self, units: int, seed: int) -> Array:
        shape = list(self.array.shape)
        shape[self.class_axis] = units
        bound = 1 / math.sqrt(self.array.size / self.units)  # as PyTorch starts a Linear layer
        return np.random.default_rng(seed).uniform(-bound, bound, shape).astype(self.array.dtype)


def _renew_vector(editor: Editor, user: ir.Node, index: int, change: _Change) -> str | None:
    """Start a bias again at 0, or a scale at 1, if that input has one value for each class."""
    reader = user
    if reshaping := reshaped_tensor(input_of(user, index)):
        reader, index = reshaping, 0
        if reshaping.op_type == "Reshape":
            _resize_shape(editor, reshaping, 1, change)
    vector = stored_input(reader, index)
    if vector is None or vector.size != change.old or vector.ndim == 0:
        return None
    if reshaping:
        reshaping.outputs[0].shape = None
    shape = list(vector.shape)
    shape[_class_axis(vector)] = change.new
    fill = 1 if user.op_type in ("Mul", "Div") else 0
    return replace_stored(editor, reader, index, np.full(shape, fill, vector.dtype))


def _class_axis(vector: Array) -> int:
    if vector.size > 1:
        return int(np.argmax(vector.shape))
    if vector.ndim > 3:  # [1, C, 1, 1]
        return 1
    return 0 if vector.ndim == 3 else -1  # [C, 1, 1], or a dense layer's


def _resize_shape(editor: Editor, node: ir.Node, index: int, change: _Change) -> None:
    """A target shape may spell out the number of classes, whole or as one piece of a Concat."""
    if (shape := stored_input(node, index)) is not None:
        if change.old in shape[1:]:
            replace_stored(editor, node, index, np.array(change.applied_to(shape.tolist()), shape.dtype))
        return
    value = input_of(node, index)
    concat = root(value).producer() if value else None
    if concat is None or concat.op_type != "Concat":
        return
    pieces = {position: stored_input(concat, position) for position in range(1, len(concat.inputs))}
    positions = [position for position, piece in pieces.items() if piece is not None and change.old in piece]
    if positions:
        position = positions[-1] if change.classes_last else positions[0]
        piece = np.array(pieces[position])
        piece[piece.tolist().index(change.old)] = change.new
        replace_stored(editor, concat, position, piece)
