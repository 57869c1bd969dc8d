"""Times small graphs on a device, so that a kernel can choose between two forms."""

import math
import timeit

import onnx

from onnxfit.engines.buffers import BoundGraph, Buffer
from onnxfit.runtime.errors import RUNTIME_ERRORS
from onnxfit.runtime.sessions import Device

_RUNS = 4
"""The quickest counts. In the first, cuDNN looks for its algorithm."""


class Stopwatch:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._seconds: dict[bytes, float] = {}

    def __call__(self, model: onnx.ModelProto) -> float:
        """Return the seconds of one run on float zeros, which are infinite if the device cannot run it."""
        key = model.SerializeToString()
        if key not in self._seconds:
            try:
                self._seconds[key] = self._measure(model)
            except RUNTIME_ERRORS:
                self._seconds[key] = math.inf
        return self._seconds[key]

    def _measure(self, model: onnx.ModelProto) -> float:
        buffers = {
            item.name: Buffer.zeros((dim.dim_value for dim in item.type.tensor_type.shape.dim), self._device)
            for item in (*model.graph.input, *model.graph.output)
        }
        return min(timeit.repeat(BoundGraph(model, buffers, self._device).run, number=1, repeat=_RUNS))
