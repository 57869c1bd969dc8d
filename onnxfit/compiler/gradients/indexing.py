from onnxfit.compiler.gradients.registry import rule
from onnxfit.compiler.tape import Gradients, TapeEntry
from onnxfit.compiler.tensor import Tensor


def scatter_add(base: Tensor, indices: Tensor, updates: Tensor, axis: int) -> Tensor:
    return base.g.op("ScatterElements", base, indices, updates, axis=axis, reduction="add")


def scatter_rows(dy: Tensor, indices: Tensor, axis: int, length: int) -> Tensor:
    """Adds slice i of dy along the axis to slice indices[i] of zeros that are `length` long there."""
    zeros = dy.g.zeros([*dy.shape[:axis], length, *dy.shape[axis + 1 :]])
    return scatter_add(zeros, indices.along(axis, dy.rank).broadcast_to(dy.shape), dy, axis)


@rule("Gather")
def gather(s: TapeEntry, dy: Tensor) -> Gradients:
    shape, axis = s.x.shape, s.attrs["axis"] % s.x.rank
    return scatter_rows(dy.reshape([*shape[:axis], s[1].size, *shape[axis + 1 :]]), s[1], axis, shape[axis])


@rule("GatherElements")
def gather_elements(s: TapeEntry, dy: Tensor) -> Gradients:
    return scatter_add(s.g.zeros(s.x.shape), s[1], dy, s.attrs["axis"])


@rule("TopK")
def top_k(s: TapeEntry, dy: Tensor) -> Gradients:
    return scatter_add(s.g.zeros(s.x.shape), s.outputs[1], dy, s.attrs["axis"])


@rule("ScatterElements")
def scatter_elements(s: TapeEntry, dy: Tensor) -> Gradients:
    x, indices, updates, axis = s[0], s[1], s[2], s.attrs["axis"]

    def at_indices(tensor: Tensor) -> Tensor:
        return s.g.op("GatherElements", tensor, indices, axis=axis)

    match s.attrs["reduction"]:
        case "none":
            cleared = s.g.op("ScatterElements", dy, indices, s.g.zeros(updates.shape), axis=axis)
            return cleared, None, at_indices(dy)
        case "add":
            return dy, None, at_indices(dy)
        case "mul":  # the product of the other factors, as for ReduceProd
            zero_x, zero_updates = x.equals(0).cast(), updates.equals(0).cast()
            zeros = scatter_add(zero_x, indices, zero_updates, axis)
            product = dy * s.g.op("ScatterElements", x + zero_x, indices, updates + zero_updates, **s.attrs)
            dx = product / (x + zero_x) * zeros.equals(zero_x).cast()
            others = at_indices(product) / (updates + zero_updates)
            return dx, None, others * at_indices(zeros).equals(zero_updates).cast()
        case _:  # max or min; ties share
            won_x, won_updates = x.equals(s.y).cast(), updates.equals(at_indices(s.y)).cast()
            share = dy / scatter_add(won_x, indices, won_updates, axis)
            return share * won_x, None, at_indices(share) * won_updates
