"""Gives a classifier a new last layer for another number of classes."""

import math
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxfit.core.arrays import Array
from onnxfit.core.errors import Refusal
from onnxfit.model.edit import Editor, attribute, input_of, name_of, remove_unused, root, store, stored, values_by_name
from onnxfit.model.flow import downstream

_LAYERS = ("Gemm", "MatMul", "Conv")
_KEEP_CLASSES = frozenset(
    """Identity Cast Softmax LogSoftmax Sigmoid Relu Dropout Flatten Squeeze Unsqueeze Reshape Transpose Resize Upsample
    GlobalAveragePool GlobalMaxPool AveragePool ReduceMean Add Mul Div""".split()
)
_ARITHMETIC = ("Add", "Mul", "Div")
_SHAPE_SLOTS = {"Reshape": 1, "Resize": 3}


def head_units(model: ir.Model, output: str) -> int:
    reader, slot, axis = _weight_slot(_tail(values_by_name(model)[output])[-1], output)
    weight = _tensor(reader, slot)
    assert weight is not None
    return int(weight.shape[axis])


def replace_head(model: ir.Model, output: str, classes: int, seed: int) -> list[str]:
    """Returns the names of the new tensors, which are those of the old ones unless something else uses them too."""
    editor, tail = Editor(model), _tail(values_by_name(model)[output])
    layer = tail.pop()
    reader, slot, axis = _weight_slot(layer, output)
    weight = _tensor(reader, slot)
    assert weight is not None
    old = weight.shape[axis]
    shape = [classes if i == axis else size for i, size in enumerate(weight.shape)]
    bound = 1 / math.sqrt(weight.size / old)  # as PyTorch starts a Linear layer
    fresh = np.random.default_rng(seed).uniform(-bound, bound, shape)
    names = [_put(editor, reader, slot, fresh.astype(weight.dtype))]
    last = (layer.op_type != "Conv") != any(node.op_type == "Transpose" for node in tail)

    for user, index in [(layer, 2), *((node, i) for node in tail if node.op_type in _ARITHMETIC for i in (0, 1))]:
        node = user
        if reshaping := _reshaped_tensor(input_of(user, index)):
            node, index = reshaping, 0
            if node.op_type == "Reshape":
                _resize_shape(editor, node, 1, old, classes, last)
        if (vector := _tensor(node, index)) is not None and vector.size == old and vector.ndim:
            position = vector.shape.index(old) if old > 1 else 1 if vector.ndim > 3 else 0 if vector.ndim == 3 else -1
            shape = list(vector.shape)
            shape[position] = classes
            names.append(_put(editor, node, index, np.full(shape, user.op_type in ("Mul", "Div"), vector.dtype)))
            node.outputs[0].shape = node.outputs[0].shape if node is user else None
    for node in tail:
        if node.op_type in _SHAPE_SLOTS:
            _resize_shape(editor, node, _SHAPE_SLOTS[node.op_type], old, classes, last)
    for value in downstream(model.graph, [layer.outputs[0], *reader.outputs]):
        if not value.is_graph_output():
            value.shape = None
        elif value.shape is not None:
            value.shape = ir.Shape(_with_classes(list(value.shape), old, classes, last))
    return names


def _tail(output: ir.Value) -> list[ir.Node]:
    """The nodes from the output back to its layer."""
    nodes, value = [], output
    while (node := value.producer()) and node.domain == "" and node.op_type in (*_LAYERS, *_KEEP_CLASSES):
        nodes.append(node)
        if node.op_type in _LAYERS and attribute(node, "group", 1) == 1:
            return nodes
        operands = node.inputs if node.op_type in _ARITHMETIC else node.inputs[:1]
        sources = [s for s in operands if s is not None and stored(root(s)) is None and not _reshaped_tensor(s)]
        if len(sources) != 1 or node.op_type in _LAYERS:
            break
        value = sources[0]
    raise _no_head(name_of(output), f"it comes from {node.op_type} {node.name!r}" if node else "it is not computed")


def _reshaped_tensor(value: ir.Value | None) -> ir.Node | None:
    """The node, if the value is a stored tensor in another shape. Paddle adds a bias this way."""
    node = value.producer() if value else None
    return node if node and node.op_type in ("Reshape", "Unsqueeze") and _tensor(node, 0) is not None else None


def _no_head(output: str, cause: str) -> Refusal:
    detail = f"`replace_head` needs output {output!r} to end in a Gemm, MatMul or Conv layer, but {cause}."
    return Refusal("no_head", detail)


def _weight_slot(layer: ir.Node, output: str) -> tuple[ir.Node, int, int]:
    """The node and input that read the stored weight, and the weight's class axis."""
    axis = 0 if layer.op_type == "Conv" or attribute(layer, "transB", 0) else 1
    weight = layer.inputs[1]
    if _tensor(layer, 1) is not None:
        return layer, 1, axis
    flip = weight.producer() if weight else None
    if flip and flip.op_type == "Transpose" and (array := _tensor(flip, 0)) is not None and array.ndim == 2:
        return flip, 0, 1 - axis
    raise _no_head(output, f"the weight of {layer.name!r} is computed")


def _tensor(node: ir.Node, index: int) -> Array | None:
    value = input_of(node, index)
    return stored(root(value)) if value else None


def _put(editor: Editor, node: ir.Node, index: int, array: Array) -> str:
    value = node.inputs[index]
    assert value is not None
    chain = [value]
    while chain[-1] is not root(value) and (via := chain[-1].producer()) and (source := via.inputs[0]):
        chain.append(source)
    if all(len(link.uses()) == 1 for link in chain):
        for link in chain:
            link.shape = None
        store(root(value), array)
        return name_of(root(value))
    node.replace_input_with(index, copy := editor.tensor(f"{node.name}.input{index}", array))
    remove_unused(editor.model, [value])
    return name_of(copy)


def _resize_shape(editor: Editor, node: ir.Node, index: int, old: int, classes: int, last: bool) -> None:
    """A target shape may spell out the number of classes, whole or as one piece of a Concat."""
    if (shape := _tensor(node, index)) is not None:
        if old in shape[1:]:
            _put(editor, node, index, np.array(_with_classes(shape.tolist(), old, classes, last), shape.dtype))
    elif (value := input_of(node, index)) and (concat := value.producer()) and concat.op_type == "Concat":
        pieces = [i for i in range(1, len(concat.inputs)) if (p := _tensor(concat, i)) is not None and old in p]
        for i in pieces[-1:] if last else pieces[:1]:
            piece = np.array(_tensor(concat, i))
            piece[piece.tolist().index(old)] = classes
            _put(editor, concat, i, piece)


def _with_classes(dims: list[Any], old: int, classes: int, last: bool) -> list[Any]:
    """`last` decides where a second axis has the size of the old classes."""
    found = [i for i, dim in enumerate(dims) if i and dim == old]
    axis = found[-1 if last else 0] if found else None
    return [classes if i == axis else dim for i, dim in enumerate(dims)]
