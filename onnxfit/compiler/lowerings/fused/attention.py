"""ONNX Runtime's attention operators: softmax(scale·QKᵀ + bias + mask)·V, on [rows, heads, length, size].

As in the runtime, padding only lowers a score by `mask_filter_value`, while the future is shut out altogether. So a
query that sees nothing but padding still has weights that sum to 1.
"""

import math

import numpy as np

from onnxfit.compiler.lowerings.fused.forms import Covers, plus, required
from onnxfit.compiler.lowerings.fused.rotary import join_heads, rotate, split_heads
from onnxfit.compiler.lowerings.registry import KeepAsIs, lowers_custom
from onnxfit.compiler.tensor import Mismatch, Tensor, concat, stack
from onnxfit.compiler.versions import ModelNode
from onnxfit.core.arrays import Array
from onnxfit.model.slots import CONTRIB

_MASK_FILTER_VALUE = -10000.0
_NEVER = float(np.finfo(np.float32).min)
_SHARED = "mask_filter_value num_heads scale unidirectional"

_ATTENTION = Covers(
    inputs=6,
    outputs=2,
    attributes=f"{_SHARED} qkv_hidden_sizes rotary_embedding_dim",
    only={"do_rotary": [0], "past_present_share_buffer": [0]},
)
_MULTI_HEAD = Covers(inputs=8, outputs=3, attributes=_SHARED)
_GROUP_QUERY = Covers(
    inputs=9,
    outputs=3,
    attributes="do_rotary kv_num_heads local_window_size num_heads qk_norm_epsilon rotary_interleaved scale softcap",
    only={
        "causal": [1],
        "smooth_softmax": [-1, 0],
        **dict.fromkeys(("kv_cache_bit_width", "qk_output", "sliding_window_cache"), (0,)),
        **dict.fromkeys(("k_quant_type", "v_quant_type"), ("NONE",)),
    },
)


