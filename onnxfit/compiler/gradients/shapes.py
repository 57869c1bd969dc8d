"""Gradients of operators that only move elements. Each moves the gradient back."""

import numpy as np

from onnxfit.compiler.gradients.indexing import scatter_rows
from onnxfit.compiler.gradients.registry import rule
from onnxfit.compiler.tape import Gradients, TapeEntry
from onnxfit.compiler.tensor import Tensor, concat


@rule("Reshape")
def reshape(s: TapeEntry, dy: Tensor) -> Gradients:
    return dy.reshape(s.x.shape)


@rule("Transpose")
def transpose(s: TapeEntry, dy: Tensor) -> Gradients:
    return dy.transpose(np.argsort(s.attrs["perm"]))


@rule("Expand")
def expand(s: TapeEntry, dy: Tensor) -> Gradients:
    """The walk sums over the broadcast axes."""
    return dy


@rule("Tile")
def tile(s: TapeEntry, dy: Tensor) -> Gradients:
    copies = dy.reshape(size for pair in zip(s[1].ints(), s.x.shape, strict=True) for size in pair)
    return copies.sum(range(0, copies.rank, 2)).reshape(s.x.shape)


@rule("Concat")
def concatenate(s: TapeEntry, dy: Tensor) -> Gradients:
    return dy.split([x.shape[s.attrs["axis"]] for x in s.given], s.attrs["axis"])


@rule("Split")
def split(s: TapeEntry, *dy: Tensor) -> Gradients:
    return concat(dy, s.attrs["axis"])


@rule("Slice")
def slice_(s: TapeEntry, dy: Tensor) -> Gradients:
    starts = s[1].ints()
    ends = s[2].ints()
    axes = s[3].ints() if s.optional(3) else range(len(starts))
    steps = s[4].ints() if s.optional(4) else [1] * len(starts)
    if dy.size == 0:
        return [None]
    before = [0] * s.x.rank
    after = [0] * s.x.rank
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        length = s.x.shape[axis]
        kept = range(length)[max(start, -length) : end : step]
        if step == 1:
            before[axis] = kept.start
            after[axis] = length - kept.stop
        else:
            dy = scatter_rows(dy, s.g.constant(np.array(kept)), axis % dy.rank, length)
    return dy.pad(before, after)


@rule("Pad")
def pad(s: TapeEntry, dy: Tensor) -> Gradients:
    """Positive pads are cut off dy, and negative ones, which cropped x, are filled with zeros."""
    pads = s[1].ints()
    rank = s.x.rank
    inner = dy
    for axis in range(rank):
        inner = inner.narrow(axis, max(0, pads[axis]), inner.shape[axis] - max(0, pads[rank + axis]))
    cropped = [max(0, -amount) for amount in pads]
    dx = inner.pad(cropped[:rank], cropped[rank:])
    d_fill = dy.sum() - inner.sum()
    return dx, None, d_fill


@rule("Trilu", "ReverseSequence")
def self_adjoint(s: TapeEntry, dy: Tensor) -> Gradients:
    return s.g.op(s.op, dy, *s.inputs[1:], **s.attrs)
