"""The tape: the operators that a builder has added, in order. The reverse walk and vmap read it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import onnx_ir as ir

from onnxfit.compiler.tensor import Mismatch, Tensor

if TYPE_CHECKING:
    from onnxfit.compiler.builder import Builder

Gradients = Tensor | Sequence[Tensor | None]
"""The gradient of each input, in order. A single tensor is that of the first input."""
Rule = Callable[..., Gradients]
"""Takes a tape entry and the gradient of each of its float outputs."""


@dataclass(frozen=True)
class Origin:
    """The node of the uploaded model that a tape entry came from."""

    name: str
    op: str

    @classmethod
    def of(cls, node: ir.Node) -> Origin:
        return cls(node.name or "", f"{node.domain}.{node.op_type}".lstrip("."))

    @property
    def label(self) -> str:
        return f"Node {self.name!r} ({self.op})"


@dataclass(eq=False)
class Call:
    """An operator with its arguments. `call[i]` is its i-th input."""

    g: Builder
    op: str
    inputs: list[Tensor | None]
    attrs: dict[str, Any]

    def __getitem__(self, index: int) -> Tensor:
        tensor = self.optional(index)
        if tensor is None:
            raise Mismatch(f"input {index} is missing")
        return tensor

    def optional(self, index: int) -> Tensor | None:
        return self.inputs[index] if index < len(self.inputs) else None

    @property
    def x(self) -> Tensor:
        return self[0]

    @property
    def given(self) -> list[Tensor]:
        """The inputs, without the optional ones that are left out."""
        return [tensor for tensor in self.inputs if tensor is not None]


@dataclass(eq=False)
class TapeEntry(Call):
    """A call with its outputs."""

    outputs: list[Tensor]
    origin: Origin
    rule: Rule | None = None
    """An entry that stands for several nodes brings its own gradient rule."""

    @property
    def y(self) -> Tensor:
        return self.outputs[0]