@lowers_custom(CONTRIB, "Attention", limit=_ATTENTION)
def attention(n: ModelNode) -> list[Tensor]:
    """Self-attention, with one weight for the three projections, and one cache for the keys and the values."""
    packed = plus(n.x @ n[1], n.optional(2))
    sizes = n.attrs.get("qkv_hidden_sizes") or [packed.shape[-1] // 3] * 3
    if len(sizes) != 3:
        raise Mismatch(f"`qkv_hidden_sizes` cannot be {sizes}")
    q, k, v = (split_heads(x, required(n, "num_heads")) for x in packed.split(sizes, -1))
    seen = 0
    if past := n.optional(4):
        past.require_rank(5)
        seen = past.shape[3]
        k = _after(past.narrow(0, 0, 1).reshape(past.shape[1:]), k)
        v = _after(past.narrow(0, 1, 2).reshape(past.shape[1:]), v)
    y = _attend_with_mask(n, q, k, v, n.optional(3), n.optional(5), seen)
    return [y, stack([k, v], 0)] if n.outputs > 1 else [y]


@lowers_custom(CONTRIB, "MultiHeadAttention", limit=_MULTI_HEAD)
def multi_head_attention(n: ModelNode) -> list[Tensor]:
    q, k, v = _projections(n)
    seen = 0
    if past_key := n.optional(6):
        past_key.require_rank(4)
        seen = past_key.shape[2]
        k = _after(past_key, k)
        v = _after(n[7], v)
    return [_attend_with_mask(n, q, k, v, n.optional(4), n.optional(5), seen), k, v]


def _projections(n: ModelNode) -> list[Tensor]:
    """Return a MultiHeadAttention's queries, keys and values, with their biases.

    They may come packed as [rows, length, heads, 2 or 3, size]. Keys and values that are split already have their bias.
    """
    n.x.require_rank(max(n.x.rank, 3))
    parts = []
    for x in filter(None, n.inputs[:3]):
        parts += [part.reshape([*x.shape[:2], -1]) for part in x.unstack(3)] if x.rank == 5 else [x]
    if len(parts) != 3:
        raise KeepAsIs("onnxfit has no gradient for this packing of its queries, keys and values")
    if bias := n.optional(3):
        width = parts[0].shape[-1]
        biases = bias.split([width, width, bias.size - 2 * width], 0)
        parts = [x + b if x.rank == 3 else x for x, b in zip(parts, biases, strict=True)]
    return [x if x.rank == 4 else split_heads(x, required(n, "num_heads")) for x in parts]


@lowers_custom(CONTRIB, "GroupQueryAttention", limit=_GROUP_QUERY)
def group_query_attention(n: ModelNode) -> list[Tensor]:
    """Causal attention, where several heads share their keys and values. Input 5 is each row's last position."""
    if any(past and past.size for past in (n.optional(3), n.optional(4))):
        raise KeepAsIs("onnxfit has no gradient for it with a cache that is not empty")
    heads = required(n, "num_heads")
    groups = required(n, "kv_num_heads")
    if groups < 1 or heads % groups:
        raise Mismatch(f"{heads} heads do not make {groups} groups")
    if n.optional(1):
        q, k, v = split_heads(n.x, heads), split_heads(n[1], groups), split_heads(n[2], groups)
    else:
        q, k, v = split_heads(n.x, heads + 2 * groups).split([heads, groups, groups], 1)
    rows, _, length, size = q.shape
    if 0 < n.attrs.get("local_window_size", -1) < length:
        raise KeepAsIs("releases of ONNX Runtime disagree on how far its `local_window_size` reaches")
    if n.attrs.get("do_rotary"):
        n[7].require_rank(2)
        n[8].require_rank(2)
        cos, sin = (table.narrow(0, 0, length) for table in (n[7], n[8]))
        q, k = (rotate(x, cos, sin, bool(n.attrs.get("rotary_interleaved"))) for x in (q, k))

    # A group's heads are laid end to end, so that its keys and values need no copies.
    scores = _scores(n, q.reshape([rows, groups, -1, size]), k).reshape([rows, heads, length, length])
    if cap := n.attrs.get("softcap"):
        scores = (scores / cap).apply("Tanh") * cap
    is_padding = n[5].like(np.arange(length)) > n[5].reshape([rows, 1, 1, 1])
    mask = n.g.constant(_future(length, length, 0)).where(_NEVER, is_padding.where(_NEVER, 0))
    weights = (scores + mask).apply("Softmax", axis=-1).reshape([rows, groups, -1, length])
    return [join_heads((weights @ v).reshape(q.shape)), k, v]


def _after(past: Tensor, new: Tensor) -> Tensor:
    return concat([past, new], 2) if past.size else new


def _scores(n: ModelNode, q: Tensor, k: Tensor) -> Tensor:
    q.require_elements([-1])
    scale: float = n.attrs.get("scale") or 1 / math.sqrt(q.shape[-1])
    return (q * scale) @ k.swap(-1, -2)


def _future(queries: int, keys: int, seen: int) -> Array:
    return ~np.tri(queries, keys, seen, dtype=bool)


def _attend_with_mask(
    n: ModelNode, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, bias: Tensor | None, seen: int
) -> Tensor:
    """`seen` counts the keys that came from a cache."""
    rows, _, queries, _ = q.shape
    keys = k.shape[2]
    offsets = None
    if mask:
        offsets = _is_kept(mask, rows, queries, keys).where(0, n.attrs.get("mask_filter_value", _MASK_FILTER_VALUE))
    if n.attrs.get("unidirectional") and queries > 1:
        if keys != seen + queries:
            raise KeepAsIs("releases of ONNX Runtime disagree on `unidirectional` with more keys than queries")
        offsets = n.g.constant(_future(queries, keys, seen)).where(_NEVER, offsets or 0)
    return join_heads(plus(_scores(n, q, k), bias, offsets).apply("Softmax", axis=-1) @ v)


def _is_kept(mask: Tensor, rows: int, queries: int, keys: int) -> Tensor:
    """Return which keys are no padding, in a shape that broadcasts to the scores'."""
    if mask.shape == (rows, queries, keys):
        return mask.unsqueeze(1) > 0
    if mask.shape == (rows, keys):
        return mask.reshape([rows, 1, 1, keys]) > 0
    if mask.shape in ((rows, 1), (1, 1)):  # the same for every key, so it changes nothing
        return mask.g.constant(np.True_)
    positions = mask.like(np.arange(keys))
    if mask.shape == (rows,):  # each row's length
        return positions < mask.along(0, 4)
    if mask.shape == (2 * rows,):  # each row's end, and then each row's start
        end, start = (part.along(0, 4) for part in mask.split([rows, rows], 0))
        return (positions < end) & ~(positions < start)
    raise KeepAsIs(f"onnxfit has no gradient for it with a mask of shape {list(mask.shape)}")
