"""Rotary position embeddings: pairs of a head's channels are turned by angles that grow with the position."""

import numpy as np

from onnxfit.compiler.lowerings.fused.forms import Covers
from onnxfit.compiler.lowerings.registry import KeepAsIs, lowers_custom
from onnxfit.compiler.tensor import Mismatch, Tensor, concat, stack
from onnxfit.compiler.versions import ModelNode
from onnxfit.model.slots import CONTRIB

# The kernel uses `scale` only to extend its tables, which it refuses to do.
_ROTARY = Covers(4, 1, "interleaved num_heads rotary_embedding_dim scale", only={"is_packed_batching": [0]})


def split_heads(x: Tensor, heads: int) -> Tensor:
    """[rows, length, heads × size] becomes [rows, heads, length, size]."""
    x.require_rank(3)
    if heads < 1 or x.shape[2] % heads:
        raise Mismatch(f"{x.shape[2]} channels do not make {heads} heads")
    return x.reshape([*x.shape[:2], heads, x.shape[2] // heads]).swap(1, 2)


def join_heads(x: Tensor) -> Tensor:
    x.require_rank(4)
    rows, heads, length, size = x.shape
    return x.swap(1, 2).reshape([rows, length, heads * size])


def rotate(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool) -> Tensor:
    """Turn as many of the last axis's channels as the tables have angles for, and keep the rest."""
    pairs = cos.shape[-1]
    size = x.shape[-1]
    if 2 * pairs > size:
        raise Mismatch(f"it has {pairs} angles for heads of {size} channels")
    turning = x.narrow(-1, 0, 2 * pairs)
    if interleaved:
        first, second = turning.reshape([*x.shape[:-1], pairs, 2]).unstack(-1)
    else:
        first, second = turning.split([pairs, pairs], -1)
    parts = [first * cos - second * sin, second * cos + first * sin]
    if interleaved:
        parts = [stack(parts, -1).reshape(turning.shape)]
    if 2 * pairs < size:
        parts.append(x.narrow(-1, 2 * pairs, size))
    return concat(parts, -1)


@lowers_custom(CONTRIB, "RotaryEmbedding", limit=_ROTARY)
def rotary_embedding(n: ModelNode) -> Tensor:
    n[2].require_rank(2)
    width = 2 * n[2].shape[1]
    turned = n.attrs.get("rotary_embedding_dim")
    if turned and turned != width:
        raise KeepAsIs("its tables are wider than `rotary_embedding_dim`")
    x = n.x
    if x.rank == 3:
        x = split_heads(x, n.attrs.get("num_heads", 0) if turned else x.shape[2] // max(width, 1))
    x.require_rank(4)
    positions = n[1]
    if positions.size == 1:  # the first position
        positions = positions.reshape([1, 1]) + np.arange(x.shape[2])
    cos, sin = (table.take(positions, 0).unsqueeze(1) for table in (n[2], n[3]))
    y = rotate(x, cos, sin, bool(n.attrs.get("interleaved")))
    return join_heads(y) if n.x.rank == 3 else y
