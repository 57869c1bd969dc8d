"""Gradients of reductions. After lowering, each has its axes as its second input, and keeps them in its output."""

from onnxfit.compiler.gradients.registry import rule
from onnxfit.compiler.tape import Gradients, TapeEntry
from onnxfit.compiler.tensor import Tensor


@rule("ReduceSum")
def reduce_sum(s: TapeEntry, dy: Tensor) -> Gradients:
    return dy.broadcast_to(s.x.shape)


@rule("ReduceMax", "ReduceMin")
def reduce_extreme(s: TapeEntry, dy: Tensor) -> Gradients:
    """Ties share the gradient, as in PyTorch."""
    x, axes = s.given
    chosen = x.equals(s.y).cast()
    return chosen * (dy / chosen.sum(axes.ints()))


@rule("ReduceProd")
def reduce_prod(s: TapeEntry, dy: Tensor) -> Gradients:
    """The product of the other factors, which dividing by x would lose at a zero."""
    x, axes = s.given
    zero = x.equals(0).cast()
    nonzero = x + zero
    no_other_zero = zero.sum(axes.ints()).equals(zero).cast()
    return dy * s.g.op("ReduceProd", nonzero, axes) / nonzero * no_other_zero


@rule("ReduceL2")
def reduce_l2(s: TapeEntry, dy: Tensor) -> Gradients:
    return s.x * (dy / s.y.equals(0).where(1, s.y))


@rule("ReduceLogSumExp")
def reduce_log_sum_exp(s: TapeEntry, dy: Tensor) -> Gradients:
    return dy * (s.x - s.y).apply("Exp")


@rule("Softmax")
def softmax(s: TapeEntry, dy: Tensor) -> Gradients:
    return s.y * (dy - (dy * s.y).sum([s.attrs["axis"]]))


@rule("LogSoftmax")
def log_softmax(s: TapeEntry, dy: Tensor) -> Gradients:
    return dy - s.y.apply("Exp") * dy.sum([s.attrs["axis"]])


@rule("CumSum")
def cumulative_sum(s: TapeEntry, dy: Tensor) -> Gradients:
    return s.g.op("CumSum", dy, s[1], exclusive=s.attrs["exclusive"], reverse=1 - s.attrs["reverse"])
