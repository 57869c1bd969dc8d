"""Lays parameters end to end, and their gradients and slots likewise, so that one update serves many.

On a GPU, AdamW takes about 13 kernels for each tensor, and most tensors are too small to make up for a launch.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cache

import numpy as np
import onnx
from onnxruntime import OrtValue

from onnxfit.compiler.tensor import Tensor
from onnxfit.core.arrays import Arrays, Shape
from onnxfit.engines.buffers import Buffer
from onnxfit.engines.program import Program, Updated, gradient_name
from onnxfit.engines.state import slot_name
from onnxfit.runtime.sessions import Device, Session, open_session

_ALIGNMENT = 64
"""In elements. CUDA's kernels count on the 256 bytes that its allocator aligns to."""
_MOST_ELEMENTS = 2**24
"""An update takes a few temporary tensors of this size."""


def flat_buffers(program: Program, tensors: Arrays, device: Device) -> tuple[dict[str, Buffer], list[Updated]]:
    """Return the flat buffers with a view for each of their tensors, and what the update is to take."""
    buffers: dict[str, Buffer] = {}
    updated = []
    for number, members in enumerate(_groups(program)):
        starts = np.cumsum([0, *map(_padded_size, members)]).tolist()
        group = Updated(f"onnxfit/flat/{number}", (starts.pop(),), is_head=members[0].name in program.head)
        updated.append(group)
        names = [_names_of(x.name, program) for x in members]
        for flat_name, *member_names in zip(_names_of(group.name, program), *names, strict=True):
            places = {name: (start, x.shape) for name, start, x in zip(member_names, starts, members, strict=True)}
            buffers[flat_name] = flat = Buffer.of(_laid_out(tensors, places, group.shape), device)
            buffers |= {name: _view(flat, start, shape, device) for name, (start, shape) in places.items()}
    return buffers, updated


def _names_of(parameter: str, program: Program) -> list[str]:
    return [parameter, gradient_name(parameter), *(slot_name(slot, parameter) for slot in program.optimizer.slots)]


def _padded_size(x: Tensor) -> int:
    return (x.size // _ALIGNMENT + 1) * _ALIGNMENT


def _groups(program: Program) -> Iterator[Sequence[Tensor]]:
    """The head has a rate of its own, so it shares no group with the rest."""
    for is_head in (False, True):
        group: list[Tensor] = []
        size = 0
        for x in (x for x in program.gradients if (x.name in program.head) == is_head):
            if group and size + x.size > _MOST_ELEMENTS:
                yield group
                group, size = [], 0
            group.append(x)
            size += x.size
        if group:
            yield group


def _laid_out(tensors: Arrays, places: Mapping[str, tuple[int, Shape]], shape: Shape) -> np.ndarray:
    """The gradients are not among the tensors, and start as zeros."""
    flat = np.zeros(shape, np.float32)
    for name, (start, _) in places.items():
        if name in tensors:
            flat[start : start + tensors[name].size] = tensors[name].ravel()
    return flat


def _view(flat: Buffer, start: int, shape: Shape, device: Device) -> Buffer:
    """The runtime makes a value from an address only in a binding."""
    binding = _any_session().io_binding()
    address = flat.value.data_ptr() + start * np.dtype(np.float32).itemsize
    binding.bind_output("y", device.kind, device.index, np.float32, list(shape), address)
    values = binding.get_outputs_as_ortvaluevector()
    host = None if flat.host is None else flat.host[start : start + math.prod(shape)].reshape(shape)
    return Buffer(OrtValue(values[0]), host, owner=(flat, binding, values))


@cache
def _any_session() -> Session:
    text = '<ir_version: 10, opset_import: ["": 18]> views (float[] x) => (float[] y) { y = Identity(x) }'
    return open_session(onnx.parser.parse_model(text), Device(threads=1))
