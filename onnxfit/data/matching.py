"""Finds a model's inputs and targets among a dataset's arrays, and checks that they fit."""

from collections.abc import Collection, Sequence

import numpy as np
import onnx_ir as ir

from onnxfit.arrays import Array, Arrays
from onnxfit.data.npz import CLASS_NAME_ARRAYS
from onnxfit.data.table import Column, Table, first_offender
from onnxfit.errors import Refusal, listing
from onnxfit.graph.edit import attribute, name_of, nodes_of, root, stored
from onnxfit.graph.ports import Port

INPUT_NAMES = ("x", "input", "inputs", "features", "images", "image", "data", "arr_0")
TARGET_NAMES = ("y", "labels", "label", "targets", "target", "masks", "arr_1")
_KEEP_VALUES = ("Identity", "Cast", "Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze")


def find_array(arrays: Collection[str], names: Sequence[str]) -> str | None:
    """The first of the names that the dataset has, in its exact case or else in any."""
    for name in names:
        found = [name] if name in arrays else [key for key in arrays if key.lower() == name.lower()]
        if len(found) == 1:
            return found[0]
    return None


def match_inputs(ports: Sequence[Port], arrays: Arrays, targets: Collection[str | None]) -> dict[str, Column]:
    columns = {}
    for port in ports:
        source = find_array(arrays, [port.name])
        if source is None and len(ports) == 1:
            others = [name for name in arrays if name not in (*targets, *CLASS_NAME_ARRAYS)]
            others = others or [name for name in arrays if name.lower() not in (*TARGET_NAMES, *CLASS_NAME_ARRAYS)]
            source = find_array(others, INPUT_NAMES) or (others[0] if len(others) == 1 else None)
        if source is None:
            detail = f"The dataset has no array for the model's input {port.name!r}; it has {listing(arrays)}."
            raise Refusal("missing_input", f"{detail} Name an array {port.name!r}.")
        columns[port.name] = _input_column(port, source, arrays[source])
    return columns


def _input_column(port: Port, source: str, array: Array) -> Column:
    subject = f"Array {source!r}" if source == port.name else f"Array {source!r}, for input {port.name!r},"
    if port.dtype is None or port.dtype.numpy().kind in "OUS" or port.shape == ():
        detail = f"Input {port.name!r} is not a numeric tensor with rows along its first axis, so it cannot be fed."
        raise Refusal("unsupported_input", detail)
    if any("batch" in str(dim).lower() for dim in (port.shape or ())[1:]):
        raise Refusal("unsupported_input", f"Input {port.name!r} {port.describe()} must have its batch axis first.")
    declared = port.shape or (None,) * max(1, array.ndim)
    sizes = zip(declared[1:], array.shape[1:], strict=False)
    if array.ndim != len(declared) or any(isinstance(want, int) and want != got for want, got in sizes):
        detail = f"{subject} has shape {list(array.shape)}, but input {port.name!r} takes {port.describe()}."
        raise Refusal("shape_mismatch", detail)
    if array.size == 0:
        raise Refusal("empty_dataset", f"{subject} is empty.")
    check_numbers(subject, array)

    dtype = np.dtype(np.float32) if port.dtype.is_floating_point() else port.dtype.numpy()
    if dtype.kind != "f" and not np.can_cast(array.dtype, dtype):
        if found := first_offender(array, lambda chunk: chunk.astype(dtype) != chunk):
            raise Refusal(
                "invalid_value", f"{subject} holds {found[1]} in row {found[0]}, but the model takes {dtype}."
            )
    if dtype.kind == "f" and array.dtype == np.uint8 and array.ndim > 2 and first_offender(array, lambda c: c > 127):
        detail = (
            f"{subject} holds 8-bit pixels, and the file does not say how the model wants them scaled. "
            "Save it as float32, scaled as at inference (often x / 255, then a mean and deviation)."
        )
        raise Refusal("ambiguous_scaling", detail)
    return Column(source, array, dtype, array.shape[1:])


def check_numbers(subject: str, array: Array) -> None:
    if array.dtype.kind not in "biuf":
        raise Refusal("invalid_value", f"{subject} holds text, where the model needs numbers.")
    if array.dtype.kind == "f" and (found := first_offender(array, lambda c: ~np.isfinite(c.astype(np.float32)))):
        detail = f"{subject} holds {found[1]} in row {found[0]} (counting from 0). Remove or fill in such rows."
        raise Refusal("invalid_value", detail)


def count_rows(arrays: Arrays) -> int:
    counts = {name: len(array) if array.ndim else 0 for name, array in arrays.items()}
    if len(set(counts.values())) > 1:
        told = ", ".join(f"{name!r} has {count}" for name, count in counts.items())
        raise Refusal("row_mismatch", f"The arrays must have one row for each example, but {told}.")
    return next(iter(counts.values()))


def check_lookups(model: ir.Model, table: Table) -> None:
    """An id beyond an embedding table would stop the job halfway."""
    for node in nodes_of(model, "Gather"):
        entries, ids = stored(root(node.inputs[0])) if node.inputs[0] else None, node.inputs[1]
        while ids and (via := ids.producer()) and via.op_type in _KEEP_VALUES:
            ids = via.inputs[0]
        if entries is not None and ids is not None and ids.name in table.columns:
            _check_ids(table.columns[name_of(ids)], entries.shape[attribute(node, "axis", 0)], name_of(node))


def _check_ids(column: Column, size: int, node: str) -> None:
    if found := first_offender(column.array, lambda ids: (ids >= np.int64(size)) | (ids < np.int64(-size))):
        detail = f"Array {column.source!r} holds the id {found[1]} in row {found[0]} (counting from 0)"
        raise Refusal("invalid_value", f"{detail}, but node {node!r} looks up only {size} ids.")
