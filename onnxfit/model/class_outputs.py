"""The outputs that a model makes from its scores of classes: the chosen class, and ZipMap's dictionaries.

A class is chosen by ArgMax, by TopK or by a classifier of ai.onnx.ml. Its label may then be looked up in a table, by
ArrayFeatureExtractor, Gather, GatherND or LabelEncoder.
"""

from collections.abc import Container, Iterable
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from onnxfit.model.edit import attribute, input_of, stored_input

KEEP_LABELS = ("Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze")
TABLE_PREFIX = "classlabels_"
LOOKUPS = ("ArrayFeatureExtractor", "Gather", "GatherND")


@dataclass(frozen=True)
class ClassOutput:
    output: ir.Value
    scores: ir.Value
    """What it is made from."""
    class_axis: int | None = None
    """Of the scores, if the graph says it. It may count from the end."""
    holder: ir.Node | None = None
    """The node that has the table of labels. Without one, a class is its index."""
    ranks_several: bool = False
    """It lists the best few classes."""

    @property
    def is_dictionaries(self) -> bool:
        return self.holder is not None and self.holder.op_type == "ZipMap"

    @property
    def table(self) -> list[str] | None:
        """The labels, in the order of the scores."""
        return table_of(self.holder) if self.holder else None


def class_outputs(model: ir.Model) -> list[ClassOutput]:
    return [found for output in model.graph.outputs if (found := _class_output(output))]


def table_of(node: ir.Node) -> list[str]:
    """Return the labels that a node holds, as texts. The list is empty if it holds none that could name classes."""
    if node.op_type in LOOKUPS:
        array = stored_input(node, 0)
        is_vector = array is not None and array.size == max(array.shape, default=0)
        return _texts(array.ravel().tolist()) if array is not None and is_vector else []
    if node.op_type == "LabelEncoder":
        values = attribute(node, "values_strings") or attribute(node, "values_int64s") or ()
        is_by_index = list(attribute(node, "keys_int64s", ())) == list(range(len(values)))
        return _texts(values) if is_by_index else []
    tables = [item.value for name, item in node.attributes.items() if name.startswith(TABLE_PREFIX)]
    return _texts(next((table for table in tables if isinstance(table, list | tuple) and table), ()))


def source_of(value: ir.Value, through: Container[str] = KEEP_LABELS) -> ir.Value:
    """Return the value in front of any such operators, along their first inputs."""
    while (node := value.producer()) and node.op_type in through and (source := input_of(node, 0)):
        value = source
    return value


def _class_output(output: ir.Value) -> ClassOutput | None:
    value = source_of(output)
    node = value.producer()
    if node is None:
        return None
    if node.op_type == "ZipMap" and (scores := input_of(node, 0)):
        return ClassOutput(output, scores, holder=node)
    if node.op_type.endswith("Classifier") and len(node.outputs) == 2 and value is node.outputs[0]:
        return ClassOutput(output, node.outputs[1], holder=node)
    if node.op_type not in (*LOOKUPS, "LabelEncoder"):
        return _highest(output, value, holder=None)
    index = input_of(node, 1 if node.op_type in LOOKUPS else 0)
    return _highest(output, source_of(index), node) if index and table_of(node) else None


def _highest(output: ir.Value, index: ir.Value, holder: ir.Node | None) -> ClassOutput | None:
    """Return None unless `index` is the position of the highest score."""
    node = index.producer()
    if node is None or (scores := input_of(node, 0)) is None:
        return None
    scores = source_of(scores, ["QuantizeLinear"])
    if node.op_type == "ArgMax":
        return ClassOutput(output, scores, attribute(node, "axis", 0), holder)
    if node.op_type == "TopK" and index is node.outputs[-1] and attribute(node, "largest", 1):
        return ClassOutput(output, scores, attribute(node, "axis", -1), holder, ranks_several=True)
    return None


def _texts(labels: Iterable[object]) -> list[str]:
    """Fractions are amounts, and a label that stands twice does not name one class."""
    texts = []
    for label in labels:
        if isinstance(label, bytes):
            texts.append(label.decode(errors="replace"))
        elif isinstance(label, str):
            texts.append(label)
        elif isinstance(label, int | float) and np.isfinite(label) and label == int(label):
            texts.append(str(int(label)))
        else:
            return []
    return texts if len(set(texts)) == len(texts) else []
