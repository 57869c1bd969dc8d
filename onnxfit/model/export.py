"""Reads a model's stored tensors, and writes trained ones back into it in its own types."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx_ir as ir

from onnxfit.core.arrays import Array, Arrays, as_training_array
from onnxfit.core.errors import Notice, listing
from onnxfit.model import sizes
from onnxfit.model.edit import blocks, store_tensor, stored, values_by_name
from onnxfit.model.ml.linear import put_together
from onnxfit.model.outline import to_outline
from onnxfit.model.quantisation import is_integer
from onnxfit.model.single_file import single_file_size, write_single_file
from onnxfit.model.two_files import write_with_sidecar


def stored_tensors(model: ir.Model, names: Iterable[str]) -> Arrays:
    """Return stored tensors in their own types. Large ones are read-only views of the mapped weights."""
    values = values_by_name(model)
    return {name: np.asarray(stored(values[name])) for name in names}


def read_tensors(model: ir.Model, names: Iterable[str]) -> Arrays:
    """Return stored tensors with their floats in float32. Only those of another float type are copied."""
    return {name: as_training_array(array) for name, array in stored_tensors(model, names).items()}


def frozen_tensors(model: ir.Model, names: Iterable[str]) -> Arrays:
    """Return stored tensors as a compiled graph takes them when they do not change: float16 and bytes stay."""
    tensors = stored_tensors(model, names)
    return {name: x if x.dtype in (np.float16, np.int8, np.uint8) else as_float32(x) for name, x in tensors.items()}


def write_model(model: ir.Model, tensors: Mapping[str, Array], path: Path) -> list[Notice]:
    """Write the model with `tensors` in place of the stored ones. It has a sidecar only if one file cannot hold it.

    A tensor that did not change keeps its exact bytes, and a name that the model lacks is ignored.
    """
    model = model.clone()
    values = values_by_name(model)
    clipped = []
    for name, new in tensors.items():
        old = stored(values.get(name))
        if old is None or _is_unchanged(old, new):
            continue
        limit = _exceeded_limit(new, old.dtype)
        if limit is not None:
            clipped.append(name)
        store_tensor(values[name], _converted(new, old.dtype, limit, name))
    put_together(model)
    outline = to_outline(model)
    if single_file_size(outline) <= sizes.MAX_FILE_BYTES:
        write_single_file(outline, path)
    else:
        write_with_sidecar(outline, path, with_checksum=True)
    if not clipped:
        return []
    detail = f"{listing(clipped)} outgrew the model's 16-bit type and were clipped. Export the model in float32."
    return [Notice("values_clipped", detail)]


def lost_in_rounding(model: ir.Model, tensors: Mapping[str, Array]) -> list[str]:
    """Return the names of the tensors that, in the model's own types, are what it holds already.

    A bias in front of a normalisation or a softmax has only rounding noise for a gradient, and needs no step. So a
    float32 vector counts only where no tensor has changed.
    """
    values = values_by_name(model)
    lost = {}
    for name, new in tensors.items():
        old = stored(values.get(name))
        if old is None or old.shape != new.shape:
            continue
        pairs = zip(blocks(old), blocks(new), strict=True)
        with np.errstate(over="ignore"):
            if all(np.array_equal(before, after.astype(old.dtype)) for before, after in pairs):
                lost[name] = old
    if len(lost) == len(tensors):
        return list(lost)
    return [name for name, old in lost.items() if old.ndim > 1 or old.dtype != np.float32]


def as_float32(array: Array) -> Array:
    """A quantised weight keeps its codes, which the graph scales."""
    return array.astype(np.float32) if is_integer(array.dtype) else as_training_array(array)


def _is_unchanged(old: Array, new: Array) -> bool:
    if old.shape != new.shape:
        return False
    pairs = zip(blocks(old), blocks(new), strict=True)
    return all(np.array_equal(as_training_array(before), after) for before, after in pairs)


def _exceeded_limit(array: Array, dtype: np.dtype) -> float | None:
    """Return the largest number of a narrower type, if the array goes beyond it."""
    if dtype.itemsize >= array.dtype.itemsize:
        return None
    limit = float(ml_dtypes.finfo(dtype).max)
    return limit if array.max() > limit or array.min() < -limit else None


def _converted(array: Array, dtype: np.dtype, limit: float | None, name: str) -> ir.TensorProtocol:
    """Return a tensor that is converted only while it is written, so that one copy exists at a time."""

    def convert() -> ir.TensorProtocol:
        if limit is None:
            return ir.Tensor(np.asarray(array, dtype, order="C"))
        return ir.Tensor(np.clip(array, -limit, limit, out=np.empty(array.shape, dtype), casting="unsafe"))

    return ir.LazyTensor(convert, ir.DataType.from_numpy(dtype), ir.Shape(array.shape), name=name)
