"""Checks the ids in a dataset against the tables that the model looks them up in."""

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from onnxfit.core.errors import Refusal
from onnxfit.data.examples import Column, Examples, first_offender
from onnxfit.model.edit import attribute, input_of, name_of, stored_input

# The inputs that hold each table and its ids.
_LOOKUPS = {"Gather": [(0, 1)], "EmbedLayerNormalization": [(2, 0), (4, 1), (3, 8)]}
_KEEP_VALUES = ("Identity", "Cast", "Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze")


def check_lookups(model: ir.Model, table: Examples) -> None:
    """An id beyond an embedding table would stop the job halfway."""
    for ids, size, node in _lookups(model):
        if ids in table.columns:
            _check_ids(table.columns[ids], size, node)


def table_sizes(model: ir.Model) -> dict[str, int]:
    """Return the rows of the table that each value is looked up in."""
    return {ids: size for ids, size, _ in _lookups(model)}


def _lookups(model: ir.Model) -> Iterator[tuple[str, int, str]]:
    """Yield the name of the ids, the size of their table, and the node's name."""
    for node in model.graph.all_nodes():
        for entries_slot, ids_slot in _LOOKUPS.get(node.op_type, ()):
            entries, ids = stored_input(node, entries_slot), input_of(node, ids_slot)
            while ids and (via := ids.producer()) and via.op_type in _KEEP_VALUES:
                ids = via.inputs[0]
            if entries is not None and ids is not None:
                yield name_of(ids), entries.shape[attribute(node, "axis", 0)], name_of(node)


def _check_ids(column: Column, size: int, node: str) -> None:
    if found := first_offender(column.array, lambda ids: (ids >= np.int64(size)) | (ids < np.int64(-size))):
        detail = f"Array {column.source!r} holds the id {found[1]} in row {found[0]} (counting from 0)"
        raise Refusal("invalid_value", f"{detail}, but node {node!r} looks up only {size} ids.")
