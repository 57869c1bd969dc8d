"""Compares a rewrite with its model one node at a time.

Some sound models magnify rounding without bound: a Softmax of huge tied logits, an ArgMax, a quantisation step. Their
outputs prove nothing. So each of the model's nodes gets the inputs that the rewrite computed, and no difference is
passed on. A node that is rewritten wrongly still gives another result.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from onnxfit.core.arrays import Array, Arrays
from onnxfit.model.edit import Editor, is_used, name_of, values_by_name
from onnxfit.model.flow import data_inputs, downstream
from onnxfit.model.inference import part_for
from onnxfit.model.oracles import first_opinion

Subject = Callable[[Sequence[str]], Arrays]
"""Returns those of the named values that the rewrite computes."""


@dataclass(frozen=True)
class NodeResult:
    node: ir.Node
    actual: Array
    expected: Array


def node_by_node(model: ir.Model, feeds: Arrays, outputs: Arrays, subject: Subject) -> list[NodeResult] | None:
    """Return both sides' results in the graph's order, or None if the model does not run that way."""
    model = part_for(model, list(outputs))
    varying = downstream(model.graph, data_inputs(model.graph))
    inner = [name_of(value) for node in model.graph for value in node.outputs if value in varying and is_used(value)]
    actual = subject(inner) | outputs
    floats = [name for name in inner if isinstance(actual.get(name), np.ndarray) and actual[name].dtype.kind == "f"]
    compared = [name for name in inner if name in floats or name in outputs]

    own = first_opinion(model, feeds, floats)  # It tells each value's type, which the file need not.
    if own is None:
        return None
    values = values_by_name(model)
    editor = Editor(model)
    given = {_feed_readers(editor, values[name], own[name].dtype): actual[name] for name in floats}
    expected = first_opinion(model, feeds | given, compared)
    if expected is None:
        return None
    producers = {name_of(value): node for node in model.graph for value in node.outputs}
    return [NodeResult(producers[name], actual[name], expected[name]) for name in compared]


def _feed_readers(editor: Editor, value: ir.Value, dtype: np.dtype) -> str:
    """Let the value's readers read a new input of the graph instead, and return its name."""
    fed = ir.val(editor.fresh(f"{value.name}/given"), ir.DataType.from_numpy(dtype))
    for reader, index in list(value.uses()):
        reader.replace_input_with(index, fed)
    editor.model.graph.inputs.append(fed)
    return name_of(fed)
