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
from onnxfit.model.edit import input_of, is_fill, is_standard, name_of, stored, subgraphs_of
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
_MASK_VALUE = -1e4


@dataclass
class Parameter:
    name: str
    shape: Shape
    node: str
    op: str
    aliases: list[str] = field(default_factory=list)
    """Everything that a glob may match to mean this parameter."""


@dataclass(frozen=True)
class _Flow:
    varying: set[ir.Value]
    """What depends on the data."""
    passed_in: dict[ir.Value, ir.Value]
    """tf2onnx hands a loop its weights as arguments."""


def is_float(array: Array | None) -> bool:
    return array is not None and (array.dtype.kind == "f" or array.dtype.name == "bfloat16")


def find_parameters(model: ir.Model) -> dict[str, Parameter]:
    varying = downstream(model.graph, data_inputs(model.graph))
    flow = _Flow(varying, body_arguments(model.graph))
    nodes = [node for node in model.graph.all_nodes() if any(value in varying for value in node.outputs)]
    weights = [(value, node) for node in nodes for value in _weights(node, flow)]
    learned = downstream(model.graph, [value for value, _ in weights])
    layers = [node.outputs[0] for _, node in weights]
    last = set(model.graph) - set(nodes_needed_for(model.graph, layers))
    offsets = [(value, node) for node in nodes for value in _offsets(node, flow, learned, node in last)]

    position = {node: i for i, node in enumerate(nodes)}
    parameters: dict[str, Parameter] = {}
    for value, node in sorted(weights + offsets, key=lambda use: position[use[1]]):
        name, array = name_of(value), stored(value)
        assert array is not None
        parameter = parameters.setdefault(name, Parameter(name, array.shape, name_of(node), node.op_type, [name]))
        parameter.aliases += aliases(node)
    return parameters


def _weights(node: ir.Node, flow: _Flow) -> Iterator[ir.Value]:
    for index in _WEIGHT_SLOTS.get(node.op_type, ()) if is_standard(node) else ():
        slot = input_of(node, index)
        for value, array in _sources(slot, flow):
            name = name_of(value)
            is_weight = _is_alias(slot, value) and node.op_type not in NORMALIZATIONS
            if is_anonymous(name) and _are_frequencies(array):
                continue
            if is_weight or not (is_anonymous(name) and is_fill(array)):
                if not _BUFFER.search(name) or (is_weight and node.op_type != "Gather"):
                    yield value


def _offsets(node: ir.Node, flow: _Flow, learned: set[ir.Value], after_last_layer: bool) -> Iterator[ir.Value]:
    indices = range(len(node.inputs)) if node.op_type in _COMBINING else _NAMED_SLOTS.get(node.op_type, ())
    on_raw_input = not any(value in learned for value in node.inputs if value in flow.varying)
    for index in indices if is_standard(node) else ():
        for value, array in _sources(input_of(node, index), flow):
            name = name_of(value)
            if _BUFFER.search(name) or array.min() <= _MASK_VALUE or (on_raw_input and not _LEARNED.search(name)):
                continue
            lost_its_name = _looks_learned(array) and not after_last_layer  # there, it undoes the targets' scaling
            if not is_anonymous(name) or lost_its_name or _completes_a_layer(node, array, flow.varying):
                yield value


def _looks_learned(array: Array) -> bool:
    """Masks, grids and tables of sines hold a 0, a 1 or another round number. Trained weights hardly ever do."""
    is_round = array * 2 == np.round(array * 2)
    by_chance = array.dtype.itemsize < 4 and is_round.mean() < 0.1 and array.all()
    return array.size > 1 and not is_fill(array) and bool(by_chance or not is_round.any())


def _are_frequencies(array: Array) -> bool:
    """A rotary embedding's, which fall from 1."""
    if array.size != max(array.shape) or array.size < 2:
        return False
    values = array.ravel().astype(float)
    return bool(values[0] == 1 and values[-1] > 0 and (np.diff(values) < 0).all())


def _completes_a_layer(node: ir.Node, array: Array, varying: set[ir.Value]) -> bool:
    """A vector that is the bias of a layer without one, or the scale or bias of a group norm in its exported form."""
    if node.op_type not in ("Add", "Mul") or array.size != max(array.shape):
        return False
    before: list[ir.Node] = []
    step = node
    while len(before) < 3 and (source := next((v.producer() for v in step.inputs if v and v in varying), None)):
        before.append(step := source)
    ops = [node.op_type, *(item.op_type for item in before)]
    if ops[0] == "Add" and ops[1:2] in (["MatMul"], ["Conv"], ["ConvTranspose"]):
        is_bare = len(before[0].inputs) == 2 and before[0].inputs[1] not in varying
        return is_bare and (array.size > 1 or _has_one_unit(before[0]))
    return array.size > 1 and _GROUP_NORM in (ops[:3], ops[1:] if ops[0] == "Add" else None)


def _has_one_unit(layer: ir.Node) -> bool:
    weight = stored(layer.inputs[1])
    return weight is not None and weight.shape[{"MatMul": -1, "Conv": 0, "ConvTranspose": 1}[layer.op_type]] == 1


def _is_alias(slot: ir.Value | None, value: ir.Value) -> bool:
    while slot is not None and (node := slot.producer()) and node.op_type in ("Identity", "Cast", "Transpose"):
        slot = node.inputs[0]
    return slot is value


def _sources(slot: ir.Value | None, flow: _Flow) -> Iterator[tuple[ir.Value, Array]]:
    """The stored float tensors, scalars aside, that a slot is computed from, if the data has no part in it."""
    pending = [] if slot is None or slot in flow.varying else [slot]
    seen = set(pending)
    while pending:
        value = pending.pop()
        if (array := stored(value)) is not None:
            if is_float(array) and array.ndim and array.size:
                yield value, array
        else:
            fresh = [source for source in _made_from(value, flow.passed_in) if source not in seen]
            seen.update(fresh)
            pending += fresh


def _made_from(value: ir.Value, passed_in: dict[ir.Value, ir.Value]) -> list[ir.Value]:
    if (node := value.producer()) is None:
        return [passed_in[value]] if value in passed_in else []
    if node.op_type in _QUANTISING:
        return []
    count = 1 if node.op_type in _SETTINGS_AFTER_FIRST else 3 if node.op_type in NORMALIZATIONS else None
    return [*content_inputs(node)[:count], *(result for body in subgraphs_of(node) for result in body.outputs)]
