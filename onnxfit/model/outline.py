"""Converts between an onnx_ir model and its outline: the protobuf without its large tensors.

In an outline, each large initializer and Constant is external data at an offset in one file. ONNX's checker and its
shape inference take an outline, so they never copy the weights.

onnx_ir has no map type, which scikit-learn's ZipMap gives. Such a type waits in its value's metadata while the model
is in onnx_ir.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import onnx
import onnx_ir as ir

from onnxfit.core.arrays import Array

ALIGNMENT = 64
"""Of each tensor in the file. It suits every type and every vector instruction."""
IN_MEMORY = "#weights"
"""ONNX looks for no file behind a location that starts with '#'."""
_MOST_SMALL_ELEMENTS = 1024
_MAP_TYPE_KEY = "onnxfit.map_type"


@dataclass(frozen=True)
class Outline:
    proto: onnx.ModelProto
    tensors: dict[int, ir.TensorProtocol]
    """The tensors that were left out, by the offset that `proto` gives them."""


def is_large(dtype: ir.DataType, elements: int) -> bool:
    """Shapes, axes and scales are small, so they stay in the graph, where shape inference reads them."""
    return elements > _MOST_SMALL_ELEMENTS and dtype != ir.DataType.STRING


def aligned(offset: int) -> int:
    return math.ceil(offset / ALIGNMENT) * ALIGNMENT


def external_entry(tensor: onnx.TensorProto, key: str) -> str:
    """Return the `location` or `offset` of an external tensor, or an empty string."""
    return next((str(entry.value) for entry in tensor.external_data if entry.key == key), "")


def to_outline(model: ir.Model) -> Outline:
    tensors: dict[int, ir.TensorProtocol] = {}
    end = 0

    def leave_out(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        nonlocal end
        if not is_large(tensor.dtype, tensor.size):
            return tensor
        offset = aligned(end)
        end = offset + tensor.nbytes
        tensors[offset] = tensor
        return ir.ExternalTensor(
            IN_MEMORY,
            offset,
            tensor.nbytes,
            tensor.dtype,
            shape=ir.Shape(tensor.shape.numpy()),
            name=tensor.name or "",
            doc_string=tensor.doc_string,
            metadata_props=dict(tensor.metadata_props),
        )

    model = model.clone()
    _replace_weights(model, leave_out)
    return Outline(to_proto(model), tensors)


def to_proto(model: ir.Model) -> onnx.ModelProto:
    """Return the model's protobuf with its map types. It holds a copy of every tensor that is not external."""
    proto = ir.to_proto(model)
    _restore_map_types(proto)
    return proto


def from_outline(proto: onnx.ModelProto, weights: Array) -> ir.Model:
    """Return the model, with its external tensors as views of the bytes in `weights`. It takes `proto` over.

    An `ir.ExternalTensor` would map the file once for each tensor, and keep a file descriptor open for each.
    """

    def view(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        if not isinstance(tensor, ir.ExternalTensor):
            return tensor
        start = tensor.offset or 0
        data = weights[start : start + tensor.nbytes]
        result: ir.Tensor[Array] | ir.PackedTensor[Array]
        if tensor.dtype.bitwidth < 8:
            result = ir.PackedTensor(data, tensor.dtype, shape=tensor.shape.numpy())
        else:
            result = ir.Tensor(data.view(tensor.dtype.numpy()).reshape(tensor.shape.numpy()), tensor.dtype)
        result.name = tensor.name
        result.doc_string = tensor.doc_string
        result.metadata_props.update(tensor.metadata_props)
        return result

    _hide_map_types(proto)
    model = ir.from_proto(proto)
    _replace_weights(model, view)
    return model


def set_map_keys(value: ir.Value, dtype: ir.DataType) -> None:
    """Change the type of the keys, if the value is declared as maps."""
    if _MAP_TYPE_KEY not in value.metadata_props:
        return
    kind = inner = onnx.TypeProto.FromString(bytes.fromhex(value.metadata_props[_MAP_TYPE_KEY]))
    while (container := inner.WhichOneof("value")) != "map_type":
        inner = getattr(inner, container).elem_type
    inner.map_type.key_type = int(dtype)
    value.metadata_props[_MAP_TYPE_KEY] = kind.SerializeToString().hex()


def bodies_of(model: onnx.ModelProto) -> Iterator[onnx.GraphProto | onnx.FunctionProto]:
    """Yield the main graph, the local functions, and the subgraphs of both."""
    pending: list[onnx.GraphProto | onnx.FunctionProto] = [*reversed(model.functions), model.graph]
    while pending:
        body = pending.pop()
        yield body
        for node in body.node:
            for attribute in node.attribute:
                if attribute.HasField("g"):
                    pending.append(attribute.g)
                pending.extend(attribute.graphs)


def _replace_weights(model: ir.Model, replacement: Callable[[ir.TensorProtocol], ir.TensorProtocol]) -> None:
    """Replace the tensor of every initializer and Constant node."""
    graphs = list(model.graphs())
    for function in model.functions.values():
        graphs += [function.graph, *function.subgraphs()]
    for graph in graphs:
        for value in graph.initializers.values():
            if value.const_value is not None:
                value.const_value = replacement(value.const_value)
        for node in graph:
            held = node.attributes.get("value") if node.op_type == "Constant" else None
            if held is not None and held.type == ir.AttributeType.TENSOR and not held.is_ref():
                node.attributes["value"] = ir.AttrTensor("value", replacement(held.value), held.doc_string)


def _declarations(model: onnx.ModelProto) -> Iterator[onnx.ValueInfoProto]:
    for body in bodies_of(model):
        yield from body.value_info
        if isinstance(body, onnx.GraphProto):
            yield from body.input
            yield from body.output


def _holds_map(kind: onnx.TypeProto) -> bool:
    if kind.HasField("sequence_type"):
        return _holds_map(kind.sequence_type.elem_type)
    if kind.HasField("optional_type"):
        return _holds_map(kind.optional_type.elem_type)
    return bool(kind.HasField("map_type"))


def _hide_map_types(model: onnx.ModelProto) -> None:
    for value in _declarations(model):
        _pop_map_type(value)  # An upload's own entry under this key would later be read as a type.
        if _holds_map(value.type):
            value.metadata_props.add(key=_MAP_TYPE_KEY, value=value.type.SerializeToString().hex())
            value.ClearField("type")


def _restore_map_types(model: onnx.ModelProto) -> None:
    for value in _declarations(model):
        if hidden := _pop_map_type(value):
            value.type.ParseFromString(bytes.fromhex(hidden))


def _pop_map_type(value: onnx.ValueInfoProto) -> str:
    hidden = ""
    for entry in list(value.metadata_props):
        if entry.key == _MAP_TYPE_KEY:
            hidden = entry.value
            value.metadata_props.remove(entry)
    return hidden
