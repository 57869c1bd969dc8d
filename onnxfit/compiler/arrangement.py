"""A weight that an engine keeps in the order of a kernel, so that no pass has to reorder it.

The tensor keeps its name and its shape, and only its elements change places. The optimizer works element by element,
so it needs only that the gradient and the slots are in the same order.
"""

from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from onnxfit.compiler.tape import TapeEntry
from onnxfit.compiler.tensor import Tensor
from onnxfit.core.arrays import Array, Shape

_Values = TypeVar("_Values", Tensor, Array)


@dataclass(frozen=True)
class Arrangement:
    """The model's tensor is reshaped to `sizes`, and transposed by `order`."""

    sizes: Shape
    order: Shape

    def applied(self, plain: _Values) -> _Values:
        return plain.reshape(self.sizes).transpose(self.order).reshape(plain.shape)

    def undone(self, arranged: _Values) -> _Values:
        sizes = [self.sizes[axis] for axis in self.order]
        return arranged.reshape(sizes).transpose(np.argsort(self.order)).reshape(arranged.shape)

    def read(self, arranged: Tensor) -> Tensor:
        """Return the weight as the model has it. Kernels take its `arranged`, so it is computed only for others."""
        g = arranged.g
        with g.off_tape(), g.without_kernels():
            plain = self.undone(arranged)
        plain.arranged = arranged
        g.record("Identity", [arranged], [plain], rule=self._gradient)
        return plain

    def _gradient(self, _: TapeEntry, dy: Tensor) -> Tensor:
        return dy.arranged or self.applied(dy)


Arrangements = dict[str, Arrangement]
"""By the name of the tensor."""


def in_order(name: str, plain: Array, arranged: Arrangements) -> Array:
    return arranged[name].applied(plain) if name in arranged else plain
