from collections.abc import Callable, Sequence
from typing import TypeVar

from onnxfit.compiler.tensor import Tensor
from onnxfit.compiler.versions import ModelNode

Lowering = Callable[[ModelNode], Tensor | Sequence[Tensor]]
LOWERINGS: dict[str, Lowering] = {}
_L = TypeVar("_L", bound=Lowering)


class KeepAsIs(Exception):
    """A lowering declines. The node still runs, but passes no gradient."""


def lowers(*ops: str) -> Callable[[_L], _L]:
    """Register the decorated function as the lowering of these operators."""

    def register(lowering: _L) -> _L:
        LOWERINGS.update(dict.fromkeys(ops, lowering))
        return lowering

    return register
