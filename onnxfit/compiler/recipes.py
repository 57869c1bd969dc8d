"""Remembers how tensors were made from stored weights alone, so that the reverse walk can make them again.

A frozen weight that is widened, dequantised or transposed would otherwise stay in memory until its layer's gradient,
and all of them together are a float32 copy of the model.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import onnx

from onnxfit.compiler.tensor import Tensor


@dataclass(frozen=True)
class _Recipe:
    node: onnx.NodeProto
    inputs: list[Tensor | None]
    outputs: list[Tensor]


@dataclass
class Recipes:
    weights: set[str] = field(default_factory=set)
    """The names of the tensors that are there anyway."""
    _by_output: dict[str, _Recipe] = field(default_factory=dict)

    def note(self, node: onnx.NodeProto, inputs: Sequence[Tensor | None], outputs: list[Tensor]) -> None:
        computed = [x.name for x in inputs if x is not None and x.value is None]
        if computed and all(name in self.weights or name in self._by_output for name in computed):
            self._by_output |= dict.fromkeys((y.name for y in outputs), _Recipe(node, list(inputs), outputs))

    def again(self, x: Tensor) -> Tensor:
        """Return the same values from new nodes, or else x itself, if the data has a part in it."""
        return self._again(x, {})

    def _again(self, x: Tensor, made: dict[str, Tensor]) -> Tensor:
        recipe = self._by_output.get(x.name)
        if recipe is not None and x.name not in made:
            inputs = [source and self._again(source, made) for source in recipe.inputs]
            node = onnx.NodeProto()
            node.CopyFrom(recipe.node)
            outputs = x.g.append(node, inputs, [y.type for y in recipe.outputs])
            made |= {old.name: new for old, new in zip(recipe.outputs, outputs, strict=True)}
        return made.get(x.name, x)
