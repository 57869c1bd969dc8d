"""Tensors that stay on their device, and graphs that read and overwrite them there."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnxruntime import OrtValue, RunOptions
from onnxruntime.capi import _pybind_state as native

from onnxfit.compiler.builder import Builder
from onnxfit.compiler.tensor import Tensor
from onnxfit.core.arrays import Array
from onnxfit.kernels.fused.fusion import fuse
from onnxfit.runtime.sessions import Device, open_session, session_options

_NEXT = "next/"
"""An output with this before the name of an input overwrites that input."""


@dataclass(frozen=True)
class Buffer:
    value: OrtValue
    host: Array | None = None
    """The array whose memory the value uses. It must live as long as the value."""
    owner: object = None
    """What else the value's memory belongs to."""

    @classmethod
    def of(cls, array: Array, device: Device) -> "Buffer":
        """On the CPU the buffer is the array itself, so a mapped weight stays mapped."""
        array = np.require(array, requirements=["C_CONTIGUOUS", "ALIGNED"])
        value = OrtValue.ortvalue_from_numpy(array, device.kind, device.index)
        return cls(value, array if device.kind == "cpu" else None)

    @classmethod
    def zeros(cls, shape: Iterable[int], device: Device, dtype: Any = np.float32) -> "Buffer":
        return cls.of(np.zeros(tuple(shape), dtype), device)

    def read(self) -> Array:
        """On the CPU this is no copy, and changes with the buffer."""
        return np.asarray(self.value.numpy()) if self.host is None else self.host

    def write(self, array: Array) -> None:
        self.value.update_inplace(np.ascontiguousarray(array))


def value_vector(buffers: Iterable[Buffer]) -> Any:
    vector = native.OrtValueVector()
    for buffer in buffers:
        vector.push_back(buffer.value._get_c_value())
    return vector


class BoundGraph:
    """A session whose inputs and outputs are the same buffers at every run.

    They are not in an IOBinding: if a node on the CPU reads an input, that copies it once, and never again.
    """

    def __init__(
        self,
        graph: onnx.ModelProto,
        buffers: Mapping[str, Buffer],
        device: Device,
        shares_memory: bool = False,
        captures: bool = False,
    ) -> None:
        fuse(graph, device)
        _protect_old_values(graph.graph)
        options = session_options(device.threads, shares_memory)
        self._session = open_session(graph, device, options=options, captures=captures)
        inputs = {item.name: buffers[item.name] for item in graph.graph.input}
        outputs = {item.name: buffers[item.name.removeprefix(_NEXT)] for item in graph.graph.output}
        self._read = list(inputs.values())  # the vectors below do not keep their buffers alive
        self.written = list(outputs.values())
        self._arguments = (
            RunOptions(),
            list(inputs),
            value_vector(inputs.values()),
            list(outputs),
            value_vector(outputs.values()),
            [device.native] * len(outputs),
        )
        self._is_on_gpu = device.kind == "cuda"

    def run(self) -> None:
        if self._is_on_gpu:  # copies into the buffers are not on the session's stream
            self._session.io_binding().synchronize_outputs()
        self._session.run_with_ortvaluevector(*self._arguments)


def in_place_graph(
    g: Builder, inputs: Sequence[Tensor], outputs: Mapping[str, Tensor], updates: Mapping[Tensor, Tensor]
) -> onnx.ModelProto:
    """Return a graph for `BoundGraph`, in which each of `updates` overwrites its tensor."""
    results = {**outputs, **{_NEXT + tensor.name: value for tensor, value in updates.items()}}
    return g.model([*inputs, *updates], results, shapes=True)


def _protect_old_values(graph: onnx.GraphProto) -> None:
    """Nodes run in order. Where a later node still reads an old value, the new one is copied in at the end."""
    written_at = {name: position for position, node in enumerate(graph.node) for name in node.output}
    last_read_at: dict[str, int] = {}
    memory_of: dict[str, str] = {}
    for position, node in enumerate(graph.node):
        memories = [memory_of.get(name, name) for name in node.input]
        last_read_at |= dict.fromkeys(memories, position)
        if node.op_type == "Reshape":  # the runtime makes it a view
            memory_of[node.output[0]] = memories[0]

    updates = [output for output in graph.output if output.name.startswith(_NEXT)]
    early = [x for x in updates if last_read_at.get(x.name.removeprefix(_NEXT), 0) > written_at[x.name]]
    renamed = {x.name: f"onnxfit/{x.name}" for x in early}
    for node in graph.node if early else ():
        node.input[:] = [renamed.get(name, name) for name in node.input]
        node.output[:] = [renamed.get(name, name) for name in node.output]
    graph.value_info.extend(helper.make_value_info(renamed[x.name], x.type) for x in early)
    graph.node.extend(helper.make_node("Identity", [renamed[x.name]], [x.name]) for x in early)
