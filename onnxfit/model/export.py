"""Writes trained tensors back into the uploaded graph, in its own types."""

from collections.abc import Mapping

import ml_dtypes
import numpy as np
import onnx
import onnx_ir as ir

from onnxfit.core.arrays import Array, Arrays, as_training_array
from onnxfit.core.errors import Notice, listing
from onnxfit.model.edit import store, stored, values_by_name


def read_tensors(model: ir.Model, names: list[str]) -> Arrays:
    """Stored tensors, in float32."""
    values = values_by_name(model)
    return {name: as_training_array(np.asarray(stored(values[name]))) for name in names}


def write_back(model: ir.Model, tensors: Mapping[str, Array]) -> tuple[onnx.ModelProto, list[Notice]]:
    """Tensors that did not change keep their exact bytes, and names that the model lacks are ignored."""
    model = model.clone()
    values, clipped = values_by_name(model), []
    for name, new in tensors.items():
        old = stored(values.get(name))
        if old is None or np.array_equal(as_training_array(old), new):
            continue
        if old.dtype.itemsize < new.dtype.itemsize:
            largest = float(ml_dtypes.finfo(old.dtype).max)
            if np.abs(new).max() > largest:
                clipped.append(name)
                new = np.clip(new, -largest, largest)
        store(values[name], new.astype(old.dtype))
    notices = []
    if clipped:
        detail = f"{listing(clipped)} outgrew the model's 16-bit type and were clipped. Export the model in float32."
        notices.append(Notice("values_clipped", detail))
    return ir.to_proto(model), notices
