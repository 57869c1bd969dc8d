"""Writes an outline and its tensors as one .onnx file, without ever holding that file in memory.

protobuf serialises only whole messages, which takes three times the model's size. So the messages around a large tensor
are framed here, and protobuf encodes all else. The bytes are the ones that `SerializeToString` would give.
"""

from collections.abc import Mapping
from pathlib import Path

import onnx
import onnx_ir as ir
from google.protobuf.message import Message

from onnxfit.model.outline import IN_MEMORY, Outline, external_entry

Piece = bytes | ir.TensorProtocol

_LENGTH_DELIMITED = 2
_MARK = IN_MEMORY.encode()


def single_file_size(outline: Outline) -> int:
    return _length(_pieces(outline.proto, outline.tensors))


def write_single_file(outline: Outline, path: Path) -> None:
    with path.open("wb") as file:
        for piece in _pieces(outline.proto, outline.tensors):
            if isinstance(piece, bytes):
                file.write(piece)
            else:
                piece.tofile(file)  # type: ignore[attr-defined]


def _pieces(message: Message, tensors: Mapping[int, ir.TensorProtocol]) -> list[Piece]:
    """Return the message's encoding, with each external tensor in the place of its `raw_data`."""
    encoded = message.SerializeToString()
    if _MARK not in encoded:
        return [encoded]
    fields: dict[int, list[Piece]] = {}
    for field, value in message.ListFields():
        if field.message_type is None:
            fields[field.number] = [type(message)(**{field.name: value}).SerializeToString()]
        else:
            children = value if field.is_repeated else [value]
            framed = (_framed(field.number, _pieces(child, tensors)) for child in children)
            fields[field.number] = [piece for child in framed for piece in child]
    if isinstance(message, onnx.TensorProto) and message.data_location == onnx.TensorProto.EXTERNAL:
        tensor = tensors[int(external_entry(message, "offset"))]
        fields[message.RAW_DATA_FIELD_NUMBER] = _framed(message.RAW_DATA_FIELD_NUMBER, [tensor])
        del fields[message.EXTERNAL_DATA_FIELD_NUMBER]
        del fields[message.DATA_LOCATION_FIELD_NUMBER]
    return [piece for number in sorted(fields) for piece in fields[number]]


def _framed(field_number: int, content: list[Piece]) -> list[Piece]:
    return [_varint(field_number << 3 | _LENGTH_DELIMITED) + _varint(_length(content)), *content]


def _length(pieces: list[Piece]) -> int:
    return sum(len(piece) if isinstance(piece, bytes) else piece.nbytes for piece in pieces)


def _varint(number: int) -> bytes:
    """Encode a number in groups of seven bits, the lowest first. The top bit says that another group follows."""
    if number < 0x80:
        return bytes([number])
    return bytes([number & 0x7F | 0x80]) + _varint(number >> 7)
