"""The tensors of a finished graph. A reshaped tensor is the memory of its source under another name."""

import math

import numpy as np
import onnx
from onnx import numpy_helper

from onnxfit.core.arrays import Array, Shape
from onnxfit.kernels.fused.access import Access


class Tensors:
    def __init__(self, graph: onnx.GraphProto) -> None:
        self.shapes: dict[str, Shape] = {}
        """Only of tensors that have elements, and whose shape does not depend on the data."""
        self.types: dict[str, int] = {}
        self.added: list[onnx.TensorProto] = []
        """The constants that the graph does not have yet."""
        self._stored = {tensor.name: tensor for tensor in graph.initializer}
        self._added_names: dict[object, str] = {}
        self._memories: dict[str, str] = {}
        self._count = 0

        for info in (*graph.input, *graph.value_info, *graph.output):
            kind = info.type.tensor_type
            shape = tuple(dim.dim_value for dim in kind.shape.dim)
            if kind.HasField("shape") and all(shape):
                self.shapes[info.name] = shape
                self.types[info.name] = kind.elem_type
        for node in graph.node:
            if node.op_type == "Reshape" and self.are_known(node.input[0], node.output[0]):
                self._memories[node.output[0]] = self.memory(node.input[0])

    def are_known(self, *names: str) -> bool:
        return all(name in self.shapes for name in names if name)

    def memory(self, name: str) -> str:
        """Return the tensor that this one is a view of, or else itself."""
        return self._memories.get(name, name)

    def size(self, name: str) -> int:
        return math.prod(self.shapes[name])

    def broadcast(self, name: str, shape: Shape, own: Shape | None = None) -> Access:
        return Access.broadcast(self.memory(name), own or self.shapes[name], shape)

    def value(self, name: str) -> Array | None:
        stored = self._stored.get(name)
        return None if stored is None else numpy_helper.to_array(stored)

    def new(self, shape: Shape, dtype: int = onnx.TensorProto.FLOAT) -> str:
        self._count += 1
        name = f"onnxfit/fused/{self._count}"
        self.shapes[name] = shape
        self.types[name] = dtype
        return name

    def constant(self, value: Array | np.generic) -> str:
        array = np.asarray(value)
        key = array.dtype, array.shape, array.tobytes()
        if key not in self._added_names:
            self._added_names[key] = self.new(array.shape, onnx.helper.np_dtype_to_tensor_dtype(array.dtype))
            self.added.append(numpy_helper.from_array(array, self._added_names[key]))
        return self._added_names[key]
