"""Builds a library of loops, and the nodes that call them. `operator.c` is the other end."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from importlib.resources import files

import onnx

from onnxfit.compiler.backend import Backend
from onnxfit.compiler.tensor import FLOAT, Tensor
from onnxfit.core.arrays import Shape
from onnxfit.runtime.native import compiler_fault, load_operators

OPERATOR = "Tiles"
_PASSES_TO_REPAY = 256
"""A layer of the least size makes up for the compiler's time in about so many passes."""


@dataclass(frozen=True)
class Stream:
    """One way through one tensor, in elements."""

    tensor: int
    """Its position among the node's inputs and then its outputs."""
    grid_strides: Sequence[int]
    offset: int = 0
    element_bytes: int = 4


@dataclass(frozen=True)
class TiledCall:
    """The loop runs once for each tile of a grid, which has at least two axes."""

    loop: int
    grid: Shape
    streams: Sequence[Stream]
    numbers: Sequence[int]
    """For the loop."""
    tiles_in_task: int = 1

    def attribute(self, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> onnx.AttributeProto:
        call = [self.loop, len(inputs), len(outputs), len(self.grid), len(self.streams), len(self.numbers)]
        call += [math.prod(self.grid), self.tiles_in_task, *self.grid, *self.numbers]
        for stream in self.streams:
            call += [stream.tensor, *(stream.element_bytes * x for x in (stream.offset, *stream.grid_strides))]
        call += map(math.prod, inputs)
        for shape in outputs:
            call += [len(shape), *shape]
        return onnx.helper.make_attribute("call", call)

    def add(self, domain: str, inputs: Sequence[Tensor], shape: Shape) -> Tensor:
        """Add the call to the inputs' graph, with one output."""
        g = inputs[0].g
        node = onnx.helper.make_node(OPERATOR, [], [], domain=domain)
        node.attribute.append(self.attribute([x.shape for x in inputs], [shape]))
        g.domains.setdefault(domain, 1)
        return g.append(node, inputs, [onnx.helper.make_tensor_type_proto(FLOAT, shape)])[0]


def is_worth_compiling(backend: Backend, work: int, least: float) -> bool:
    """Tell whether a layer has the least work that its loop needs. A short job needs more."""
    share = min(1, backend.passes / _PASSES_TO_REPAY)
    return backend.native and work * share >= least and not compiler_fault()


def load_loops(definitions: str, bodies: Collection[str], contract: bool) -> str:
    """Return the domain of the operator that has these loops. A body has the arguments of `Loop` in `operator.c`.

    With `contract`, the compiler may round a product and a sum only once.
    """
    arguments = "void *const *streams, const int64_t *numbers, const int64_t *place"
    functions = [f"static void loop{number}({arguments}) {{\n{body}\n}}" for number, body in enumerate(bodies)]
    table = ", ".join(f"loop{number}" for number in range(len(bodies)))
    operator = files(__package__).joinpath("operator.c").read_text("utf-8")
    source = "\n".join([operator, definitions, *functions, f"Loop *const LOOPS[] = {{{table}}};"])
    return load_operators(source, f"-ffp-contract={'fast' if contract else 'off'}")
