"""The limit on all that a model's loops unroll to. A few hundred bytes of nested loops would compile for days."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import onnx_ir as ir

from onnxfit.compiler.builder import Unsupported

MAX_NODES = 500_000
_TOO_LARGE = f"the model's loops unroll to more than {MAX_NODES:,} nodes"


@dataclass
class Unrolling:
    nodes: int = 0
    repeats: int = 1
    """How often the enclosing loops are sure to run the node that is being traced."""

    def count(self, body: ir.Graph) -> None:
        self.nodes += _size(body)
        if self.nodes > MAX_NODES:
            raise Unsupported(_TOO_LARGE)

    @contextmanager
    def repeating(self, body: ir.Graph, trips: int) -> Iterator[None]:
        """Refuse at once what is sure to pass the limit. `trips` is 1 for a loop that may end early."""
        outer = self.repeats
        if outer * trips * _size(body) > MAX_NODES:
            raise Unsupported(_TOO_LARGE)
        self.repeats = outer * trips
        try:
            yield
        finally:
            self.repeats = outer


def _size(body: ir.Graph) -> int:
    return max(1, len(body))
