"""Gives a classifier other labels: in its table, in its ZipMap, and in the type of the outputs that hold them."""

import re
from collections.abc import Sequence
from typing import Literal

import numpy as np
import onnx_ir as ir

from onnxfit.adapters.adapter import Adaptation, Adapter
from onnxfit.core.arrays import Array
from onnxfit.model.class_outputs import LOOKUPS, TABLE_PREFIX, class_outputs, source_of, table_of
from onnxfit.model.edit import (
    Editor,
    attribute,
    input_of,
    remove_unused,
    root,
    set_attribute,
    store,
    store_tensor,
    stored,
    stored_input,
)
from onnxfit.model.network import Network
from onnxfit.model.outline import set_map_keys

_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_CALL_THEM_INTS = ("LinearClassifier", "SVMClassifier")


class NewClassTable(Adapter):
    kind: Literal["new_class_table"] = "new_class_table"
    outputs: list[str]
    """Those that are made with a table."""
    labels: list[str]
    """In the order of the scores. If all are whole numbers, the model gives them as such."""

    def apply(self, network: Network) -> Adaptation:
        model = network.model.clone()
        editor = Editor(model)
        labels = _as_array(self.labels)
        chosen = [found for found in class_outputs(model) if found.output.name in self.outputs]
        old_tables = [found.table for found in chosen]
        for output in list(model.graph.outputs):
            if _listed_by(output) in old_tables:
                _replace_list(editor, output, labels)
        for found in chosen:
            assert found.holder is not None
            _put_labels(editor, found.holder, labels)
            _retype(_path_to(found.output), labels, found.is_dictionaries)
        return Adaptation(network.with_model(model), added=[])


def are_whole_numbers(labels: Sequence[str]) -> bool:
    return all(map(_WHOLE_NUMBER.fullmatch, labels))


def _as_array(labels: Sequence[str]) -> Array:
    if are_whole_numbers(labels):
        return np.array([int(label) for label in labels], np.int64)
    return np.array([label.encode() for label in labels], object)


def _type_of(labels: Array) -> ir.DataType:
    return ir.DataType.STRING if labels.dtype == object else ir.DataType.INT64


def _put_labels(editor: Editor, holder: ir.Node, labels: Array) -> None:
    if holder.op_type in LOOKUPS:
        _put_tensor(editor, holder, labels)
        return
    is_text = labels.dtype == object
    prefix = TABLE_PREFIX
    if holder.op_type == "LabelEncoder":
        prefix = "values_"
        set_attribute(holder, "keys_int64s", list(range(len(labels))))
    for name in list(holder.attributes):
        if name.startswith((prefix, "default_")):
            del holder.attributes[name]
    if is_text:
        set_attribute(holder, f"{prefix}strings", [label.decode() for label in labels])
    else:
        set_attribute(holder, prefix + ("ints" if holder.op_type in _CALL_THEM_INTS else "int64s"), labels.tolist())


def _put_tensor(editor: Editor, lookup: ir.Node, labels: Array) -> None:
    """The table keeps its name, unless another node reads it too."""
    old = lookup.inputs[0]
    assert old is not None
    former = np.asarray(stored_input(lookup, 0))
    table = labels.reshape([-1 if size == former.size else 1 for size in former.shape])
    if root(old) is old and len(old.uses()) == 1:
        _store_labels(old, table)
    else:
        lookup.replace_input_with(0, _new_tensor(editor, table))
        remove_unused(editor.model, [old])


def _new_tensor(editor: Editor, labels: Array) -> ir.Value:
    value = editor.tensor("classes", np.zeros(labels.shape, np.int64))
    _store_labels(value, labels)
    return value


def _store_labels(value: ir.Value, labels: Array) -> None:
    value.type = ir.TensorType(_type_of(labels))  # a clone shares the old type with the upload
    if labels.dtype == object:
        store_tensor(value, ir.StringTensor(labels.astype(bytes), name=value.name))
    else:
        store(value, labels)


def _path_to(output: ir.Value) -> list[ir.Value]:
    """Return the values from an output back to what the table gives."""
    path = [output]
    while path[-1] is not source_of(output) and (node := path[-1].producer()) and (source := input_of(node, 0)):
        path.append(source)
    return path


def _retype(path: list[ir.Value], labels: Array, is_dictionaries: bool) -> None:
    """An output that is cast to a type of numbers keeps it, if the new labels fit."""
    dtype = _type_of(labels)
    if is_dictionaries:
        for value in path:
            set_map_keys(value, dtype)
        return
    for value in reversed(path):
        node = value.producer()
        if node and node.op_type == "Cast":
            wanted = ir.DataType(attribute(node, "to"))
            dtype = wanted if _fits(labels, wanted) else _type_of(labels)
            set_attribute(node, "to", int(dtype))
        value.type = ir.TensorType(dtype)


def _fits(labels: Array, dtype: ir.DataType) -> bool:
    if labels.dtype == object or dtype == ir.DataType.STRING:
        return False
    return bool((labels.astype(dtype.numpy()) == labels).all())


def _listed_by(output: ir.Value) -> list[str]:
    """Return the labels that an output lists whatever the data, as skl2onnx's `class_labels` does."""
    source = source_of(output)
    node = source.producer()
    if node and node.op_type == "LabelEncoder" and stored_input(node, 0) is not None:
        return table_of(node)
    array = stored(source) if output.producer() else None
    if array is None or array.ndim != 1:
        return []
    return [label.decode(errors="replace") if isinstance(label, bytes) else str(label) for label in array.tolist()]


def _replace_list(editor: Editor, output: ir.Value, labels: Array) -> None:
    output.type = ir.TensorType(_type_of(labels))
    output.shape = ir.Shape(labels.shape)
    editor.replace(output, _new_tensor(editor, labels))
