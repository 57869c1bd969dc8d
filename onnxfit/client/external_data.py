"""Lists and renames the files that a model's tensors refer to, without opening them."""

import os
from collections.abc import Iterator
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError, Message


def external_locations(path: Path) -> list[str]:
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError:
        return []  # the service says what is wrong with it
    entries = (entry for tensor in _tensors(model) for entry in tensor.external_data)
    return [os.fsdecode(entry.value) for entry in entries if entry.key == "location"]


def with_location(serialised: bytes, location: str) -> bytes:
    """Return the model with its one sidecar under another name."""
    model = onnx.ModelProto.FromString(serialised)
    for tensor in _tensors(model):
        for entry in tensor.external_data:
            if entry.key == "location":
                entry.value = location
    return bytes(model.SerializeToString())


def _tensors(message: Message) -> Iterator[onnx.TensorProto]:
    """Yield the tensors at any depth: in initializers, attributes, subgraphs and functions."""
    if isinstance(message, onnx.TensorProto):
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type is not None:
            children = [value] if isinstance(value, Message) else value
            for child in children:
                yield from _tensors(child)
