"""Brings every BatchNormalization to the one-output inference form, which every runtime loads on every device.

A running layer keeps its stored statistics. A stateless one is fed the batch's, computed by ordinary operators.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from onnxfit.core.errors import Notice, listing
from onnxfit.model.batchnorm.classify import (
    check_globs,
    declared_mode,
    in_training_mode,
    layer_aliases,
    role_of,
    tensors_of,
)
from onnxfit.model.batchnorm.layer import DEFAULT_EPSILON, DEFAULT_MOMENTUM, Layer, Role
from onnxfit.model.batchnorm.validate import validate
from onnxfit.model.edit import (
    Editor,
    attribute,
    input_of,
    name_of,
    nodes_of,
    remove_unused,
    root,
    set_attribute,
    stored,
)
from onnxfit.model.flow import data_inputs, downstream
from onnxfit.model.merged import split_merged
from onnxfit.model.normalise import TRAINING_FLAG
from onnxfit.model.shapes import Shapes, inferred_shapes


@dataclass(frozen=True)
class Repairs:
    layers: list[Layer]
    changed: list[ir.Node]
    """The nodes that no longer compute what they did in the upload."""
    notices: list[Notice]


@dataclass(frozen=True)
class _RepairedNode:
    layer: Layer
    changed: bool
    had_stuck_momentum: bool


def repair_batchnorm(
    model: ir.Model, declared: Mapping[str, str], roles: Mapping[str, Role], by_source: bool
) -> Repairs:
    """Repair the model in place. A role in `roles` replaces the guess for the node of that name."""
    nodes = nodes_of(model, "BatchNormalization")
    check_globs(declared, nodes)
    varying = downstream(model.graph, data_inputs(model.graph))
    shapes = inferred_shapes(model) if nodes else {}
    editor = Editor(model)
    repaired = {}
    for node in nodes:
        mode = declared_mode(declared, layer_aliases(node))
        role = roles.get(name_of(node)) or role_of(node, input_of(node, 0) in varying, mode)
        repaired[node] = _repair_node(editor, node, role, mode, shapes)

    running = [node for node in nodes if repaired[node].layer.role == "running"]
    splits = split_merged(model, running, by_source)
    layers = [_after_splitting(repaired[node].layer, node, splits.get(name_of(node), [])) for node in nodes]
    changed = [node for node in nodes if repaired[node].changed]
    stuck = [name_of(node) for node in nodes if repaired[node].had_stuck_momentum]
    return Repairs(layers, changed, _notices(stuck, list(splits)))


def _repair_node(editor: Editor, node: ir.Node, role: Role, mode: str | None, shapes: Shapes) -> _RepairedNode:
    training = in_training_mode(node)
    from_batch = role == "stateless" and (training or mode == "stateless")
    validate(node, shapes, uses_statistics=not from_batch)
    layer = _describe(node, role)
    changed = training != from_batch or (training and TRAINING_FLAG in node.meta)
    repairs = []

    if from_batch:
        _feed_batch_statistics(editor, node)
        repairs.append("It normalises with the batch's statistics, which ordinary operators now compute.")
    elif training:
        repairs.append("It was exported in training mode, and is now in inference form.")
    _keep_first_output(editor.model, node)

    holds_vectors = all(array is None or array.ndim == 1 for array in map(stored, tensors_of(node)))
    if attribute(node, "spatial") == 0 and holds_vectors:
        node.attributes.pop("spatial")
        repairs.append("It had spatial=0 with one value a channel, which means spatial=1.")
        changed = True  # The runtime refuses the upload's form, so there is nothing to compare with.

    is_stuck = role == "running" and layer.momentum == 1
    if is_stuck:
        layer = replace(layer, momentum=DEFAULT_MOMENTUM)
        set_attribute(node, "momentum", DEFAULT_MOMENTUM)
        repairs.append(f"Its momentum of 1 would never update the statistics, and is now {DEFAULT_MOMENTUM}.")
    return _RepairedNode(replace(layer, repairs=repairs), changed, is_stuck)


def _after_splitting(layer: Layer, node: ir.Node, splits: list[str]) -> Layer:
    """Return the layer with the names that its tensors have now."""
    aliases = dict.fromkeys([*layer.aliases, *layer_aliases(node)])
    layer = replace(layer, aliases=tuple(aliases), repairs=(*layer.repairs, *splits))
    if layer.role != "running":
        return layer
    mean, variance = tensors_of(node)[2:]
    return replace(layer, mean=name_of(mean), variance=name_of(variance))


def _notices(stuck: list[str], split: list[str]) -> list[Notice]:
    notices = []
    if stuck:
        detail = f"A momentum of 1 never updates the statistics; {listing(stuck)} now have {DEFAULT_MOMENTUM}."
        notices.append(Notice("momentum_repaired", f"{detail} `batchnorm.momentum` sets another."))
    if split:
        detail = f"The exporter had merged equal tensors; {listing(split)} now have their own."
        notices.append(Notice("tensors_split", detail))
    return notices


def _describe(node: ir.Node, role: Role) -> Layer:
    def number(name: str, default: float) -> float:
        return float(str(np.float32(attribute(node, name, default))))  # This gives 0.9, not 0.899999976.

    sizes = [array.shape[0] for array in map(stored, tensors_of(node)) if array is not None and array.ndim]
    return Layer(
        name=name_of(node),
        role=role,
        channels=sizes[0] if sizes else None,
        momentum=number("momentum", DEFAULT_MOMENTUM),
        epsilon=number("epsilon", DEFAULT_EPSILON),
        aliases=layer_aliases(node),
    )


def _keep_first_output(model: ir.Model, node: ir.Node) -> None:
    """Remove the outputs that expose statistics. A node that reads one gets the stored statistic instead."""
    extras = list(node.outputs[1:])
    exposed = [value for value in model.graph.outputs if root(value) in extras]
    for value in exposed:
        model.graph.outputs.remove(value)
    remove_unused(model, [value for value in exposed if value not in extras])
    for index, extra in enumerate(extras):
        statistic = node.inputs[3 + index % 2]  # The outputs alternate between a mean and a variance.
        if statistic is not None:
            extra.replace_all_uses_with(statistic, replace_graph_outputs=True)
    node.resize_outputs(1)
    if attribute(node, "training_mode"):
        node.attributes.pop("training_mode")


def _feed_batch_statistics(editor: Editor, node: ir.Node) -> None:
    """Replace the stored statistics by the batch's, taken in float32 because a sum of float16 squares overflows."""
    x, scale, _, old_mean, old_variance = node.inputs
    assert x is not None and scale is not None and old_mean is not None

    def average(value: ir.Value, keepdims: int) -> ir.Value:
        if editor.opset >= 18:
            return editor.before(node, "ReduceMean", [value, np.array([0, 2], np.int64)], keepdims=keepdims)
        return editor.before(node, "ReduceMean", [value], axes=[0, 2], keepdims=keepdims)

    dtype = old_mean.dtype or scale.dtype or x.dtype or _model_type(editor.model)
    flat = editor.before(node, "Reshape", [x, np.array([0, 0, -1], np.int64)])
    flat = editor.before(node, "Cast", [flat], to=int(ir.DataType.FLOAT))
    centered = editor.before(node, "Sub", [flat, average(flat, 1)])
    mean = average(flat, 0)
    variance = average(editor.before(node, "Mul", [centered, centered]), 0)
    for index, moment in enumerate((mean, variance), start=3):
        node.replace_input_with(index, editor.before(node, "Cast", [moment], to=int(dtype)))
    remove_unused(editor.model, [old_mean, old_variance])


def _model_type(model: ir.Model) -> ir.DataType:
    types = (value.dtype for value in model.graph.initializers.values())
    return next((dtype for dtype in types if dtype and dtype.is_floating_point()), ir.DataType.FLOAT)
