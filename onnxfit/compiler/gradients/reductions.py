"""Lowering leaves every reduction with explicit axes, which it keeps."""

from onnxfit.compiler.gradients.registry import rule
from onnxfit.compiler.tape import Gradients, TapeEntry
from onnxfit.compiler.tensor import Tensor


@rule("ReduceSum")
def reduce_sum(s: TapeEntry, dy: Tensor) -> Gradients:
    return dy.broadcast_to(s.x.shape)


@rule("ReduceMax", "ReduceMin")
def reduce_extreme(s: TapeEntry, dy: Tensor) -> Gradients:
    chosen = s.x.equals(s.y).cast()
    return chosen * (dy / chosen.sum(s[1].ints()))


@rule("ReduceProd")
def reduce_prod(s: TapeEntry, dy: Tensor) -> Gradients:
    """The product of the other factors, which dividing by x would lose at a zero."""
    zero = s.x.equals(0).cast()
    nonzero = s.x + zero
    no_other_zero = zero.sum(s[1].ints()).equals(zero).cast()
    return dy * s.g.op("ReduceProd", nonzero, s[1]) / nonzero * no_other_zero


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
