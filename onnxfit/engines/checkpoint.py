"""Reads and writes ONNX Runtime's checkpoint format, with or without its training package.

It is a flatbuffer with the identifier ODTC. Its tables, with their fields in slot order:

    Checkpoint      version, module_state, optimizer_groups, property_bag
    ModuleState     requires_grad_params, frozen_params
    OptimizerGroup  group_name, step, initial_learning_rate, optimizer_states
    OptimizerState  param_name, momentums
    Tensor          name, doc_string, dims, data_type, raw_data
    PropertyBag     ints, floats, strings; each entry is a name and a value
"""

import struct
from collections.abc import Sequence
from pathlib import Path

import flatbuffers
import numpy as np
from onnx import TensorProto

from onnxfit.core.arrays import Array, Arrays
from onnxfit.engines.state import State

IDENTIFIER = b"ODTC"
RUNTIME_VERSION = 2
FORMAT_VERSION = 1
"""Of onnxfit's own conventions: the names of the extra state and of the properties."""
MAX_BYTES = 2**31 - 2**24  # a flatbuffer's offsets have 32 bits

Field = int | np.generic | None
"""An int is the offset of a string, a vector or a table; a NumPy scalar is stored in place."""


class _Writer:
    def __init__(self, size: int) -> None:
        self.builder = flatbuffers.Builder(size)

    def table(self, *fields: Field) -> int:
        self.builder.StartObject(len(fields))
        for slot, value in enumerate(fields):
            if isinstance(value, np.generic):
                getattr(self.builder, f"Prepend{value.dtype.name.title()}Slot")(slot, value.item(), None)
            elif value is not None:
                self.builder.PrependUOffsetTRelativeSlot(slot, value, 0)
        return int(self.builder.EndObject())

    def vector(self, offsets: Sequence[int]) -> int:
        self.builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self.builder.PrependUOffsetTRelative(offset)
        return int(self.builder.EndVector())

    def text(self, text: str) -> int:
        return int(self.builder.CreateString(text))

    def tensors(self, arrays: Arrays) -> int:
        return self.vector([self._tensor(name, array) for name, array in arrays.items()])

    def _tensor(self, name: str, array: Array) -> int:
        data = self.builder.CreateByteVector(array.astype("<f4", copy=False).tobytes())
        dims = self.builder.CreateNumpyVector(np.array(array.shape, np.int64))
        return self.table(self.text(name), self.text(""), dims, np.int32(TensorProto.FLOAT), data)

    def properties(self, values: dict[str, np.generic]) -> int:
        return self.vector([self.table(self.text(name), value) for name, value in values.items()])


def write_checkpoint(state: State, path: Path) -> None:
    w = _Writer(sum(array.nbytes + 1024 for array in state.arrays()) + 4096)
    module = w.table(w.tensors(state.trained), w.tensors(state.untrained))
    moments = {name: dict(zip(("momentum0", "momentum1"), pair, strict=True)) for name, pair in state.moments.items()}
    entries = w.vector([w.table(w.text(name), w.tensors(pair)) for name, pair in moments.items()])
    rate, step = np.float32(state.learning_rate), np.int64(state.step)
    # A group must have moments for every parameter. SGD has none, so its step and rate are only among the properties.
    groups = w.vector([w.table(w.text("group0"), step, rate, entries)] if moments else [])
    ints = w.properties({"onnxfit.format": np.int64(FORMAT_VERSION), "step": step})
    bag = w.table(ints, w.properties({"learning_rate": rate}), w.vector([]))
    w.builder.Finish(w.table(np.int32(RUNTIME_VERSION), module, groups, bag), file_identifier=IDENTIFIER)
    path.write_bytes(memoryview(w.builder.Bytes)[w.builder.Head() :])


class _Table:
    def __init__(self, data: bytes, pointer: int) -> None:
        self._data = data
        self._table = flatbuffers.table.Table(data, pointer + struct.unpack_from("<I", data, pointer)[0])

    def _offset(self, slot: int) -> int:
        return int(self._table.Offset(4 + 2 * slot))

    def number(self, slot: int, code: str) -> float:
        offset = self._offset(slot)
        return float(struct.unpack_from(f"<{code}", self._data, self._table.Pos + offset)[0]) if offset else 0

    def child(self, slot: int) -> "_Table":
        return _Table(self._data, self._table.Pos + self._offset(slot))

    def children(self, slot: int) -> list["_Table"]:
        offset = self._offset(slot)
        count = self._table.VectorLen(offset) if offset else 0
        return [_Table(self._data, self._table.Vector(offset) + 4 * i) for i in range(count)]

    def array(self, slot: int, dtype: str) -> Array:
        offset = self._offset(slot)
        if not offset:
            return np.empty(0, dtype)
        return np.frombuffer(self._data, dtype, self._table.VectorLen(offset), self._table.Vector(offset))

    @property
    def name(self) -> str:
        return self.array(0, "u1").tobytes().decode()

    def tensors(self, slot: int) -> Arrays:
        return {t.name: t.array(4, "u1").view("<f4").reshape(t.array(2, "<i8")).copy() for t in self.children(slot)}


def read_checkpoint(path: Path) -> State:
    data = path.read_bytes()
    if data[4:8] != IDENTIFIER:
        raise ValueError(f"{path} is not an ONNX Runtime checkpoint")
    root = _Table(data, 0)
    state = State(root.child(1).tensors(0), root.child(1).tensors(1))
    state.step = int(next((p.number(1, "q") for p in root.child(3).children(0) if p.name == "step"), 0))
    state.learning_rate = next((p.number(1, "f") for p in root.child(3).children(1) if p.name == "learning_rate"), 0)
    for group in root.children(2):
        state.step, state.learning_rate = int(group.number(1, "q")), group.number(2, "f")
        for entry in group.children(3):
            if "momentum1" in (moments := entry.tensors(1)):
                state.moments[entry.name] = moments["momentum0"], moments["momentum1"]
    return state
