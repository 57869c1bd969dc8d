"""What a graph says about an input's batch axis: by the names of its axes, and by the operators that it reaches."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import onnx_ir as ir

from onnxfit.core.ports import Port
from onnxfit.model.edit import attribute, stored_input

Axes = list[int | None]
"""For each axis of a value, the input's axis that it comes from. None is one that was added on the way."""

_RECURRENT = ("LSTM", "GRU", "RNN")
_LENGTHS, _STATES = 4, (5, 6)
"""Positions among a recurrent operator's inputs."""
_SHORT_NAME = re.compile(r"n|b|bs|bsz|rows|samples", re.IGNORECASE)
_KEEP_AXES = frozenset(
    """Identity Cast Dropout Slice Split Pad Clip Relu LeakyRelu Gelu Elu Tanh Sigmoid Erf Neg Abs Log Sqrt
    LayerNormalization QuantizeLinear DequantizeLinear""".split()
)
"""Of their first input."""
_JOINING = ("Add", "Sub", "Mul", "Div", "Concat")


@dataclass(frozen=True)
class Arrival:
    """An input, at an operator that says where its batch axis is."""

    node: ir.Node
    index: int
    batch_axis: int | None

    @property
    def is_state(self) -> bool:
        return self.node.op_type in _RECURRENT and self.index in _STATES


def is_called_batch(dim: int | str | None) -> bool:
    return isinstance(dim, str) and "batch" in dim.lower()


def named_axis(port: Port) -> int | None:
    """Return the axis whose name says that it is the batch, if there is one."""
    dims = list(enumerate(port.shape or ()))
    called_batch = [axis for axis, dim in dims if is_called_batch(dim)]
    short = [axis for axis, dim in dims if isinstance(dim, str) and _SHORT_NAME.fullmatch(dim)]
    if called_batch:
        return called_batch[0]
    return short[0] if len(short) == 1 else None


def arrival_of(value: ir.Value) -> Arrival | None:
    """Follow the input's axes to its first recurrent operators or convolutions. Return None unless those agree."""
    if value.shape is None:
        return None
    arrivals = []
    pending: list[tuple[ir.Value, Axes]] = [(value, list(range(len(value.shape))))]
    seen = {value}
    while pending:
        current, axes = pending.pop()
        for node, index in current.uses():
            position = _batch_position(node, index, len(axes))
            if position is not None:
                arrivals.append(Arrival(node, index, axes[position]))
            elif (after := _axes_after(node, index, axes)) is not None:
                pending += [(y, after) for y in node.outputs if y not in seen]
                seen.update(node.outputs)
    return arrivals[0] if len({arrival.batch_axis for arrival in arrivals}) == 1 else None


def _batch_position(node: ir.Node, index: int, rank: int) -> int | None:
    if node.op_type in ("Conv", "ConvTranspose") and index == 0:
        return 0 if rank == getattr(stored_input(node, 1), "ndim", None) else None
    if node.op_type not in _RECURRENT:
        return None
    if index == _LENGTHS and rank == 1:
        return 0
    if index in (0, *_STATES) and rank == 3:
        return 0 if attribute(node, "layout", 0) else 1
    return None


def _axes_after(node: ir.Node, index: int, axes: Axes) -> Axes | None:
    """Return None where the axes are lost track of."""
    op = node.op_type
    if op in _JOINING or (op in _KEEP_AXES and index == 0):
        return axes
    if op == "Gather" and index == 1:
        is_embedding = getattr(stored_input(node, 0), "ndim", None) == 2 and attribute(node, "axis", 0) == 0
        return [*axes, None] if is_embedding else None
    if index != 0:
        return None
    if op == "MatMul" and getattr(stored_input(node, 1), "ndim", None) == 2:
        return axes
    if op == "Transpose":
        order = list(attribute(node, "perm", reversed(range(len(axes)))))
        return [axes[axis] for axis in order] if len(order) == len(axes) else None
    if op == "Gather" and getattr(stored_input(node, 1), "ndim", None) == 0:
        return _without(axes, [attribute(node, "axis", 0)])
    if op == "Squeeze" and (dropped := list(_listed_axes(node))):
        return _without(axes, dropped)
    if op == "Unsqueeze" and (added := list(_listed_axes(node))):
        rank = len(axes) + len(added)
        longer = list(axes)
        for position in sorted(axis % rank for axis in added):
            longer.insert(position, None)
        return longer
    return None


def _listed_axes(node: ir.Node) -> Iterator[int]:
    """Older opsets have the axes as an attribute."""
    given = stored_input(node, 1)
    return map(int, attribute(node, "axes", ()) if given is None else given.flat)


def _without(axes: Axes, positions: list[int]) -> Axes:
    return [axis for position, axis in enumerate(axes) if not {position, position - len(axes)} & set(positions)]
