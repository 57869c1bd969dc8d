"""Reads and writes ONNX Runtime's checkpoint format, with or without its training package.

It is a flatbuffer with the identifier ODTC. Its tables, with their fields in slot order:

    Checkpoint      version, module_state, optimizer_groups, property_bag
    ModuleState     requires_grad_params, frozen_params
    OptimizerGroup  group_name, step, initial_learning_rate, optimizer_states
    OptimizerState  param_name, momentums
    Tensor          name, doc_string, dims, data_type, raw_data
    PropertyBag     ints, floats, strings; each entry is a name and a value

The tables are written first and the tensors' bytes behind them, so that the file is never held in memory.
"""

import math
import mmap
import struct
from collections.abc import Container, Sequence
from pathlib import Path
from typing import IO

import flatbuffers
import numpy as np
from onnx import TensorProto

from onnxfit.core.arrays import Array, Arrays, as_training_array
from onnxfit.engines.state import State, slot_name

IDENTIFIER = b"ODTC"
RUNTIME_VERSION = 2
FORMAT_VERSION = 1
"""Of onnxfit's own conventions: the names of the extra state and of the properties."""
MAX_BYTES = 2**31 - 2**24  # a flatbuffer's offsets have 32 bits

_MOMENTS = ("momentum0", "momentum1")
"""The format has a place for these two slots. Any other is stored as a frozen parameter."""
_LENGTH = struct.Struct("<I")

Field = int | np.generic | None
"""An int is the offset of a string, a vector or a table; a NumPy scalar is stored in place."""


def write_checkpoint(state: State, path: Path, frozen: Arrays | None = None) -> None:
    with path.open("wb") as file:
        stream_checkpoint(state, file, frozen)


def stream_checkpoint(state: State, file: IO[bytes], frozen: Arrays | None = None) -> None:
    """Write the state, and any `frozen` tensors beside its untrained ones."""
    untrained = (frozen or {}) | state.untrained
    moments = {
        name: {slot: untrained.pop(slot_name(slot, name)) for slot in _MOMENTS}
        for name in state.trained
        if slot_name(_MOMENTS[0], name) in untrained
    }
    rate = np.float32(state.learning_rate)
    step = np.int64(state.step)

    writer = _Writer()
    module = writer.table(writer.tensors(state.trained), writer.tensors(untrained))
    groups = []
    if moments:  # a group needs moments for every parameter, so the step and the rate are properties as well
        entries = [writer.table(writer.text(name), writer.tensors(pair)) for name, pair in moments.items()]
        groups.append(writer.table(writer.text("group0"), step, rate, writer.vector(entries)))
    ints = writer.properties({"onnxfit.format": np.int64(FORMAT_VERSION), "step": step})
    floats = writer.properties({"learning_rate": rate})
    properties = writer.table(ints, floats, writer.vector([]))
    writer.finish(writer.table(np.int32(RUNTIME_VERSION), module, writer.vector(groups), properties), file)


def read_checkpoint(path: Path, names: Container[str] | None = None) -> State:
    """Read every tensor, or only those with these names."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        if data[4:8] != IDENTIFIER:
            raise ValueError(f"{path} is not an ONNX Runtime checkpoint")

        def read(tensors: dict[str, _Table]) -> Arrays:
            return {name: table.read_tensor(file) for name, table in tensors.items() if names is None or name in names}

        root = _Table(data, 0)
        module = root.child(1)
        properties = root.child(3)
        state = State(read(module.named(0)), read(module.named(1)))
        if step := properties.named(0).get("step"):
            state.step = int(step.number(1, "q"))
        if rate := properties.named(1).get("learning_rate"):
            state.learning_rate = rate.number(1, "f")
        for group in root.children(2):
            state.step = int(group.number(1, "q"))
            state.learning_rate = group.number(2, "f")
            for parameter, entry in group.named(3).items():
                state.untrained |= read({slot_name(slot, parameter): table for slot, table in entry.named(1).items()})
        return state


class _Writer:
    def __init__(self) -> None:
        self._builder = flatbuffers.Builder()
        self._arrays: list[Array] = []
        self._array_bytes = 0

    def table(self, *fields: Field) -> int:
        self._builder.StartObject(len(fields))
        for slot, value in enumerate(fields):
            if isinstance(value, np.generic):
                getattr(self._builder, f"Prepend{value.dtype.name.title()}Slot")(slot, value.item(), None)
            elif value is not None:
                self._builder.PrependUOffsetTRelativeSlot(slot, value, None)
        return int(self._builder.EndObject())

    def vector(self, offsets: Sequence[int]) -> int:
        self._builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self._builder.PrependUOffsetTRelative(offset)
        return int(self._builder.EndVector())

    def text(self, text: str) -> int:
        return int(self._builder.CreateString(text))

    def tensors(self, arrays: Arrays) -> int:
        return self.vector([self._tensor(name, array) for name, array in arrays.items()])

    def properties(self, values: dict[str, np.generic]) -> int:
        return self.vector([self.table(self.text(name), value) for name, value in values.items()])

    def finish(self, root: int, file: IO[bytes]) -> None:
        self._builder.Finish(root, file_identifier=IDENTIFIER)
        file.write(self._builder.Output())
        for array in self._arrays:
            values = np.ascontiguousarray(as_training_array(array), "<f4").reshape(-1)
            file.write(_LENGTH.pack(values.nbytes))
            file.write(values.view(np.uint8).data)

    def _tensor(self, name: str, array: Array) -> int:
        data = -self._array_bytes  # offsets count back from the end of the tables
        self._arrays.append(array)
        self._array_bytes += _LENGTH.size + 4 * array.size
        dims = self._builder.CreateNumpyVector(np.array(array.shape, np.int64))
        return self.table(self.text(name), self.text(""), dims, np.int32(TensorProto.FLOAT), data)


class _Table:
    def __init__(self, data: mmap.mmap, pointer: int) -> None:
        self._data = data
        self._table = flatbuffers.table.Table(data, pointer + _LENGTH.unpack_from(data, pointer)[0])

    def number(self, slot: int, code: str) -> float:
        if offset := self._offset(slot):
            return float(struct.unpack_from(f"<{code}", self._data, self._table.Pos + offset)[0])
        return 0

    def child(self, slot: int) -> "_Table":
        return _Table(self._data, self._table.Pos + self._offset(slot))

    def children(self, slot: int) -> list["_Table"]:
        start, count = self._vector(slot)
        return [_Table(self._data, start + 4 * index) for index in range(count)]

    def named(self, slot: int) -> dict[str, "_Table"]:
        """Return the children by their first field, which is a name in every table that has one."""
        return {child._text(0): child for child in self.children(slot)}

    def read_tensor(self, file: IO[bytes]) -> Array:
        start, rank = self._vector(2)
        shape = struct.unpack_from(f"<{rank}q", self._data, start)
        file.seek(self._vector(4)[0])
        return np.fromfile(file, "<f4", math.prod(shape)).reshape(shape)

    def _text(self, slot: int) -> str:
        start, length = self._vector(slot)
        return self._data[start : start + length].decode()

    def _vector(self, slot: int) -> tuple[int, int]:
        """Return where the vector's elements start, and how many it has."""
        if offset := self._offset(slot):
            return self._table.Vector(offset), self._table.VectorLen(offset)
        return 0, 0

    def _offset(self, slot: int) -> int:
        return int(self._table.Offset(4 + 2 * slot))
