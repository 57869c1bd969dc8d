"""What a model's first nodes tell about the data that it expects."""

import json
from dataclasses import replace
from functools import reduce
from operator import getitem
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxfit.core.ports import InputSpec, Port
from onnxfit.model.edit import attribute, final_uses, input_of, root, stored

PREPROCESSING_KEY = "onnxfit.preprocessing"
_KEEP_AXES = ("Add", "Sub", "Mul", "Div", "Clip", "Pad", "Resize", "BatchNormalization")
_LOSE_AXES = ("Flatten", "Reshape", "Unsqueeze", "Squeeze")
_LOOK_AHEAD = 12
_IMAGE_CHANNELS = (1, 3, 4)


def read_input(model: ir.Model, value: ir.Value) -> InputSpec:
    port = Port.of(value)
    earlier = _recorded(model, "inputs", port.name)
    targets = tuple(map(str, _recorded(model, "targets").values())) if earlier.get("features") else ()
    entry = _follow(InputSpec(port, port.shape, earlier=earlier, earlier_targets=targets), value)
    if entry.channel_axis is None and entry.shape is not None and len(entry.shape) > 3:
        is_last = entry.shape[-1] in _IMAGE_CHANNELS and entry.shape[1] not in _IMAGE_CHANNELS
        return replace(entry, channel_axis=len(entry.shape) - 1 if is_last else 1)
    return entry


def _follow(entry: InputSpec, value: ir.Value) -> InputSpec:
    factor, axis_one, has_axes = 1.0, 1, True
    order: list[int] | None = None
    for _ in range(_LOOK_AHEAD):
        node = next((node for node, _ in final_uses(value) if node.op_type not in ("Shape", "Size")), None)
        if node is None or node.op_type not in (*_KEEP_AXES, *_LOSE_AXES, "Transpose", "Conv"):
            break
        operands = [_stored(node, index) for index in range(len(node.inputs))]
        if node.op_type == "Conv":
            if has_axes and (weight := operands[1]) is not None:
                shape = list(entry.shape or [None] * weight.ndim)
                if len(shape) == weight.ndim:
                    shape[axis_one] = weight.shape[1] * attribute(node, "group", 1)
                    entry = replace(entry, shape=tuple(shape), channel_axis=axis_one)
            break
        sizes = [float(np.abs(item.astype(float)).max()) for item in operands if item is not None and item.size]
        if node.op_type == "Transpose":
            perm = list(attribute(node, "perm", ()))
            order = [order[axis] for axis in perm] if order and len(order) == len(perm) else perm
            axis_one, has_axes = (order[1], has_axes) if len(order) > 1 else (1, False)
        elif node.op_type in ("Mul", "Div") and sizes and sizes[0]:
            factor *= sizes[0] if node.op_type == "Mul" else 1 / sizes[0]
        offset = sizes[2] if node.op_type == "BatchNormalization" and len(sizes) == 4 else 0
        offset = sizes[0] if node.op_type in ("Add", "Sub") and sizes else offset
        if offset > 30 * factor or factor < 1 / 30:
            entry = replace(entry, takes_raw_pixels=True)
        has_axes &= node.op_type not in _LOSE_AXES
        value = node.outputs[0]
    return entry


def _stored(node: ir.Node, index: int) -> Any:
    value = input_of(node, index)
    return stored(root(value)) if value else None


def _recorded(model: ir.Model, *keys: str) -> dict[str, Any]:
    try:
        found = reduce(getitem, keys, json.loads(model.metadata_props.get(PREPROCESSING_KEY, "{}")))
    except (ValueError, KeyError, TypeError):
        return {}
    return found if isinstance(found, dict) else {}
