"""What a graph is compiled for, and the kernels that it may use. Every backend computes the same values.

A kernel is another way to compute an operator or its gradient. `matches` says whether it applies and adds nothing to
the graph; `build` adds the nodes. The first kernel that matches is taken. Without one, the plain form is built.
`onnxfit.kernels.registry` lists the kernels, and gives each backend its own.
"""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Generic, TypeVar

import onnx

from onnxfit.compiler.tape import Call, Gradients, TapeEntry
from onnxfit.compiler.tensor import Tensor

_C = TypeVar("_C", bound=Call)


@dataclass(frozen=True, eq=False, kw_only=True)
class Kernel(Generic[_C]):
    ops: Collection[str]
    runs_on: Callable[["Backend"], bool]
    matches: Callable[[_C], bool]


@dataclass(frozen=True, eq=False, kw_only=True)
class Rewrite(Kernel[Call]):
    """Restates an operator in others. Those go on the tape in its place, so they give the gradient."""

    build: Callable[[Call], Tensor | Sequence[Tensor]]


@dataclass(frozen=True, eq=False, kw_only=True)
class ForwardKernel(Kernel[TapeEntry]):
    """Computes an operator's outputs in another way. The tape keeps the operator, so its gradient is unchanged.

    The entry holds the plain outputs, for their shapes, and only the attributes that the caller gave.
    `build` runs off the tape and without kernels.
    """

    build: Callable[[TapeEntry], Tensor | Sequence[Tensor]]


@dataclass(frozen=True, eq=False, kw_only=True)
class GradientKernel(Kernel[TapeEntry]):
    """Takes the place of the gradient rule of an operator with one float output."""

    build: Callable[[TapeEntry, Tensor], Gradients]


AnyKernel = Rewrite | ForwardKernel | GradientKernel
_K = TypeVar("_K", bound=AnyKernel)


@dataclass(frozen=True)
class Backend:
    cuda: bool = False
    training_ops: bool = False
    """The runtime has onnxruntime-training's gradient kernels."""
    block: int = 0
    """The channels in a block of the CPU's NCHWc layout, or 0 if the runtime has no such kernels."""
    native: bool = False
    """Whether its graphs may call loops that this process compiles."""
    passes: float = math.inf
    """How often a graph will run, which says whether a loop is worth compiling."""
    kernels: tuple[AnyKernel, ...] = field(default=(), repr=False)
    stopwatch: Callable[[onnx.ModelProto], float] | None = field(default=None, compare=False)
    """Gives the seconds that a graph takes on the device, if that is at hand."""

    def find(self, kind: type[_K], call: Call) -> _K | None:
        """Return the first kernel of this kind that matches the call."""
        for kernel in self._kernels_by_op.get(call.op, ()):
            if isinstance(kernel, kind) and kernel.matches(call):  # type: ignore[arg-type]
                return kernel
        return None

    @cached_property
    def _kernels_by_op(self) -> dict[str, list[AnyKernel]]:
        by_op: dict[str, list[AnyKernel]] = {}
        for kernel in self.kernels:
            for op in kernel.ops:
                by_op.setdefault(op, []).append(kernel)
        return by_op


PLAIN = Backend()
"""Standard operators only, for any runtime on any machine."""
