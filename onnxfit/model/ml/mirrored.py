"""Keeps the two columns of a binary classifier mirrored, where skl2onnx has written it as a MatMul and an Add.

It does so for inputs of doubles, which LinearClassifier cannot score. The weights are then [-w, w].
"""

import numpy as np
import onnx_ir as ir

from onnxfit.core.arrays import Array
from onnxfit.model.edit import Editor, nodes_of, remove_unused, store, stored
from onnxfit.model.ml.estimator import is_from_scikit_learn

_MIRRORS = "onnxfit.mirrors"
"""The key in the `meta` of the output of a Concat that makes both columns from the second."""


def mirrored_tensors(model: ir.Model) -> list[ir.Value]:
    """Return each such layer's coefficients, and its intercepts if they are mirrored too."""
    if not is_from_scikit_learn(model):
        return []
    tensors = []
    for layer in nodes_of(model, "MatMul"):
        weight = layer.inputs[1]
        if weight is None or not _is_mirrored(weight) or not np.any(stored(weight)):
            continue
        additions = [node for node in layer.outputs[0].consumers() if node.op_type == "Add"]
        tensors += [weight, *(value for node in additions for value in node.inputs if value and _is_mirrored(value))]
    return tensors


def tie_columns(model: ir.Model) -> None:
    """Store only the second column of each mirrored tensor, in place."""
    editor = Editor(model)
    for value in mirrored_tensors(model):
        array = np.asarray(stored(value))
        ((reader, index),) = value.uses()
        store(value, np.ascontiguousarray(array[..., 1:]))
        both = editor.before(reader, "Concat", [editor.before(reader, "Neg", [value]), value], axis=array.ndim - 1)
        both.meta[_MIRRORS] = True
        reader.replace_input_with(index, both)


def untie_columns(model: ir.Model) -> None:
    """Undo `tie_columns` in place."""
    for node in nodes_of(model, "Concat"):
        both = node.outputs[0]
        second = node.inputs[-1]
        if _MIRRORS in both.meta and second is not None:
            store(second, _both_columns(np.asarray(stored(second))))
            both.replace_all_uses_with(second)
            remove_unused(model, [both])


def _both_columns(second: Array) -> Array:
    return np.concatenate([-second, second], axis=-1)


def _is_mirrored(value: ir.Value) -> bool:
    array = stored(value)
    if array is None or array.shape[-1:] != (2,) or len(value.uses()) != 1:
        return False
    return np.array_equal(array, _both_columns(array[..., 1:]))
