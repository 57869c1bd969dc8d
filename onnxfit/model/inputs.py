"""What a model's first nodes tell about the data that it expects."""

import json
from dataclasses import replace
from typing import Any

import onnx_ir as ir

from onnxfit.core.ports import InputSpec, Port
from onnxfit.model.edit import attribute, final_uses, stored_input
from onnxfit.model.hub_images import ultralytics_preprocessing

PREPROCESSING_KEY = "onnxfit.preprocessing"
_KEEP_AXES = ("Add", "Sub", "Mul", "Div", "Clip", "Pad", "Resize", "BatchNormalization")
_LOSE_AXES = ("Flatten", "Reshape", "Unsqueeze", "Squeeze")
_CONVOLUTIONS = ("Conv", "FusedConv")
_LOOK_AHEAD = 12
_IMAGE_CHANNELS = (1, 3, 4)
_IMAGENET_CLASSES = (1000, 1001)
"""TensorFlow's models have one more, for the background."""
_PIXEL_SIZED = 30
"""Only an input from 0 to 255 is shifted or divided by more than this."""


def read_input(model: ir.Model, value: ir.Value, batch_axis: int | None = 0) -> InputSpec:
    """Describe the input with its rows first, as a dataset has them."""
    port = Port.of(value).with_rows_first(batch_axis)
    earlier = _recorded(model, "inputs", port.name)
    targets: tuple[str, ...] = ()
    if earlier.get("features"):
        targets = tuple(map(str, _recorded(model, "targets").values()))
    nodes = _first_nodes(value)
    spec = InputSpec(port, port.shape, None, _scales_raw_pixels(nodes), earlier, targets)
    if batch_axis == 0:
        spec = _completed_by_convolution(spec, nodes)
    if spec.channel_axis is None and spec.shape is not None and len(spec.shape) > 3:
        is_last = spec.shape[-1] in _IMAGE_CHANNELS and spec.shape[1] not in _IMAGE_CHANNELS
        spec = replace(spec, channel_axis=len(spec.shape) - 1 if is_last else 1)
    spec = replace(spec, centres_itself=_subtracts_a_mean(nodes), has_imagenet_classes=_has_imagenet_classes(model))
    if not earlier and len(spec.shape or ()) == 4:
        earlier = ultralytics_preprocessing(model.metadata_props) or {}
    return replace(spec, earlier=_without_own_steps(earlier, spec)) if "origin" in earlier else spec


def _without_own_steps(entry: dict[str, Any], spec: InputSpec) -> dict[str, Any]:
    """A maker's settings are those of the network before its export, which may have taken some of the steps in."""
    takes_floats = spec.port.dtype is not None and spec.port.dtype.is_floating_point()
    mean = entry.get("mean")
    has_other_channels = isinstance(mean, list) and spec.channels is not None and len(mean) not in (1, spec.channels)
    dropped = ["mean", "std"] if spec.centres_itself or has_other_channels else []
    if spec.takes_raw_pixels or not takes_floats:
        dropped = ["divide_by", "mean", "std"]
    return {key: value for key, value in entry.items() if key not in dropped}


def _subtracts_a_mean(nodes: list[ir.Node]) -> bool:
    return any(node.op_type in ("Add", "Sub") and any(_operand_magnitudes(node)) for node in nodes)


def _has_imagenet_classes(model: ir.Model) -> bool:
    ports = [Port.of(value) for value in model.graph.outputs]
    return any(size in _IMAGENET_CLASSES for port in ports for size in (port.shape or ())[1:2])


def _first_nodes(value: ir.Value) -> list[ir.Node]:
    """Return the chain of nodes that prepare the input, up to and including a first convolution."""
    nodes = []
    for _ in range(_LOOK_AHEAD):
        node = next((node for node, _ in final_uses(value) if node.op_type not in ("Shape", "Size")), None)
        if node is None or node.op_type not in (*_KEEP_AXES, *_LOSE_AXES, "Transpose", *_CONVOLUTIONS):
            break
        nodes.append(node)
        if node.op_type in _CONVOLUTIONS:
            break
        value = node.outputs[0]
    return nodes


def _scales_raw_pixels(nodes: list[ir.Node]) -> bool:
    """Return whether the nodes shrink or shift their input by as much as values from 0 to 255 call for."""
    factor = 1.0
    for node in nodes:
        if node.op_type not in ("Add", "Sub", "Mul", "Div", "BatchNormalization"):
            continue
        magnitudes = _operand_magnitudes(node)
        if not magnitudes:
            continue
        offset = 0.0
        if node.op_type == "Mul" and magnitudes[0]:
            factor *= magnitudes[0]
        elif node.op_type == "Div" and magnitudes[0]:
            factor *= 1 / magnitudes[0]
        elif node.op_type in ("Add", "Sub"):
            offset = magnitudes[0]
        elif node.op_type == "BatchNormalization" and len(magnitudes) == 4:
            offset = magnitudes[2]  # The running mean.
        if offset > _PIXEL_SIZED * factor or factor < 1 / _PIXEL_SIZED:
            return True
    return False


def _operand_magnitudes(node: ir.Node) -> list[float]:
    """Return the largest absolute value of each stored tensor that the node reads."""
    operands = [stored_input(node, index) for index in range(len(node.inputs))]
    arrays = [array for array in operands if array is not None and array.size]
    return [max(abs(float(array.min())), abs(float(array.max()))) for array in arrays]


def _completed_by_convolution(spec: InputSpec, nodes: list[ir.Node]) -> InputSpec:
    """Return the spec with the channel axis and the number of channels that a first convolution shows."""
    if not nodes or nodes[-1].op_type not in _CONVOLUTIONS:
        return spec
    weight = stored_input(nodes[-1], 1)
    axis = _source_of_axis_one(nodes[:-1])
    if weight is None or axis is None:
        return spec
    shape = list(spec.shape or [None] * weight.ndim)
    if len(shape) != weight.ndim:
        return spec
    shape[axis] = weight.shape[1] * attribute(nodes[-1], "group", 1)
    return replace(spec, shape=tuple(shape), channel_axis=axis)


def _source_of_axis_one(nodes: list[ir.Node]) -> int | None:
    """Return the input's axis that the nodes move to position 1, or None if they lose track of the axes."""
    order: list[int] = []
    for node in nodes:
        if node.op_type in _LOSE_AXES:
            return None
        if node.op_type == "Transpose":
            permutation = list(attribute(node, "perm", ()))
            if len(permutation) < 2:
                return None
            order = [order[axis] for axis in permutation] if len(order) == len(permutation) else permutation
    return order[1] if order else 1


def _recorded(model: ir.Model, *keys: str) -> dict[str, Any]:
    """Return an object from the preprocessing that an earlier job wrote into the metadata, or an empty one."""
    try:
        found = json.loads(model.metadata_props.get(PREPROCESSING_KEY, "{}"))
        for key in keys:
            found = found[key]
    except (ValueError, KeyError, TypeError):
        return {}
    return found if isinstance(found, dict) else {}
