"""Tells the inputs that carry something over from an earlier call: recurrent states, and attention's caches."""

import re

import onnx_ir as ir

from onnxfit.core.ports import Port
from onnxfit.model.batch_axes import arrival_of
from onnxfit.model.edit import attribute, final_uses, name_of
from onnxfit.model.flow import data_inputs

CACHE_SWITCH = "use_cache_branch"
"""The input with which Optimum's merged decoders choose between a first call and a later one."""

_STARTING_STATE = re.compile(r"[hc](_?0|x|_?in)(_?\d+)?|init(ial)?_(h|c|hidden|cell|state)(_\w+)?", re.IGNORECASE)
_CARRIED = re.compile(r"(^|[\W_])(h|c|hidden|cell|states?|cached?)([\W_\d]|$)", re.IGNORECASE)
_CACHE = re.compile(r"past|cache|(^|[\W_])kv([\W_\d]|$)", re.IGNORECASE)
_PICKING = ("Gather", "Split", "Slice", "Squeeze", "Transpose")


def is_state(value: ir.Value) -> bool:
    """Tell a state that starts at zero. An exporter that unrolls the cell leaves only names to go by."""
    port = Port.of(value)
    if port.dtype is None or not port.dtype.is_floating_point() or not port.shape:
        return False
    arrival = arrival_of(value)
    if arrival and arrival.is_state:
        return True
    if port.shape[-1] == 1 and len(port.shape) < 3:  # a table's column may have any name
        return False
    return bool(_STARTING_STATE.fullmatch(port.name) or (_CARRIED.search(port.name) and _is_returned(value)))


def is_cache(value: ir.Value) -> bool:
    """Tell keys or values that each call adds to, so that they start empty. Those of an encoder's output do not."""
    port = Port.of(value)
    if port.dtype is None or not port.dtype.is_floating_point() or not port.shape:
        return False
    if all(isinstance(dim, int) for dim in port.shape[1:]):
        return False
    if _CACHE.search(port.name):
        return _has_cache_switch(value) or _grows(value)
    axis = growing_axis(value)
    is_free = axis is not None and not isinstance(port.shape[axis], int)
    return is_free and len(port.shape) > 3 and any(node.outputs[0].is_graph_output() for node, _ in final_uses(value))


def returned_states(graph: ir.Graph) -> list[str]:
    """Return the outputs behind the first that are shaped like a state or a cache, if there is one for each."""
    carried = [value for value in data_inputs(graph) if is_cache(value) or is_state(value)]
    alike = [output for output in graph.outputs[1:] if any(_are_alike(value, output) for value in carried)]
    return list(map(name_of, alike)) if len(alike) == len(carried) else []


def growing_axis(value: ir.Value) -> int | None:
    """Return the axis along which new positions are joined to a cache, where the graph shows it."""
    joins = [node for node, index in final_uses(value) if node.op_type == "Concat" and index == 0]
    return attribute(joins[0], "axis") % len(value.shape) if joins and value.shape else None


def _grows(value: ir.Value) -> bool:
    for node, index in final_uses(value):
        if node.op_type == "Concat" or (node.op_type.endswith("Attention") and index > 2):
            return True
        if node.op_type in _PICKING and index == 0 and any(map(_grows, node.outputs)):
            return True
    return False


def _has_cache_switch(value: ir.Value) -> bool:
    return value.graph is not None and CACHE_SWITCH in map(name_of, value.graph.inputs)


def _is_returned(value: ir.Value) -> bool:
    outputs = value.graph.outputs if value.graph else []
    return len(outputs) > 1 and any(_are_alike(value, output) for output in outputs)


def _are_alike(first: ir.Value, second: ir.Value) -> bool:
    """Tell whether two values have one rank, and the same sizes wherever both are fixed."""
    one, other = Port.of(first).shape or (), Port.of(second).shape or ()
    fixed = [(a, b) for a, b in zip(one, other, strict=False) if isinstance(a, int) and isinstance(b, int)]
    return len(one) == len(other) and all(a == b for a, b in fixed)
