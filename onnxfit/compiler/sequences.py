"""Sequences whose length and positions are known while tracing become plain lists of tensors."""

from collections.abc import Callable
from typing import Any

from onnxfit.compiler.builder import Builder
from onnxfit.compiler.tensor import DependsOnData, Mismatch, Tensor, concat, index_into, stack

Traced = Tensor | list[Tensor]
Attrs = dict[str, Any]


def as_tensor(g: Builder, value: Traced) -> Tensor:
    """Turn a list into a sequence in the graph, for a node that cannot be resolved while tracing."""
    if isinstance(value, Tensor):
        return value
    return g.op("SequenceConstruct", *value) if value else g.op("SequenceEmpty")


def _items(sequence: Traced) -> list[Tensor]:
    if isinstance(sequence, Tensor):
        raise DependsOnData("the sequence depends on the data")
    return list(sequence)


def _insert(g: Builder, attrs: Attrs, sequence: Traced, item: Tensor, position: Tensor | None = None) -> Traced:
    items = _items(sequence)
    items.insert(position.first_int() if position else len(items), item)
    return items


def _erase(g: Builder, attrs: Attrs, sequence: Traced, position: Tensor | None = None) -> Traced:
    items = _items(sequence)
    del items[index_into(position.first_int() if position else -1, len(items))]
    return items


def _split(g: Builder, attrs: Attrs, x: Tensor, sizes: Tensor | None = None) -> Traced:
    axis = x.axis(attrs["axis"])
    if sizes is None:
        return x.split([1] * x.shape[axis], axis) if attrs["keepdims"] else x.unstack(axis)
    if sizes.rank:
        return x.split(sizes.ints(), axis)
    length = x.shape[axis]
    chunk = sizes.first_int()
    if chunk < 1:
        raise Mismatch(f"it cannot split into parts of {chunk}")
    return x.split([min(chunk, length - start) for start in range(0, length, chunk)], axis)


def _join(g: Builder, attrs: Attrs, sequence: Traced) -> Traced:
    items = _items(sequence)
    if not items:
        raise Mismatch("its sequence is empty")
    return stack(items, attrs["axis"]) if attrs["new_axis"] else concat(items, attrs["axis"])


def _at(g: Builder, attrs: Attrs, sequence: Traced, position: Tensor) -> Traced:
    items = _items(sequence)
    return items[index_into(position.first_int(), len(items))]


SEQUENCE_OPS: dict[str, Callable[..., Traced]] = {
    "SequenceEmpty": lambda g, attrs: [],
    "SequenceConstruct": lambda g, attrs, *items: list(items),
    "SequenceAt": _at,
    "SequenceLength": lambda g, attrs, sequence: g.op("Constant", value_int=len(_items(sequence))),
    "SequenceInsert": _insert,
    "SequenceErase": _erase,
    "SplitToSequence": _split,
    "ConcatFromSequence": _join,
}
