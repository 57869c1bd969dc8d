"""The class names that a model carries."""

import ast
import json

import onnx_ir as ir

from onnxfit.model.edit import input_of, stored

CLASS_NAMES_KEY = "class_names"
_ML_DOMAIN = "ai.onnx.ml"
_KEEP_INDICES = ("Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze")


def model_class_names(model: ir.Model) -> list[str] | None:
    """Return the names in the metadata: those of an earlier job, or those that Ultralytics writes as a dictionary."""
    metadata = model.metadata_props
    try:
        if CLASS_NAMES_KEY in metadata:
            names = json.loads(metadata[CLASS_NAMES_KEY])
        else:
            numbered = ast.literal_eval(metadata.get("names", "{}"))
            names = [numbered[index] for index in range(len(numbered))]
    except (ValueError, SyntaxError, LookupError, TypeError, RecursionError):
        return None
    if not isinstance(names, list) or len(names) < 2:
        return None
    return [str(name) for name in names]


def class_table(model: ir.Model) -> list[str] | None:
    """Return the labels that the graph itself holds, in the order of its scores, as scikit-learn's exports do.

    The last table counts, because an ensemble's members number the classes in their own way.
    """
    for node in reversed(model.graph):
        if node.domain != _ML_DOMAIN:
            continue
        labels = _attribute_labels(node) or _looked_up_labels(node)
        if labels:
            return [label.decode(errors="replace") if isinstance(label, bytes) else str(label) for label in labels]
    return None


def _attribute_labels(node: ir.Node) -> list[object]:
    tables = (item.value for name, item in node.attributes.items() if name.startswith("classlabels_"))
    return next((list(table) for table in tables if isinstance(table, list | tuple) and table), [])


def _looked_up_labels(node: ir.Node) -> list[object]:
    """Return the table in which an ArrayFeatureExtractor looks up an ArgMax."""
    if node.op_type != "ArrayFeatureExtractor":
        return []
    table = stored(input_of(node, 0))
    source = _producer(node, 1)
    while source is not None and source.op_type in _KEEP_INDICES:
        source = _producer(source, 0)
    if table is None or source is None or source.op_type != "ArgMax":
        return []
    return list(table.ravel().tolist())


def _producer(node: ir.Node, index: int) -> ir.Node | None:
    value = input_of(node, index)
    return None if value is None else value.producer()
