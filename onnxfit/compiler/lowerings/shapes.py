"""Operators that only rearrange, and those that read a shape."""

import math
from typing import Any

import numpy as np

from onnxfit.compiler.lowerings.registry import lowers
from onnxfit.compiler.tensor import Mismatch, Tensor, concat, index_into
from onnxfit.compiler.versions import ModelNode


@lowers("Identity")
def identity(n: ModelNode) -> Tensor:
    return n.x


@lowers("Cast")
def cast(n: ModelNode) -> Tensor:
    return n.x.cast(n.attrs["to"])


@lowers("CastLike")
def cast_like(n: ModelNode) -> Tensor:
    return n.x.cast(n[1].dtype)


@lowers("Shape")
def shape(n: ModelNode) -> Tensor:
    return n.g.constant(np.array(n.x.shape[n.attrs.get("start") : n.attrs.get("end")], np.int64))


@lowers("Size")
def size(n: ModelNode) -> Tensor:
    return n.g.constant(np.int64(n.x.size))


@lowers("Range")
def range_(n: ModelNode) -> list[Tensor]:
    """Runtimes take one-element vectors for its scalars, and exporters rely on that."""
    return n.g.ops("Range", [bound.reshape([]) for bound in n.given], {})


@lowers("Reshape")
def reshape(n: ModelNode) -> Tensor:
    copies_zero = not n.attrs.get("allowzero")
    return n.x.reshape(n.x.shape[i] if size == 0 and copies_zero else size for i, size in enumerate(n[1].ints()))


@lowers("Flatten")
def flatten(n: ModelNode) -> Tensor:
    axis = n.attrs["axis"]
    return n.x.reshape([math.prod(n.x.shape[:axis]), math.prod(n.x.shape[axis:])])


@lowers("Squeeze")
def squeeze(n: ModelNode) -> Tensor:
    given = n.optional(1)
    axes = n.x.axes(given.ints()) if given else [i for i, size in enumerate(n.x.shape) if size == 1]
    return n.x.reshape(n.x.shape_without(axes))


@lowers("Unsqueeze")
def unsqueeze(n: ModelNode) -> Tensor:
    rank = n.x.rank + n[1].size
    axes = {index_into(axis, rank) for axis in n[1].ints()}
    if len(axes) < n[1].size:
        raise Mismatch(f"its axes {n[1].ints()} repeat")
    sizes = iter(n.x.shape)
    return n.x.reshape([1 if i in axes else next(sizes) for i in range(rank)])


@lowers("Transpose")
def transpose(n: ModelNode) -> Tensor:
    return n.x.transpose(n.attrs.get("perm") or reversed(range(n.x.rank)))


@lowers("Expand")
def expand(n: ModelNode) -> Tensor:
    return n.x.broadcast_to(np.broadcast_shapes(n.x.shape, n[1].ints()))


@lowers("Concat")
def concatenate(n: ModelNode) -> Tensor:
    return concat([part for part in n.given if part.size] or [n.x], n.attrs["axis"])


@lowers("Split")
def split(n: ModelNode) -> list[Tensor]:
    axis = n.attrs["axis"]
    if sizes := n.optional(1):
        return n.x.split(sizes.ints(), axis)
    length = n.x.shape[axis]
    parts = n.attrs.get("num_outputs", n.outputs)
    chunk = math.ceil(length / parts)
    return n.x.split([max(0, min(chunk, length - i * chunk)) for i in range(parts)], axis)


@lowers("Pad")
def pad(n: ModelNode) -> Tensor:
    x = n.x
    pads = n[1].ints()
    axes = n[3].ints() if n.optional(3) else range(x.rank)
    if len(pads) < 2 * len(axes):
        raise Mismatch(f"it has {len(pads)} pads for {len(axes)} axes")
    before = [0] * x.rank
    after = [0] * x.rank
    for i, axis in enumerate(axes):
        before[x.axis(axis)] = pads[i]
        after[x.axis(axis)] = pads[i + len(axes)]
    if n.attrs["mode"] == "constant":
        fill = n.optional(2)
        return x.pad(before, after, fill.reshape([]) if fill and fill.size else None)
    for axis in range(x.rank):
        x = x.narrow(axis, max(0, -before[axis]), x.shape[axis] + min(0, after[axis]))  # negative pads crop
        x = _pad_with_copies(x, axis, max(0, before[axis]), max(0, after[axis]), n.attrs["mode"])
    return x


def _pad_with_copies(x: Tensor, axis: int, before: int, after: int, mode: Any) -> Tensor:
    if mode not in ("edge", "reflect", "symmetric", "wrap"):
        raise Mismatch(f"there is no mode {mode!r}")
    if before == after == 0:
        return x
    x.require_elements([axis])
    sources = np.pad(np.arange(x.shape[axis]), (before, after), mode)
    parts = [x]
    if before:
        parts.insert(0, x.take(sources[:before], axis))
    if after:
        parts.append(x.take(sources[-after:], axis))
    return concat(parts, axis)


@lowers("DepthToSpace")
def depth_to_space(n: ModelNode) -> Tensor:
    rows, depth, height, width = n.x.shape
    block = n.attrs["blocksize"]
    channels = depth // block**2
    if n.attrs.get("mode", "DCR") == "DCR":
        tiles = n.x.reshape([rows, block, block, channels, height, width]).transpose([0, 3, 4, 1, 5, 2])
    else:
        tiles = n.x.reshape([rows, channels, block, block, height, width]).transpose([0, 1, 4, 2, 5, 3])
    return tiles.reshape([rows, channels, height * block, width * block])


@lowers("SpaceToDepth")
def space_to_depth(n: ModelNode) -> Tensor:
    rows, channels, height, width = n.x.shape
    block = n.attrs["blocksize"]
    tiles = n.x.reshape([rows, channels, height // block, block, width // block, block])
    order = [0, 3, 5, 1, 2, 4] if n.attrs.get("mode", "DCR") == "DCR" else [0, 1, 3, 5, 2, 4]
    return tiles.transpose(order).reshape([rows, -1, height // block, width // block])
