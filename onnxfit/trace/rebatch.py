"""Traces a model at another batch size than the one that its exporter baked into it.

The model is first traced at its own size. Each constant that spells out a shape is then scaled along the axis that
holds the batch. That axis is sometimes a guess, so the caller checks the result against row-by-row outputs.
"""

import math
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from onnxfit.arrays import Shape
from onnxfit.trace.tensor import Tensor
from onnxfit.trace.versions import Source


@dataclass
class Rebatcher:
    baked_rows: int
    rows: int
    baked_shapes: dict[ir.Value, Shape]
    _outer: dict[ir.Value, int] = field(default_factory=dict)
    """Where the batch is merged with other axes: the product of the factors in front of it."""

    def __call__(self, node: ir.Node, source: Source) -> None:
        before = self.baked_shapes.get(node.outputs[0])
        axes = [self._batch_axis(value, tensor) for value, tensor in zip(node.inputs, source.inputs, strict=False)]
        carrier = next((i for i, axis in enumerate(axes) if axis is not None), None)
        if before is None or carrier is None:
            return
        value, axis = node.inputs[carrier], axes[carrier]
        assert value is not None and axis is not None
        self._outer.update(dict.fromkeys(node.outputs, self._outer.get(value, 1)))
        if source.op == "Concat":
            source.inputs = [self._tiled(tensor, axis, source[carrier]) for tensor in source.given]
        elif carrier:
            return
        elif source.op in ("Reshape", "Squeeze"):
            axis, self._outer[node.outputs[0]] = self._axis_after_reshape(value, axis, before)
            source.op, source.inputs, source.attrs = "Reshape", [source.x, self._scaled(source, before, axis)], {}
        elif source.op == "Expand":
            source.inputs[1] = self._scaled(source, before, axis + len(before) - source.x.rank)
        elif source.op == "Resize" and source.optional(3) and "axes" not in source.attrs:
            source.inputs[3] = self._scaled(source, before, axis)

    def _batch_axis(self, value: ir.Value | None, tensor: Tensor | None) -> int | None:
        if value not in self.baked_shapes or tensor is None or tensor.static_shape is None:
            return None
        sizes = zip(self.baked_shapes[value], tensor.shape, strict=False)
        return next((axis for axis, (before, now) in enumerate(sizes) if before != now), None)

    def _axis_after_reshape(self, value: ir.Value, axis: int, target: Shape) -> tuple[int, int]:
        """A reshape keeps the number of blocks in front of the batch, which locates it in the new shape."""
        shape = self.baked_shapes[value]
        blocks = math.prod(shape[:axis]) * self._outer.get(value, 1)
        fronts = [math.prod(target[:i]) for i in range(len(target))]
        aligned = [i for i, front in enumerate(fronts) if front == blocks]
        if own := [i for i in aligned if target[i] == self.baked_rows]:
            return own[0], 1
        # A batch of one that vanished between two axes: [T, 1, E] → [T, E] put it into T, [T, 1, E] → [T, H, D] into H.
        if aligned and not (aligned[0] > 0 and target[aligned[0] :] == shape[axis + 1 :]):
            return aligned[0], 1
        inside = max((i for i, front in enumerate(fronts) if front < blocks), default=0)
        return inside, blocks // fronts[inside]

    def _scaled(self, source: Source, shape: Shape, axis: int) -> Tensor:
        sizes = [size * self.rows // self.baked_rows if i == axis else size for i, size in enumerate(shape)]
        return source.g.constant(np.array(sizes, np.int64))

    def _tiled(self, tensor: Tensor, axis: int, batched: Tensor) -> Tensor:
        """A class token or the like, repeated for every row."""
        shape = [batched.shape[axis] if i == axis else size for i, size in enumerate(tensor.shape)]
        return tensor if list(tensor.shape) == shape else tensor.narrow(axis, 0, 1).broadcast_to(shape)
