"""Moves an upload's large tensors out of its protobuf and sidecars, into one aligned file that is memory-mapped.

The file has no name, so it is gone with its last array, even if the process is killed.
"""

import math
import mmap
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO

import numpy as np
import onnx
import onnx_ir as ir

from onnxfit.core.arrays import Array
from onnxfit.core.errors import Refusal
from onnxfit.model.edit import all_values, tensor_of
from onnxfit.model.outline import IN_MEMORY, aligned, bodies_of, external_entry, is_large

ReadSidecar = Callable[[str], IO[bytes]]
"""Opens the uploaded file that a tensor's `location` stands for."""

_CHUNK_BYTES = 2**20
_TYPED_FIELDS = ("float_data", "int32_data", "int64_data", "double_data", "uint64_data")


def external_tensors(model: onnx.ModelProto) -> dict[str, list[onnx.TensorProto]]:
    """Return the tensors whose data is in another file, by their `location`."""
    by_location: dict[str, list[onnx.TensorProto]] = {}
    for tensor in _all_tensors(model):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            by_location.setdefault(external_entry(tensor, "location"), []).append(tensor)
    return by_location


def large_weights(model: onnx.ModelProto) -> list[onnx.TensorProto]:
    return [tensor for tensor in _weights(model) if is_large(_dtype(tensor), math.prod(tensor.dims))]


def byte_size(tensor: onnx.TensorProto) -> int:
    dtype = _dtype(tensor)
    if dtype == ir.DataType.STRING or any(dim < 0 for dim in tensor.dims):
        raise damaged_tensor(tensor.name)
    return (math.prod(tensor.dims) * dtype.bitwidth + 7) // 8


def damaged_tensor(name: str | None) -> Refusal:
    return Refusal("invalid_model", f"Tensor {name!r} does not hold the data that it declares.")


def map_weights(model: onnx.ModelProto, read_sidecar: ReadSidecar, scratch: Path | None) -> Array:
    """Turn `model` into an outline, and return the read-only bytes that its offsets refer to."""
    # The list keeps each message's Python object alive, and with it the identity by which it is known here.
    large = large_weights(model)
    large_ids = {id(tensor) for tensor in large}
    external = external_tensors(model)
    with tempfile.TemporaryFile(dir=scratch) as file:
        for tensor in large:
            if tensor.data_location != onnx.TensorProto.EXTERNAL:
                _move(tensor, [_embedded_data(tensor)], file)
        for location, tensors in external.items():
            with read_sidecar(location) as sidecar:
                for tensor in sorted(tensors, key=offset_of):  # A zip's member seeks quickly only forwards.
                    chunks = _sidecar_chunks(tensor, sidecar, location)
                    if id(tensor) in large_ids:
                        _move(tensor, chunks, file)
                    else:
                        _embed(tensor, b"".join(chunks))
        if not large:
            return np.empty(0, np.uint8)
        file.flush()
        return np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)


def release_pages(model: ir.Model) -> None:
    """Stop holding the model's mapped weights in this process, once they have been copied elsewhere.

    The arrays stay valid: a page that is read again comes back from the file.
    """
    tensors = [tensor_of(value) for value in all_values(model)]
    for mapping in {_mapping_behind(tensor.raw) for tensor in tensors if tensor is not None}:
        if mapping is not None:
            mapping.madvise(mmap.MADV_DONTNEED)


def _mapping_behind(data: object) -> mmap.mmap | None:
    while isinstance(data, np.ndarray):
        data = data.base
    if isinstance(data, memoryview) and isinstance(data.obj, mmap.mmap):
        return data.obj
    return None


def _weights(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    """Yield the tensors of initializers and Constant nodes, which are where exporters put weights."""
    for body in bodies_of(model):
        if isinstance(body, onnx.GraphProto):
            yield from body.initializer
        for node in body.node:
            if node.op_type == "Constant":
                yield from (item.t for item in node.attribute if item.name == "value" and item.HasField("t"))


def _all_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    yield from _graph_tensors(model.graph)
    for function in model.functions:
        for attribute in function.attribute_proto:
            yield from _attribute_tensors(attribute)
        yield from _graph_tensors(function)


def _graph_tensors(body: onnx.GraphProto | onnx.FunctionProto) -> Iterator[onnx.TensorProto]:
    if isinstance(body, onnx.GraphProto):
        yield from body.initializer
    for node in body.node:
        for attribute in node.attribute:
            yield from _attribute_tensors(attribute)


def _attribute_tensors(attribute: onnx.AttributeProto) -> Iterator[onnx.TensorProto]:
    if attribute.HasField("t"):
        yield attribute.t
    if attribute.HasField("g"):
        yield from _graph_tensors(attribute.g)
    yield from attribute.tensors
    for graph in attribute.graphs:
        yield from _graph_tensors(graph)


def _dtype(tensor: onnx.TensorProto) -> ir.DataType:
    if tensor.data_type not in onnx.helper.get_all_tensor_dtypes():
        raise damaged_tensor(tensor.name)
    return ir.DataType(tensor.data_type)


def offset_of(tensor: onnx.TensorProto) -> int:
    text = external_entry(tensor, "offset") or "0"
    if not text.isdecimal() or len(text) > 12:
        raise Refusal("invalid_model", f"Tensor {tensor.name!r} has the impossible offset {text!r}.")
    return int(text)


def _embedded_data(tensor: onnx.TensorProto) -> bytes:
    own_field = onnx.helper.tensor_dtype_to_field(tensor.data_type)
    filled = [field for field in _TYPED_FIELDS if len(getattr(tensor, field))]
    if not tensor.HasField("raw_data") and filled != [own_field]:
        raise damaged_tensor(tensor.name)
    try:
        data = ir.serde.TensorProtoTensor(tensor).tobytes()
    except ValueError as error:
        raise damaged_tensor(tensor.name) from error
    if len(data) != byte_size(tensor):
        raise damaged_tensor(tensor.name)
    return data


def _sidecar_chunks(tensor: onnx.TensorProto, sidecar: IO[bytes], location: str) -> Iterator[bytes]:
    sidecar.seek(offset_of(tensor))
    remaining = byte_size(tensor)
    while remaining:
        chunk = sidecar.read(min(remaining, _CHUNK_BYTES))
        if not chunk:
            detail = f"{location!r} ends before tensor {tensor.name!r}: it is cut short, or another model's."
            raise Refusal("invalid_model_data", detail)
        remaining -= len(chunk)
        yield chunk


def _move(tensor: onnx.TensorProto, chunks: Iterable[bytes], file: IO[bytes]) -> None:
    offset = file.seek(aligned(file.tell()))
    file.writelines(chunks)
    for field in (*_TYPED_FIELDS, "raw_data", "external_data"):
        tensor.ClearField(field)
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value=IN_MEMORY)
    tensor.external_data.add(key="offset", value=str(offset))


def _embed(tensor: onnx.TensorProto, data: bytes) -> None:
    tensor.raw_data = data
    tensor.ClearField("external_data")
    tensor.ClearField("data_location")
