"""Probes the front of a pipeline: in which columns it fills gaps in, and which categories it knows there.

The nodes that pick and join columns have many forms. So marked rows are run through them, and the marks are looked for
at the inputs of the imputers and the encoders.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable

import numpy as np
import onnx_ir as ir

from onnxfit.core.arrays import Arrays
from onnxfit.core.errors import Refusal
from onnxfit.core.intake import Categories
from onnxfit.core.ports import Port
from onnxfit.model.edit import attribute, name_of
from onnxfit.model.flow import data_inputs
from onnxfit.model.inference import open_model
from onnxfit.model.ml import DOMAIN
from onnxfit.model.ml.text import ENCODERS, REARRANGING, keys_of
from onnxfit.runtime.sessions import CPU

Place = tuple[str, int]
"""An input's name, and a column of it."""

_KEEP_NAN = frozenset({*REARRANGING, "FeatureVectorizer", "Scaler", "Add", "Sub", "Mul", "Div", "Log", "Exp", "Sqrt"})
_KEEP_MARKS = frozenset({*REARRANGING, "FeatureVectorizer", "Cast", "Imputer", "Where"})
_FIRST_MARK = 2**23
"""Float32 holds every whole number up to twice this."""


def imputed_columns(model: ir.Model) -> list[Place]:
    """Return the columns whose NaN reaches an Imputer, and no node that would make something else of it."""
    if not any(map(_fills_nan, model.graph)):
        return []
    row = _blank_row(model)
    floats = [value for value in data_inputs(model.graph) if value.dtype and value.dtype.is_floating_point()]
    ends = _ends_of_nan(floats)
    imputed = {name_of(value) for value in ends if _is_only_imputed(value)}
    run = _runner(model, ends)

    places = []
    for name in map(name_of, floats):
        for column in range(row[name].size):
            with_gap = row[name].copy()
            with_gap.flat[column] = np.nan
            reached = {end for end, result in run(row | {name: with_gap}).items() if np.isnan(result).any()}
            if reached and reached <= imputed:
                places.append((name, column))
    return places


def encoded_columns(model: ir.Model) -> dict[Place, Categories]:
    """Return the categories of each column that reaches an encoder with its values unchanged."""
    encoders = [node for node in model.graph if node.domain == DOMAIN and node.op_type in ENCODERS]
    reached = _reached(data_inputs(model.graph), lambda node: node.op_type in _KEEP_MARKS) if encoders else set()
    encoders = [node for node in encoders if node.inputs[0] in reached and keys_of(node)]
    if not encoders:
        return {}
    row, places = _marked_row(model)
    run = _runner(model, [value for node in encoders if (value := node.inputs[0])])
    results = run(row)

    readers: dict[Place, list[tuple[ir.Node, int]]] = defaultdict(list)
    for node in encoders:
        for position, mark in enumerate(_read_by(node, results)):
            if mark in places:
                readers[places[mark]].append((node, position))
    return {place: _categories(place, found, row, run) for place, found in readers.items()}


def _categories(
    place: Place, readers: list[tuple[ir.Node, int]], row: Arrays, run: Callable[[Arrays], Arrays]
) -> Categories:
    """`readers` are the encoders that get the column, each with the column's position in its input."""
    keys = dict.fromkeys(key for node, _ in readers for key in keys_of(node))
    strict = [(node, position, set(keys_of(node))) for node, position in readers if _fails_on_unknown(node)]

    def is_taken(key: str | int) -> bool:
        """A text imputer in front replaces its own key by a category."""
        if all(key in own for _, _, own in strict):
            return True
        name, column = place
        changed = row[name].copy()
        changed.flat[column] = key
        results = run(row | {name: changed})
        return bool(results) and all(_read_by(node, results)[position] in own for node, position, own in strict)

    if not strict:
        return Categories(tuple(keys), are_all=False)
    markers = [marker for marker in _numeric_gap_markers(readers) if marker not in keys]
    return Categories(tuple(filter(is_taken, [*keys, *markers])), are_all=True)


def _numeric_gap_markers(readers: list[tuple[ir.Node, int]]) -> list[int]:
    """Return the numbers, such as -1, that the model's Imputers take for gaps."""
    node, _ = readers[0]
    if node.graph is None or "cats_int64s" not in node.attributes:
        return []
    markers = [_gap_marker(other) for other in node.graph if other.op_type == "Imputer"]
    return list(dict.fromkeys(int(marker) for marker in markers if math.isfinite(marker)))


