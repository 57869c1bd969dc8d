"""Normalisations, with the residual sum or the embeddings in front of them. "Simplified" means RMS normalisation."""

from dataclasses import replace

import numpy as np

from onnxfit.compiler.lowerings.fused.forms import Covers, plus, required, unfused
from onnxfit.compiler.lowerings.normalization import layer_normalization
from onnxfit.compiler.lowerings.registry import lowers_custom
from onnxfit.compiler.tensor import Mismatch, Tensor
from onnxfit.compiler.versions import ModelNode
from onnxfit.model.slots import CONTRIB

_BERT_EPSILON = 1e-12
_EPSILON = 1e-5
_GROUP_NORM = "activation channels_last epsilon groups"


def _layer_norm(n: ModelNode, x: Tensor, scale: Tensor, bias: Tensor | None) -> list[Tensor]:
    """Return the result and, if the node has more outputs, the mean and 1/σ."""
    attrs = {"axis": -1, "epsilon": n.attrs.get("epsilon", _BERT_EPSILON)}
    return layer_normalization(replace(n, inputs=[x, scale, bias], attrs=attrs))


def _rms_norm(x: Tensor, scale: Tensor, axis: int, epsilon: float) -> tuple[Tensor, Tensor]:
    inverse = 1 / ((x * x).mean(range(x.axis(axis), x.rank)) + epsilon).apply("Sqrt")
    return x * inverse * scale, inverse


@lowers_custom("", "SimplifiedLayerNormalization", limit=Covers(2, 2, "axis epsilon stash_type"))
def simplified_layer_normalization(n: ModelNode) -> tuple[Tensor, Tensor]:
    return _rms_norm(n.x, n[1], n.attrs.get("axis", -1), n.attrs.get("epsilon", _EPSILON))


@lowers_custom(CONTRIB, "SkipLayerNormalization", limit=Covers(5, 4, "epsilon"))
def skip_layer_normalization(n: ModelNode) -> list[Tensor]:
    total = plus(n.x + n[1], n.optional(4))
    return [*_layer_norm(n, total, n[2], n.optional(3)), total][: n.outputs]


@lowers_custom(CONTRIB, "SkipSimplifiedLayerNormalization", limit=Covers(4, 4, "epsilon"))
def skip_simplified_layer_normalization(n: ModelNode) -> list[Tensor]:
    total = plus(n.x + n[1], n.optional(3))
    y, inverse = _rms_norm(total, n[2], -1, n.attrs.get("epsilon", _BERT_EPSILON))
    return [y, n.g.zeros(inverse.shape), inverse, total]


@lowers_custom(CONTRIB, "EmbedLayerNormalization", limit=Covers(9, 3, "epsilon mask_index_type"))
def embed_layer_normalization(n: ModelNode) -> list[Tensor]:
    """Normalise the sum of the word, position and segment embeddings. The second output is each row's length."""
    ids = n.x
    for matrix in (ids, n[2], n[3]):
        matrix.require_rank(2)
    rows, length = ids.shape
    if position_ids := n.optional(8):
        positions = n[3].take(position_ids, 0)
    elif length <= n[3].shape[0]:
        positions = n[3].narrow(0, 0, length)
    else:
        raise Mismatch(f"it has {n[3].shape[0]} positions, and gets {length} tokens")
    total = n[2].take(ids, 0) + positions
    if segment_ids := n.optional(1):
        total += n[4].take(segment_ids, 0)
    if mask := n.optional(7):
        lengths = mask.equals(1).cast(mask.dtype).sum([1]).reshape([rows])
    else:
        lengths = n.g.constant(np.zeros(rows, np.int32))
    return [_layer_norm(n, total, n[5], n[6])[0], lengths, total]


@lowers_custom(CONTRIB, "GroupNorm", limit=Covers(3, 1, _GROUP_NORM))
def group_norm(n: ModelNode) -> Tensor:
    return _group_norm(n, n.x)


@lowers_custom(CONTRIB, "SkipGroupNorm", limit=Covers(5, 2, _GROUP_NORM))
def skip_group_norm(n: ModelNode) -> list[Tensor]:
    """The skip has the shape of x, or one value for each row and channel."""
    n.x.require_rank(4)
    axis = 3 if n.attrs.get("channels_last", 1) else 1
    skip = n[3]
    if skip.rank == 2:
        skip = skip.reshape(size if i in (0, axis) else 1 for i, size in enumerate(n.x.shape))
    total = n.x + skip
    if bias := n.optional(4):
        total += bias.along(axis, 4)
    return [_group_norm(n, total), total]


def _group_norm(n: ModelNode, x: Tensor) -> Tensor:
    """`activation` is 1 for SiLU."""
    x.require_rank(4)
    channels_last = n.attrs.get("channels_last", 1)
    if channels_last:
        x = x.transpose([0, 3, 1, 2])
    attrs = {"num_groups": required(n, "groups"), "epsilon": n.attrs.get("epsilon", _EPSILON)}
    (y,) = unfused(n, "GroupNormalization", x, n[1], n[2], **attrs)
    if required(n, "activation"):
        y *= y.apply("Sigmoid")
    return y.transpose([0, 2, 3, 1]) if channels_last else y
