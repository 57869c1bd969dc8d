"""Where text goes in a graph, and the way back from the numbers that stand for it in training."""

from collections.abc import Callable, Iterator

import numpy as np
import onnx_ir as ir

from onnxfit.core.arrays import Arrays
from onnxfit.core.text import decoded, numbers_of
from onnxfit.model.edit import attribute, name_of, stored
from onnxfit.model.flow import data_inputs
from onnxfit.model.ml import DOMAIN

REARRANGING = frozenset(
    "Identity Concat Gather ArrayFeatureExtractor Reshape Flatten Squeeze Unsqueeze Slice Split Transpose".split()
)
ENCODERS = ("OneHotEncoder", "LabelEncoder")


def text_inputs(model: ir.Model) -> list[ir.Value]:
    return [value for value in data_inputs(model.graph) if value.dtype == ir.DataType.STRING]


def keys_of(node: ir.Node) -> list[str | int]:
    """Return the texts or whole numbers that an encoder tells apart."""
    if tensor := attribute(node, "keys_tensor"):
        keys = tensor.numpy().ravel().tolist()
    else:
        names = ("cats_strings", "cats_int64s", "keys_strings", "keys_int64s")
        keys = [key for name in names for key in attribute(node, name, ())]
    return [key if isinstance(key, int) else decoded(key) for key in keys if not isinstance(key, float)]


def gives_text(node: ir.Node) -> bool:
    """Tell whether a LabelEncoder's values are texts."""
    tensor = attribute(node, "values_tensor")
    return "values_strings" in node.attributes or (tensor is not None and tensor.dtype == ir.DataType.STRING)


def text_readers(source: ir.Value) -> Iterator[ir.Node | None]:
    """Yield the nodes that do more with a tensor of text than pass it on, and None if it becomes an output."""
    pending = [source]
    seen = {source}
    while pending:
        value = pending.pop()
        if value.is_graph_output():
            yield None
        for node in value.consumers():
            passes_on = node.op_type in (*REARRANGING, "Where") and not _reads_stored_text(node)
            if not passes_on:
                yield node
            if passes_on or (node.op_type == "LabelEncoder" and gives_text(node)):
                pending += [output for output in node.outputs if output not in seen]
                seen.update(node.outputs)


def text_restorer(model: ir.Model) -> Callable[[Arrays], Arrays]:
    """Return a function that turns the numbers of a training batch into texts, for the inputs that take text.

    A text that the graph does not know comes back as another that it does not know.
    """
    names = [name_of(value) for value in text_inputs(model)]
    encoders = [node for node in model.graph if names and node.domain == DOMAIN and node.op_type in ENCODERS]
    known = [key for node in encoders for key in keys_of(node) if isinstance(key, str)]
    text_by_number = dict(zip(numbers_of(known).tolist(), known, strict=True))
    look_up = np.frompyfunc(lambda number: text_by_number.get(number, str(number)), 1, 1)

    def restore(feeds: Arrays) -> Arrays:
        numbered = [name for name in names if name in feeds and feeds[name].dtype == np.int64]
        return feeds | {name: np.asarray(look_up(feeds[name]), object) for name in numbered}

    return restore


def _reads_stored_text(node: ir.Node) -> bool:
    return any(array is not None and array.dtype.kind in "OSU" for array in map(stored, node.inputs))