def _gap_marker(imputer: ir.Node) -> float:
    name = "replaced_value_float" if "imputed_value_floats" in imputer.attributes else "replaced_value_int64"
    return float(attribute(imputer, name, 0))


def _fills_nan(node: ir.Node) -> bool:
    return (node.domain, node.op_type) == (DOMAIN, "Imputer") and math.isnan(_gap_marker(node))


def _fails_on_unknown(node: ir.Node) -> bool:
    return node.op_type == "OneHotEncoder" and not attribute(node, "zeros", 1)


def _keeps_nan(node: ir.Node) -> bool:
    if node.op_type == "Cast":
        return ir.DataType(attribute(node, "to")).is_floating_point()
    return node.op_type in _KEEP_NAN


def _ends_of_nan(inputs: list[ir.Value]) -> list[ir.Value]:
    """Return the values in which NaN from the inputs leaves the nodes that only pass it on."""
    reached = _reached(inputs, _keeps_nan)
    return [value for value in reached if value.is_graph_output() or _final_readers(value)]


def _final_readers(value: ir.Value) -> list[ir.Node]:
    return [node for node in value.consumers() if not _keeps_nan(node) and node.op_type != "Shape"]


def _is_only_imputed(value: ir.Value) -> bool:
    return not value.is_graph_output() and all(map(_fills_nan, _final_readers(value)))


def _reached(sources: Iterable[ir.Value], passes: Callable[[ir.Node], bool]) -> set[ir.Value]:
    reached = set(sources)
    pending = list(reached)
    while pending:
        for node in filter(passes, pending.pop().consumers()):
            pending += [value for value in node.outputs if value not in reached]
            reached.update(node.outputs)
    return reached


def _runner(model: ir.Model, values: Iterable[ir.Value]) -> Callable[[Arrays], Arrays]:
    """Return a function from a row to these values. A front that does not run on made-up rows shows nothing."""
    names = [name_of(value) for value in values]
    try:
        run = open_model(_without_failures(model), names, CPU)
    except Refusal:
        return lambda row: {}

    def run_if_possible(row: Arrays) -> Arrays:
        try:
            return run(row)
        except Refusal:
            return {}

    return run_if_possible


def _without_failures(model: ir.Model) -> ir.Model:
    """Return a clone whose encoders take the made-up values."""
    model = model.clone()
    for node in filter(_fails_on_unknown, model.graph):
        del node.attributes["zeros"]
    return model


def _read_by(node: ir.Node, results: Arrays) -> list[object]:
    source = node.inputs[0]
    return list(results[source.name].ravel().tolist()) if source and source.name in results else []


def _blank_row(model: ir.Model) -> Arrays:
    """Return feeds of one row, or of as many as the model fixes. The first row comes first in each flat array."""
    row = {}
    for value in data_inputs(model.graph):
        port = Port.of(value)
        shape = [size if isinstance(size, int) else 1 for size in port.shape or (1, 1)]
        if len(shape) == 2 and not isinstance((port.shape or (1, None))[1], int):
            shape[1] = _width_from_readers(value)
        dtype = port.dtype.numpy() if port.dtype else np.dtype(np.float32)
        row[port.name] = np.full(shape, "1" if dtype.kind == "O" else 1, dtype)
    return row


def _width_from_readers(value: ir.Value) -> int:
    """An input of an undeclared width has as many columns as the node that reads it has settings."""
    names = ("imputed_value_floats", "imputed_value_int64s", "offset")
    return max([1, *(len(attribute(node, name, ())) for node in value.consumers() for name in names)])


def _marked_row(model: ir.Model) -> tuple[Arrays, dict[object, Place]]:
    """Return a row with another value in each column, and the column of each value."""
    row = _blank_row(model)
    places: dict[object, Place] = {}
    for name, array in row.items():
        if array.dtype.itemsize < 4:  # It is too narrow for a mark.
            continue
        for column in range(array.size):
            number = _FIRST_MARK + len(places)
            mark = f"onnxfit {number}" if array.dtype.kind == "O" else number
            array.flat[column] = mark
            places[mark] = (name, column)
    return row, places
