"""Gradients of operators that work on each element alone."""

import math
from collections.abc import Callable

from onnxfit.compiler.gradients.registry import rule
from onnxfit.compiler.tape import Gradients, TapeEntry
from onnxfit.compiler.tensor import Tensor, add_all


def _sqrt(x: Tensor) -> Tensor:
    return x.apply("Sqrt")


def _between(x: Tensor, low: float, high: float) -> Tensor:
    """For an x that is clipped to these bounds, return 1 strictly between them and 0 at either."""
    if low == -math.inf:
        above = x.like(1)
    elif low == 0:
        above = x.is_positive()
    else:
        above = (x - low).is_positive()
    if high == math.inf:
        return above
    if 2**-20 < high < 2**20:  # one pass: x·scale is exact, and a whole number apart from high·scale
        scale = 2.0 ** (25 - math.floor(math.log2(high)))
        return above * x.apply("HardSigmoid", alpha=-scale, beta=high * scale)
    return above * (high - x).is_positive()


# dy/dx of the functions of one tensor.
_SLOPES: dict[str, Callable[[TapeEntry], Tensor | float]] = {
    "Cast": lambda s: 1,
    "Neg": lambda s: -1,
    "Abs": lambda s: s.x.apply("Sign"),
    "Exp": lambda s: s.g.op("Min", s.y, s.y.like(3e38)),  # where it overflows, 1 / (1 + exp(x)) has the slope 0
    "Log": lambda s: 1 / s.x,
    "Sqrt": lambda s: s.y.equals(0).where(0, 0.5 / s.y),  # a norm's or a deviation's subgradient at 0, as in PyTorch
    "Reciprocal": lambda s: -s.y * s.y,
    "Erf": lambda s: (-s.x * s.x).apply("Exp") * (2 / math.sqrt(math.pi)),
    "Sin": lambda s: s.x.apply("Cos"),
    "Cos": lambda s: -s.x.apply("Sin"),
    "Tan": lambda s: 1 + s.y * s.y,
    "Asin": lambda s: 1 / _sqrt(1 - s.x * s.x),
    "Acos": lambda s: -1 / _sqrt(1 - s.x * s.x),
    "Atan": lambda s: 1 / (1 + s.x * s.x),
    "Sinh": lambda s: s.x.apply("Cosh"),
    "Cosh": lambda s: s.x.apply("Sinh"),
    "Tanh": lambda s: 1 - s.y * s.y,
    "Asinh": lambda s: 1 / _sqrt(s.x * s.x + 1),
    "Acosh": lambda s: 1 / _sqrt(s.x * s.x - 1),
    "Atanh": lambda s: 1 / (1 - s.x * s.x),
    "Sigmoid": lambda s: s.y * (1 - s.y),
    "Relu": lambda s: s.y.is_positive(),
    "LeakyRelu": lambda s: s.x.is_positive() * (1 - s.attrs["alpha"]) + s.attrs["alpha"],
    "ThresholdedRelu": lambda s: (s.x > s.attrs["alpha"]).cast(),
    "Elu": lambda s: (s.x > 0).where(1, s.y + s.attrs["alpha"]),
    "Selu": lambda s: (s.x > 0).where(s.attrs["gamma"], s.y + s.attrs["alpha"] * s.attrs["gamma"]),
    "Celu": lambda s: (s.x > 0).where(1, s.y / s.attrs["alpha"] + 1),
    "Softplus": lambda s: s.x.apply("Sigmoid"),
    "Softsign": lambda s: (1 + s.x.apply("Abs")) ** -2,
    "HardSigmoid": lambda s: _between(s.y, 0, 1) * s.attrs["alpha"],
    "Shrink": lambda s: (s.x.apply("Abs") > s.attrs["lambd"]).cast(),
}
CURVED = frozenset(_SLOPES) - {"Cast", "Neg"}
"""The functions of one tensor whose slope depends on it."""


@rule(*_SLOPES)
def chain(s: TapeEntry, dy: Tensor) -> Gradients:
    return dy * _SLOPES[s.op](s)


@rule("Add")
def add(s: TapeEntry, dy: Tensor) -> Gradients:
    return dy, dy


@rule("Sub")
def sub(s: TapeEntry, dy: Tensor) -> Gradients:
    return dy, -dy


@rule("Mul")
def mul(s: TapeEntry, dy: Tensor) -> Gradients:
    a, b = s.given
    return dy * b, dy * a


@rule("Div")
def div(s: TapeEntry, dy: Tensor) -> Gradients:
    _, b = s.given
    da = dy / b
    return da, -da * s.y


@rule("Pow")
def power(s: TapeEntry, dy: Tensor) -> Gradients:
    base, exponent = s.given
    lowered = exponent.equals(0).where(1, exponent - 1)  # 0·x⁻¹ would be NaN at x = 0
    slope = exponent * base**lowered
    if exponent.value is not None and ((exponent.value > 0) & (exponent.value < 1)).all():  # a root, as for Sqrt
        slope = base.equals(0).where(0, slope)
    d_base = dy * slope
    d_exponent = dy * s.y * (base > 0).where(base, 1).apply("Log")
    return d_base, d_exponent


@rule("Mod")
def mod(s: TapeEntry, dy: Tensor) -> Gradients:
    a, b = s.given
    return dy, -dy * ((a - s.y) / b).apply("Round")


@rule("Max", "Min")
def extreme(s: TapeEntry, dy: Tensor) -> Gradients:
    """Ties share the gradient, as in PyTorch."""
    chosen = [x.equals(s.y).cast() for x in s.given]
    share = dy / add_all(chosen)
    return [share * mask for mask in chosen]


@rule("Clip")
def clip(s: TapeEntry, dy: Tensor) -> Gradients:
    """At a bound the gradient goes to the bound, as in PyTorch's ReLU6."""
    low = s.optional(1)
    high = s.optional(2)
    if all(bound.value is not None for bound in s.given[1:]):
        return dy * _between(s.y, low.known.item() if low else -math.inf, high.known.item() if high else math.inf)
    d_low = dy * (~(s.x > low)).cast() if low else None
    d_high = dy * (~(s.x < high)).cast() if high else None
    inside = (s.x > (low or -math.inf)) & (s.x < (high or math.inf))
    return dy * inside.cast(), d_low, d_high


@rule("PRelu")
def prelu(s: TapeEntry, dy: Tensor) -> Gradients:
    x, slope = s.given
    dx = dy * (x.is_positive() * (1 - slope) + slope)
    d_slope = dy * (x - x.apply("Relu"))
    return dx, d_slope


@rule("Where")
def where(s: TapeEntry, dy: Tensor) -> Gradients:
    condition = s[0]
    return None, condition.where(dy, 0), condition.where(0, dy)
