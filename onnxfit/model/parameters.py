"""Tells a model's parameters from its constants, by their use.

A parameter is a float tensor that
- fills a weight slot, directly or through a computation on weights alone (a transpose, a standardisation), or
- is added to, multiplied with or joined to activations, and has a name from the source model, or completes a layer,
  or looks learned and feeds a later layer: exporters fold a reshaped parameter into a tensor without a name.
Scalars, masks, tables of sines, the scaling of raw inputs, and the anonymous ones and zeros of a norm without
parameters are constants. So is a tensor with a buffer's name, unless its values say otherwise. Where the exporter noted
what a tensor was in the source, that decides.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import onnx_ir as ir

from onnxfit.core.arrays import Array, Shape
from onnxfit.model import names
from onnxfit.model.edit import final_uses, input_of, is_fill, is_standard, name_of, stored, subgraphs_of
from onnxfit.model.evidence import are_frequencies, is_mask, is_noise, is_sine_table, is_vector, looks_learned
from onnxfit.model.flow import body_arguments, content_inputs, data_inputs, downstream, nodes_needed_for
from onnxfit.model.ml.estimator import adds_an_intercept, is_from_scikit_learn, is_preprocessing
from onnxfit.model.names import aliases, is_anonymous
from onnxfit.model.slots import NORMALIZATIONS, is_lookup, is_normalization, offset_slots, weight_slots

_ARITHMETIC = ("Sub", "Div", "Pow", "Max", "Min", "Mean")
_SETTINGS_AFTER_FIRST = ("Clip", "Pad", "Resize", "Upsample", "Pow", "Dropout")
_QUANTISING = ("QuantizeLinear", "DequantizeLinear")
_GROUP_NORM = ["Mul", "Reshape", "InstanceNormalization"]
_UNITS_AXIS = {"MatMul": -1, "FusedMatMul": -1, "Conv": 0, "ConvTranspose": 1}


@dataclass(frozen=True)
class Parameter:
    name: str
    shape: Shape
    node: str
    op: str
    aliases: list[str] = field(default_factory=list)
    """Every name that a glob may match to mean this parameter."""


@dataclass(frozen=True)
class Operand:
    """A stored float tensor, in one of its uses on the data's way."""

    value: ir.Value
    array: Array
    node: ir.Node
    is_parameter: bool
    is_at_an_end: bool
    """Whether it meets the raw input or follows the last layer, where features and targets are scaled."""


@dataclass(frozen=True)
class _Flow:
    varying: set[ir.Value]
    """The values that depend on the data."""
    passed_in: dict[ir.Value, ir.Value]
    """The outer value behind each input of a loop's body. tf2onnx hands a loop its weights that way."""


def is_float(array: Array | None) -> bool:
    return array is not None and (array.dtype.kind == "f" or array.dtype.name == "bfloat16")


def find_parameters(model: ir.Model) -> dict[str, Parameter]:
    """Return the parameters by name, in the order of their first use."""
    parameters: dict[str, Parameter] = {}
    for operand in stored_operands(model):
        if not operand.is_parameter:
            continue
        name = name_of(operand.value)
        node = operand.node
        if name not in parameters:
            parameters[name] = Parameter(name, operand.array.shape, name_of(node), node.op_type, [name])
        parameters[name].aliases.extend(aliases(node))
    return parameters


def stored_operands(model: ir.Model) -> Iterator[Operand]:
    """Yield each use of a stored float tensor in a place where a parameter could be, with the verdict."""
    varying = downstream(model.graph, data_inputs(model.graph))
    flow = _Flow(varying, body_arguments(model.graph))
    nodes = [node for node in model.graph.all_nodes() if any(value in varying for value in node.outputs)]
    in_slots = {node: list(_in_weight_slots(node, flow)) for node in nodes}
    weights = [operand for operands in in_slots.values() for operand in operands if operand.is_parameter]
    learned = downstream(model.graph, [weight.value for weight in weights])
    layer_outputs = [weight.node.outputs[0] for weight in weights]
    after_last_layer = set(model.graph) - set(nodes_needed_for(model.graph, layer_outputs))
    for node in nodes:
        on_raw_input = not any(value in learned for value in node.inputs if value in varying)
        beside = _beside_activations(node, flow, on_raw_input, node in after_last_layer)
        if is_from_scikit_learn(model):
            yield from (operand for operand in in_slots[node] if not is_preprocessing(operand.value))
            yield from (replace(operand, is_parameter=True) for operand in beside if adds_an_intercept(node))
        else:
            yield from (*in_slots[node], *beside)


def _in_weight_slots(node: ir.Node, flow: _Flow) -> Iterator[Operand]:
    for index in weight_slots(node):
        slot = input_of(node, index)
        for value, array in _sources(slot, flow):
            is_layer_weight = _is_alias(slot, value) and not is_normalization(node)
            yield Operand(value, array, node, _is_weight(node, value, array, is_layer_weight), is_at_an_end=False)


def _is_weight(node: ir.Node, value: ir.Value, array: Array, is_layer_weight: bool) -> bool:
    name = name_of(value)
    if is_lookup(node) and is_sine_table(array):
        return False
    if (declared := _as_declared(value, array)) is not None:
        return declared
    if not array.ndim:
        return False
    if is_anonymous(name):
        return not are_frequencies(array) and (is_layer_weight or not is_fill(array))
    if names.sounds_like_a_buffer(name) and (is_lookup(node) or not is_layer_weight):
        return _belies_its_name(name, array)
    return True


