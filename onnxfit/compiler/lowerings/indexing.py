"""Gathers and scatters, reduced to Gather and ScatterElements."""

import math

import numpy as np

from onnxfit.compiler.lowerings.registry import lowers
from onnxfit.compiler.tensor import FLOAT, INT64, Tensor, index_into
from onnxfit.compiler.versions import ModelNode


@lowers("Gather")
def gather(n: ModelNode) -> Tensor | list[Tensor]:
    """A single constant position becomes a slice, whose gradient is a cheap pad."""
    x = n.x
    indices = n[1]
    if indices.value is None or indices.size != 1:
        return n.emit()
    axis = x.axis(n.attrs["axis"])
    position = index_into(indices.first_int(), x.shape[axis])
    return x.narrow(axis, position, position + 1).reshape([*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]])


@lowers("Compress")
def compress(n: ModelNode) -> Tensor:
    positions = np.flatnonzero(n[1].known)
    if "axis" in n.attrs:
        return n.x.take(positions, n.attrs["axis"])
    return n.x.reshape([-1]).take(positions, 0)


@lowers("GatherND")
def gather_nd(n: ModelNode) -> Tensor:
    batch_axes = n.attrs.get("batch_dims", 0)
    positions, indexed = _flat_positions(n.x, n[1], batch_axes)
    return n.x.reshape([-1, *n.x.shape[indexed:]]).take(positions, 0)


@lowers("ScatterND")
def scatter_nd(n: ModelNode) -> Tensor:
    """This also avoids the runtime's ScatterND, whose threads race where an index repeats."""
    positions, indexed = _flat_positions(n.x, n[1], 0)
    updates = n[2].reshape([positions.size, math.prod(n.x.shape[indexed:])])
    rows = positions.reshape([-1, 1]).broadcast_to(updates.shape)
    table = n.x.reshape([-1, updates.shape[1]])
    return _scatter(table, rows, updates, 0, n.attrs.get("reduction", "none")).reshape(n.x.shape)


@lowers("ScatterElements")
def scatter_elements(n: ModelNode) -> Tensor:
    return _scatter(n.x, n[1], n[2], n.attrs["axis"], n.attrs.get("reduction", "none"))


@lowers("TensorScatter")
def tensor_scatter(n: ModelNode) -> Tensor:
    """Write each row's update into its cache, from that row's position on."""
    update = n[1]
    axis = n.x.axis(n.attrs["axis"])
    positions = n.g.constant(np.arange(update.shape[axis])).along(axis, update.rank)
    if starts := n.optional(2):
        positions += starts.along(0, update.rank)
    if n.attrs["mode"] == "circular":
        positions %= n.x.shape[axis]
    return _scatter(n.x, positions.broadcast_to(update.shape), update, axis, "none")


@lowers("ReverseSequence")
def reverse_sequence(n: ModelNode) -> list[Tensor]:
    """A length of 0 reverses nothing, as one of 1 does. The older runtime would clear such a row."""
    return n.emit(n.x, n.g.op("Max", n[1], n[1].like(1)))


def _scatter(x: Tensor, indices: Tensor, updates: Tensor, axis: int, reduction: str) -> Tensor:
    if reduction == "mean":
        counts = _scatter(x.like(np.ones(x.shape)), indices, x.like(np.ones(updates.shape)), axis, "add")
        total = _scatter(x, indices, updates, axis, "add")
        return total / counts if x.dtype == FLOAT else (total - total % counts) / counts  # integers round down
    return x.g.op("ScatterElements", x, indices, updates, axis=axis, reduction=reduction)


def _flat_positions(x: Tensor, indices: Tensor, batch_axes: int) -> tuple[Tensor, int]:
    """Turn index tuples into positions along the flattened leading axes of x. Also return how many axes those are."""
    indexed = batch_axes + indices.shape[indices.axis(-1)]
    sizes = np.array(x.shape[batch_axes:indexed])
    strides = np.array([math.prod(sizes[i + 1 :]) for i in range(len(sizes))])
    positions = (indices.cast(INT64) % sizes * strides).sum([-1]).reshape(indices.shape[:-1])
    if batch_axes:
        starts = np.arange(math.prod(x.shape[:batch_axes])) * sizes.prod()
        positions += starts.reshape([*x.shape[:batch_axes], *[1] * (positions.rank - batch_axes)])
    return positions, indexed
