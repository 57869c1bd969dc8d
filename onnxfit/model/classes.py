"""The class names that a model carries."""

import ast
import json
from collections.abc import Sequence

import onnx_ir as ir

from onnxfit.core.unicode import valid_text
from onnxfit.model.class_outputs import class_outputs, source_of, table_of
from onnxfit.model.edit import input_of

CLASS_NAMES_KEY = "class_names"
ULTRALYTICS_KEY = "names"
_ML_DOMAIN = "ai.onnx.ml"
_UNREADABLE = (ValueError, SyntaxError, LookupError, TypeError, RecursionError)


def model_class_names(model: ir.Model) -> list[str] | None:
    """Return the names in the metadata: those of an earlier job, or else those of Ultralytics."""
    metadata = model.metadata_props
    try:
        names = json.loads(metadata[CLASS_NAMES_KEY]) if CLASS_NAMES_KEY in metadata else ultralytics_names(model)
    except _UNREADABLE:
        return None
    if not isinstance(names, list) or len(names) < 2:
        return None
    return [valid_text(str(name)) for name in names]


def ultralytics_names(model: ir.Model) -> list[str]:
    """Return the names that Ultralytics writes into the metadata, as Python's text of a dictionary by index."""
    try:
        numbered = ast.literal_eval(model.metadata_props.get(ULTRALYTICS_KEY, "{}"))
        return [str(numbered[index]) for index in range(len(numbered))]
    except _UNREADABLE:
        return []


def as_ultralytics_names(names: Sequence[str]) -> str:
    return str(dict(enumerate(names)))


def class_table(model: ir.Model) -> list[str] | None:
    """Return the labels that the graph itself holds, in the order of its scores, as scikit-learn's exports do.

    An output's table counts, or else the last, because an ensemble's members number the classes in their own way.
    """
    tables = [found.table for found in class_outputs(model)]
    tables += [table_of(node) for node in reversed(model.graph) if _lists_classes(node)]
    return next(filter(None, tables), None)


def are_positions(names: Sequence[str]) -> bool:
    """Tell whether each class is only called by its index."""
    return list(names) == positions(len(names))


def positions(classes: int) -> list[str]:
    return [str(index) for index in range(classes)]


def _lists_classes(node: ir.Node) -> bool:
    if node.domain != _ML_DOMAIN or node.op_type == "LabelEncoder":
        return False
    if node.op_type != "ArrayFeatureExtractor":
        return True
    index = input_of(node, 1)
    chooser = source_of(index).producer() if index else None
    return chooser is not None and chooser.op_type == "ArgMax"
