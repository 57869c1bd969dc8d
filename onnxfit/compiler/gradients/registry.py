"""The gradient rules, by operator."""

from collections.abc import Callable

from onnxfit.compiler.tape import Rule

RULES: dict[str, Rule] = {}

# Operators whose outputs are constant almost everywhere, or read only a shape.
ZERO_GRADIENT = frozenset(
    """And ArgMax ArgMin Bernoulli BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor BlackmanWindow Ceil Constant
    ConstantOfShape Equal EyeLike Floor Greater GreaterOrEqual HammingWindow HannWindow Hardmax IsInf IsNaN Less
    LessOrEqual MelWeightMatrix NonMaxSuppression NonZero Not OneHot Or RandomNormal RandomNormalLike RandomUniform
    RandomUniformLike Range Round Shape Sign Size Xor""".split()
)


def rule(*ops: str) -> Callable[[Rule], Rule]:
    """Register the decorated function as the gradient rule of these operators."""

    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(ops, function))
        return function

    return register