def _beside_activations(node: ir.Node, flow: _Flow, on_raw_input: bool, after_last_layer: bool) -> Iterator[Operand]:
    """Yield what the node adds to, multiplies with or joins to activations, or otherwise computes with."""
    is_arithmetic = is_standard(node) and node.op_type in _ARITHMETIC
    for index in range(len(node.inputs)) if is_arithmetic else offset_slots(node):
        for value, array in _sources(input_of(node, index), flow):
            if is_mask(array) or is_sine_table(array):
                is_parameter = False
            elif (declared := _as_declared(value, array)) is not None:
                is_parameter = declared
            elif is_arithmetic or not array.ndim:
                is_parameter = False
            else:
                is_parameter = _is_offset(node, name_of(value), array, flow, on_raw_input, after_last_layer)
            yield Operand(value, array, node, is_parameter, is_at_an_end=on_raw_input or after_last_layer)


def _is_offset(node: ir.Node, name: str, array: Array, flow: _Flow, on_raw_input: bool, after_last_layer: bool) -> bool:
    if names.sounds_like_a_buffer(name):
        is_inside = not on_raw_input and not after_last_layer
        return (is_inside or names.sounds_like_positions(name)) and _belies_its_name(name, array)
    if on_raw_input and not names.sounds_learned(name):
        return False
    if not is_anonymous(name):
        return True
    # Behind the last layer, a tensor that merely looks learned undoes the scaling of the targets.
    lost_its_name = not after_last_layer and looks_learned(array)
    return lost_its_name or _completes_a_layer(node, array, flow.varying)


def _as_declared(value: ir.Value, array: Array) -> bool | None:
    """Return whether the exporter calls the tensor a parameter, or None if its word is missing or unsafe."""
    if (array.size == 1 or is_fill(array)) and len(list(final_uses(value))) > 1:
        return None  # Equal tensors are merged, and the note of only one is kept.
    if names.is_declared_parameter(value):
        return True
    return False if names.is_declared_buffer(value) else None


def _belies_its_name(name: str, array: Array) -> bool:
    """Return whether a tensor with a buffer's name is learned. Positions of zeros are there only to be learned."""
    if names.sounds_like_positions(name) and not array.any():
        return True
    return names.may_be_learned_all_the_same(name) and is_noise(array)


def _completes_a_layer(node: ir.Node, array: Array, varying: set[ir.Value]) -> bool:
    """Return whether the array is the bias of a layer without one, or an exported group norm's scale or bias."""
    if node.op_type not in ("Add", "Mul") or not is_vector(array):
        return False
    before = _preceding_nodes(node, varying, len(_GROUP_NORM))
    ops = [item.op_type for item in before]
    if node.op_type == "Mul":
        return array.size > 1 and ["Mul", *ops[:2]] == _GROUP_NORM
    if ops and ops[0] in _UNITS_AXIS:
        layer = before[0]
        lacks_bias = len(layer.inputs) == 2 and layer.inputs[1] not in varying
        return lacks_bias and (array.size > 1 or _has_one_unit(layer))
    return array.size > 1 and ops == _GROUP_NORM


def _preceding_nodes(node: ir.Node, varying: set[ir.Value], count: int) -> list[ir.Node]:
    """Return up to `count` nodes that the data passed through on its way here, the nearest first."""
    nodes = []
    for _ in range(count):
        data = next((value for value in node.inputs if value in varying), None)
        producer = None if data is None else data.producer()
        if producer is None:
            break
        nodes.append(producer)
        node = producer
    return nodes


def _has_one_unit(layer: ir.Node) -> bool:
    weight = stored(layer.inputs[1])
    return weight is not None and weight.shape[_UNITS_AXIS[layer.op_type]] == 1


def _is_alias(slot: ir.Value | None, value: ir.Value) -> bool:
    """Return whether the slot holds the value's own numbers, at most cast or transposed."""
    while slot is not None:
        node = slot.producer()
        if node is None or node.op_type not in ("Identity", "Cast", "Transpose"):
            break
        slot = node.inputs[0]
    return slot is value


def _sources(slot: ir.Value | None, flow: _Flow) -> Iterator[tuple[ir.Value, Array]]:
    """Yield the stored float tensors that a slot is computed from, if the data has no part in it."""
    if slot is None or slot in flow.varying:
        return
    pending = [slot]
    seen = {slot}
    while pending:
        value = pending.pop()
        array = stored(value)
        if array is None:
            fresh = [source for source in _made_from(value, flow.passed_in) if source not in seen]
            seen.update(fresh)
            pending += fresh
        elif is_float(array) and array.size:
            yield value, array


def _made_from(value: ir.Value, passed_in: dict[ir.Value, ir.Value]) -> list[ir.Value]:
    """Return the values, one step back, that could be parameters behind this one."""
    node = value.producer()
    if node is None:
        return [passed_in[value]] if value in passed_in else []
    if node.op_type in _QUANTISING:
        return []
    inputs = content_inputs(node)
    if node.op_type in _SETTINGS_AFTER_FIRST:
        inputs = inputs[:1]
    elif node.op_type in NORMALIZATIONS:
        inputs = inputs[:3]  # The rest are statistics.
    return [*inputs, *(result for body in subgraphs_of(node) for result in body.outputs)]
