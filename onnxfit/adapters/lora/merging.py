"""Merges trained updates into their weights. A merged weight is computed only while it is written."""

from collections import defaultdict
from functools import partial

import numpy as np
import onnx_ir as ir

from onnxfit.adapters.lora.adapter import Lora, Update
from onnxfit.adapters.lora.branch import remove_branches
from onnxfit.core.arrays import Array, Arrays
from onnxfit.core.errors import Notice, listing
from onnxfit.model.edit import store_tensor, stored, values_by_name

_MOST_ROUNDING = 0.1
"""Of an update's norm. Random errors of this size still leave 99.5% of its direction."""
_WHY_KEPT = {
    "quantised": "their weights are quantised",
    "shared": "other nodes read their weights too",
    "rounding": "rounding to 16 bits would lose the update",
}


def merge_updates(model: ir.Model, lora: Lora, tensors: Arrays) -> list[Notice]:
    """Edit the model in place, and say which branches stay in it. `tensors` has every A and B."""
    values = values_by_name(model)
    kept = defaultdict(list)
    for update in lora.updates:
        weight = np.asarray(stored(values[update.weight]))
        a, b = tensors[update.a], tensors[update.b] * np.float32(lora.scale)
        if b.any():
            if obstacle := update.obstacle or ("rounding" if _is_lost_in_rounding(update, weight, a, b) else None):
                kept[obstacle].append(update.module)
                continue
            merged = partial(_merged, update, weight, a, b)
            dtype = ir.DataType.from_numpy(weight.dtype)
            tensor = ir.LazyTensor(merged, dtype, ir.Shape(weight.shape), name=update.weight)
            store_tensor(values[update.weight], tensor)
        remove_branches(model, values[update.b])
    sentences = [
        f"model.onnx keeps the LoRA branch beside {listing(modules, 3)}, as {_WHY_KEPT[obstacle]}."
        for obstacle, modules in kept.items()
    ]
    detail = " ".join([*sentences, "It gives the reported results, and runs a little slower than a merged model."])
    return [Notice("lora_not_merged", detail, about="result")] if kept else []


def _product(update: Update, weight: Array, a: Array, b: Array) -> Array:
    """Return B·A in the layout of the stored weight."""
    a, b = a.reshape(len(a), -1), b.reshape(len(b), -1)
    return np.asarray(a.T @ b.T if update.is_stored_transposed else b @ a).reshape(weight.shape)


def _merged(update: Update, weight: Array, a: Array, b: Array) -> ir.TensorProtocol:
    exact_type = np.float64 if weight.dtype == np.float64 else np.float32
    total: Array = _product(update, weight, a, b).astype(exact_type, copy=False)
    total += weight
    return ir.Tensor(total.astype(weight.dtype, copy=False))


def _is_lost_in_rounding(update: Update, weight: Array, a: Array, b: Array) -> bool:
    narrowest = min(weight.dtype, ir.DataType(update.compute_type).numpy(), key=lambda dtype: dtype.itemsize)
    if narrowest.itemsize >= 4:
        return False
    wanted = _product(update, weight, a, b)
    exact = wanted + weight.astype(narrowest, copy=False).astype(np.float32)
    with np.errstate(over="ignore"):
        exact -= exact.astype(narrowest).astype(np.float32)
    return not np.linalg.norm(exact) <= _MOST_ROUNDING * np.linalg.norm(wanted)
