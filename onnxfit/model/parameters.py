"""Tells a model's parameters from its constants, by their use.

A parameter is a float tensor that
- fills a weight slot, directly or through a computation on weights alone (a transpose, a standardisation), or
- is added to, multiplied with or joined to activations, and has a name from the source model, or completes a layer,
  or looks learned and feeds a later layer: exporters fold a reshaped parameter into a tensor without a name.
Scalars, masks, the scaling of raw inputs, and the anonymous ones and zeros of a norm without parameters are constants.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from onnxfit.core.arrays import Array, Shape
from onnxfit.model.edit import blocks, input_of, is_fill, is_standard, name_of, stored, subgraphs_of
from onnxfit.model.flow import body_arguments, content_inputs, data_inputs, downstream, nodes_needed_for
from onnxfit.model.names import aliases, is_anonymous

NORMALIZATIONS = tuple(f"{kind}Normalization" for kind in ("Batch", "Instance", "Layer", "Group", "RMS"))
_WEIGHT_SLOTS = {
    **dict.fromkeys(("Conv", "ConvTranspose", "CausalConvWithState", *NORMALIZATIONS), (1, 2)),
    **dict.fromkeys(("Gemm", "MatMul", "Einsum"), (0, 1, 2)),
    **dict.fromkeys(("RNN", "GRU", "LSTM"), (1, 2, 3, 7)),
    "DeformConv": (1, 3),
    "GroupedMatMul": (1, 3),
    "Gather": (0,),
    "PRelu": (1,),
}
_NAMED_SLOTS = {"RNN": (5,), "GRU": (5,), "LSTM": (5, 6), "Attention": (0, 1, 2, 3), "Where": (1, 2)}
_COMBINING = ("Add", "Mul", "Sum", "Concat")
_SETTINGS_AFTER_FIRST = ("Clip", "Pad", "Resize", "Upsample", "Pow", "Dropout")
_QUANTISING = ("QuantizeLinear", "DequantizeLinear")
_BUFFER = re.compile(
    r"(^|[._/])(mask|(cos|sin)(_cached?)?|inv_freq|freqs|anchors?|anchor_grid|grid|pe|mean|std|var(iance)?|coords_table)$"
)
_LEARNED = re.compile("weight|bias|embed|pos|token|gamma|beta")
_GROUP_NORM = ["Mul", "Reshape", "InstanceNormalization"]
_UNITS_AXIS = {"MatMul": -1, "Conv": 0, "ConvTranspose": 1}
_MASK_VALUE = -1e4


@dataclass(frozen=True)
class Parameter:
    name: str
    shape: Shape
    node: str
    op: str
    aliases: list[str] = field(default_factory=list)
    """Every name that a glob may match to mean this parameter."""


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
    varying = downstream(model.graph, data_inputs(model.graph))
    flow = _Flow(varying, body_arguments(model.graph))
    on_data = [node for node in model.graph.all_nodes() if any(value in varying for value in node.outputs)]
    nodes = list(filter(is_standard, on_data))
    weights = {node: list(_weights(node, flow)) for node in nodes}
    learned = downstream(model.graph, [value for values in weights.values() for value in values])
    layer_outputs = [node.outputs[0] for node in nodes if weights[node]]
    after_last_layer = set(model.graph) - set(nodes_needed_for(model.graph, layer_outputs))

    parameters: dict[str, Parameter] = {}
    for node in nodes:
        for value in (*weights[node], *_offsets(node, flow, learned, node in after_last_layer)):
            name = name_of(value)
            if name not in parameters:
                shape = np.asarray(stored(value)).shape
                parameters[name] = Parameter(name, shape, name_of(node), node.op_type, [name])
            parameters[name].aliases.extend(aliases(node))
    return parameters


def _weights(node: ir.Node, flow: _Flow) -> Iterator[ir.Value]:
    """Yield the parameters that fill the node's weight slots."""
    for index in _WEIGHT_SLOTS.get(node.op_type, ()):
        slot = input_of(node, index)
        for value, array in _sources(slot, flow):
            name = name_of(value)
            is_layer_weight = _is_alias(slot, value) and node.op_type not in NORMALIZATIONS
            if is_anonymous(name) and _are_frequencies(array):
                continue
            if is_anonymous(name) and not is_layer_weight and is_fill(array):
                continue
            if _BUFFER.search(name) and (node.op_type == "Gather" or not is_layer_weight):
                continue
            yield value


def _offsets(node: ir.Node, flow: _Flow, learned: set[ir.Value], after_last_layer: bool) -> Iterator[ir.Value]:
    """Yield the parameters that the node adds to, multiplies with or joins to activations."""
    indices = range(len(node.inputs)) if node.op_type in _COMBINING else _NAMED_SLOTS.get(node.op_type, ())
    on_raw_input = not any(value in learned for value in node.inputs if value in flow.varying)
    for index in indices:
        for value, array in _sources(input_of(node, index), flow):
            name = name_of(value)
            if _BUFFER.search(name) or array.min() <= _MASK_VALUE:
                continue
            if on_raw_input and not _LEARNED.search(name):
                continue
            # Behind the last layer, a tensor that merely looks learned undoes the scaling of the targets.
            lost_its_name = is_anonymous(name) and not after_last_layer and _looks_learned(array)
            if not is_anonymous(name) or lost_its_name or _completes_a_layer(node, array, flow.varying):
                yield value


def _looks_learned(array: Array) -> bool:
    """Masks, grids and tables of sines hold a 0, a 1 or another round number. Trained weights hardly ever do."""
    if array.size == 1 or is_fill(array):
        return False
    round_numbers = sum(np.count_nonzero(block * 2 == np.round(block * 2)) for block in blocks(array))
    if not round_numbers:
        return True
    # In 16 bits, a few trained weights are round by chance.
    return bool(array.dtype.itemsize < 4 and round_numbers / array.size < 0.1 and array.all())


def _are_frequencies(array: Array) -> bool:
    """Return whether the array falls from 1 towards 0, as a rotary embedding's frequencies do."""
    if not _is_vector(array) or array.size < 2:
        return False
    values = array.ravel().astype(float)
    return bool(values[0] == 1 and values[-1] > 0 and (np.diff(values) < 0).all())


def _is_vector(array: Array) -> bool:
    return bool(array.size == max(array.shape))


def _completes_a_layer(node: ir.Node, array: Array, varying: set[ir.Value]) -> bool:
    """Return whether the array is the bias of a layer without one, or an exported group norm's scale or bias."""
    if node.op_type not in ("Add", "Mul") or not _is_vector(array):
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
    """Yield the stored float tensors, scalars aside, that a slot is computed from, if the data has no part in it."""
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
        elif is_float(array) and array.ndim and array.size:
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
