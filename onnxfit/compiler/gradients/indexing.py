"""Gradients of gathers and scatters. Each is the other's transpose."""

from onnxfit.compiler.gradients.registry import rule
from onnxfit.compiler.tape import Gradients, TapeEntry
from onnxfit.compiler.tensor import Tensor


def scatter_add(base: Tensor, indices: Tensor, updates: Tensor, axis: int) -> Tensor:
    return base.g.op("ScatterElements", base, indices, updates, axis=axis, reduction="add")


def scatter_rows(dy: Tensor, indices: Tensor, axis: int, length: int) -> Tensor:
    """Start with `length` slices of zeros along the axis, and add slice i of dy to slice indices[i]."""
    zeros = dy.g.zeros([*dy.shape[:axis], length, *dy.shape[axis + 1 :]])
    return scatter_add(zeros, indices.along(axis, dy.rank).broadcast_to(dy.shape), dy, axis)


@rule("Gather")
def gather(s: TapeEntry, dy: Tensor) -> Gradients:
    x, indices = s.given
    axis = x.axis(s.attrs["axis"])
    slices = dy.reshape([*x.shape[:axis], indices.size, *x.shape[axis + 1 :]])
    return scatter_rows(slices, indices, axis, x.shape[axis])


@rule("GatherElements")
def gather_elements(s: TapeEntry, dy: Tensor) -> Gradients:
    x, indices = s.given
    return scatter_add(s.g.zeros(x.shape), indices, dy, s.attrs["axis"])


@rule("TopK")
def top_k(s: TapeEntry, dy: Tensor) -> Gradients:
    _, indices = s.outputs
    return scatter_add(s.g.zeros(s.x.shape), indices, dy, s.attrs["axis"])


@rule("ScatterElements")
def scatter_elements(s: TapeEntry, dy: Tensor) -> Gradients:
    x, indices, updates = s.given
    axis = s.attrs["axis"]

    def at_indices(tensor: Tensor) -> Tensor:
        return s.g.op("GatherElements", tensor, indices, axis=axis)

    match s.attrs["reduction"]:
        case "none":
            cleared = s.g.op("ScatterElements", dy, indices, s.g.zeros(updates.shape), axis=axis)
            return cleared, None, at_indices(dy)
        case "add":
            return dy, None, at_indices(dy)
        case "mul":  # the product of the other factors, as for ReduceProd
            zero_x = x.equals(0).cast()
            zero_updates = updates.equals(0).cast()
            zeros = scatter_add(zero_x, indices, zero_updates, axis)
            product = dy * s.g.op("ScatterElements", x + zero_x, indices, updates + zero_updates, **s.attrs)
            dx = product / (x + zero_x) * zeros.equals(zero_x).cast()
            others = at_indices(product) / (updates + zero_updates)
            return dx, None, others * at_indices(zeros).equals(zero_updates).cast()
        case _:  # max or min; ties share
            won_x = x.equals(s.y).cast()
            won_updates = updates.equals(at_indices(s.y)).cast()
            share = dy / scatter_add(won_x, indices, won_updates, axis)
            return share * won_x, None, at_indices(share) * won_updates
