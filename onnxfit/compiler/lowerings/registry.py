from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import onnx_ir as ir

from onnxfit.compiler.tensor import Tensor
from onnxfit.compiler.versions import ModelNode
from onnxfit.model.slots import NCHWC

Lowering = Callable[[ModelNode], Tensor | Sequence[Tensor]]
Limit = Callable[[ir.Node], str | None]
"""Says why a lowering does not cover this form of its operator, or returns None if it does."""
_L = TypeVar("_L", bound=Lowering)


@dataclass(frozen=True)
class CustomLowering:
    """The lowering of an operator outside ONNX's standard set. Its node has only the attributes that the file gives."""

    lowering: Lowering
    limit: Limit | None = None


LOWERINGS: dict[str, Lowering] = {}
CUSTOM_LOWERINGS: dict[tuple[str, str], CustomLowering] = {}
"""By domain and operator."""


class KeepAsIs(Exception):
    """A lowering declines. The node still runs, but passes no gradient. The message, if any, says why."""


def lowers(*ops: str) -> Callable[[_L], _L]:
    """Register the decorated function as the lowering of these operators."""

    def register(lowering: _L) -> _L:
        LOWERINGS.update(dict.fromkeys(ops, lowering))
        return lowering

    return register


def lowers_custom(domain: str, *ops: str, limit: Limit | None = None) -> Callable[[_L], _L]:
    """Register the decorated function as the lowering of these operators of a domain."""

    def register(lowering: _L) -> _L:
        CUSTOM_LOWERINGS.update({(domain, op): CustomLowering(lowering, limit) for op in ops})
        return lowering

    return register


def why_not_lowered(node: ir.Node) -> str | None:
    """Return why a node outside the standard set passes no gradient, or None if a lowering covers it."""
    if node.domain == NCHWC:
        return (
            "it works on the NCHWc layout, which ONNX Runtime writes for one kind of CPU at optimisation level `all`; "
            "upload the original model, or save it with `graph_optimization_level` ORT_ENABLE_EXTENDED"
        )
    custom = CUSTOM_LOWERINGS.get((node.domain, node.op_type))
    if custom is None:
        return f"it is a custom operator, of the domain {node.domain!r}" if node.domain else "ONNX has no such operator"
    return custom.limit(node) if custom.limit else None
