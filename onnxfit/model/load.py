"""Reads an upload: an .onnx file, with its weights in it or in a sidecar, or a zip of those.

A tensor's external `location` is only ever compared with the uploaded names. It is never opened as a path.
"""

import math
import posixpath
import zipfile
import zlib
from collections.abc import Callable, Iterator
from typing import IO

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from onnxfit.core.errors import Refusal, listing, one_line
from onnxfit.core.uploads import ModelFiles

MAX_MODEL_BYTES = 2**31 - 2**20  # what one protobuf message holds, less room for the repairs
OLDEST_OPSET = 6


def load(files: ModelFiles) -> onnx.ModelProto:
    with files.model.open("rb") as file:
        is_zip = file.read(4) == b"PK\x03\x04"
    if is_zip:
        return _load_zip(files)
    _check_size(files.model.stat().st_size)
    model = _parse(files.model.read_bytes(), files.filename)
    external = _external_tensors(model)
    if external and (files.sidecar is None or len(external) > 1):
        remedy = "Upload a zip of the model and those files." if len(external) > 1 else "Upload it as `model_data`."
        raise Refusal("missing_model_data", f"The model keeps its weights in {listing(external)}. {remedy}")
    if sidecar := files.sidecar:
        _embed(model, external, lambda location: sidecar.open("rb"))
    return model


def _load_zip(files: ModelFiles) -> onnx.ModelProto:
    try:
        with zipfile.ZipFile(files.model) as archive:
            names = [name for name in archive.namelist() if "__MACOSX" not in name]
            models = [name for name in names if name.lower().endswith(".onnx")]
            if len(models) != 1:
                hint = " A PyTorch file must be exported to ONNX first." if any(".pkl" in n for n in names) else ""
                found = f"{files.filename!r} is a zip archive with {len(models)} .onnx files"
                raise Refusal("invalid_model", f"{found}; it must hold exactly one.{hint}")
            _check_size(archive.getinfo(models[0]).file_size)
            model = _parse(archive.read(models[0]), models[0])
            external = _external_tensors(model)
            folder = posixpath.dirname(models[0])
            members = {location: posixpath.normpath(posixpath.join(folder, location)) for location in external}
            if missing := [location for location, member in members.items() if member not in names]:
                raise Refusal("missing_model_data", f"The model's weights are in {listing(missing)}: add to the zip.")
            _embed(model, external, lambda location: archive.open(members[location]))
            return model
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError) as error:
        raise Refusal("invalid_model", f"{files.filename!r} is not a readable zip: {one_line(error)}") from error


def _parse(data: bytes, filename: str) -> onnx.ModelProto:
    if data.startswith(b"version https://git-lfs"):
        raise Refusal("invalid_model", f"{filename!r} is a Git LFS pointer, not an ONNX model. Run `git lfs pull`.")
    try:
        model: onnx.ModelProto = onnx.ModelProto.FromString(data)
    except DecodeError as error:
        detail = f"{filename!r} is not an ONNX model, or it is cut short ({len(data):,} bytes). Upload the whole file."
        raise Refusal("invalid_model", detail) from error
    for entry in model.opset_import:
        entry.domain = "" if entry.domain == "ai.onnx" else entry.domain
    if not (model.graph.node and model.graph.output and model.opset_import):
        detail = (
            f"{filename!r} is not a complete ONNX model: it lacks nodes, outputs or an opset. Upload the whole file."
        )
        raise Refusal("invalid_model", detail)
    opset = next((entry.version for entry in model.opset_import if not entry.domain), None)
    newest = onnx.defs.onnx_opset_version()
    if opset is None:
        raise Refusal("unsupported_opset", "The model uses no standard ONNX operators, so it holds nothing to train.")
    if not OLDEST_OPSET <= opset <= newest:
        raise Refusal("unsupported_opset", f"The model uses opset {opset}; export it at {OLDEST_OPSET} to {newest}.")
    if model.graph.sparse_initializer:
        raise Refusal("invalid_model", "The model has sparse initializers. Export it with dense ones.")
    return model


def _tensors(body: onnx.GraphProto | onnx.FunctionProto) -> Iterator[onnx.TensorProto]:
    yield from getattr(body, "initializer", ())
    for attribute in (attribute for node in body.node for attribute in node.attribute):
        yield from [attribute.t] if attribute.HasField("t") else attribute.tensors
        for graph in [attribute.g] if attribute.HasField("g") else attribute.graphs:
            yield from _tensors(graph)


def _external_tensors(model: onnx.ModelProto) -> dict[str, list[onnx.TensorProto]]:
    by_location: dict[str, list[onnx.TensorProto]] = {}
    for tensor in (tensor for body in (model.graph, *model.functions) for tensor in _tensors(body)):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            by_location.setdefault(_entry(tensor, "location"), []).append(tensor)
    if by_location:
        _check_size(model.ByteSize() + sum(_byte_size(t) for tensors in by_location.values() for t in tensors))
    return by_location


def _embed(
    model: onnx.ModelProto, external: dict[str, list[onnx.TensorProto]], read: Callable[[str], IO[bytes]]
) -> None:
    for location, tensors in external.items():
        with read(location) as file:
            for tensor in sorted(tensors, key=_offset):
                file.seek(_offset(tensor))
                tensor.raw_data = data = file.read(_byte_size(tensor))
                if len(data) != _byte_size(tensor):
                    detail = f"{location!r} ends before tensor {tensor.name!r}: it is cut short, or another model's."
                    raise Refusal("invalid_model_data", detail)
                tensor.ClearField("external_data")
                tensor.ClearField("data_location")


def _entry(tensor: onnx.TensorProto, key: str) -> str:
    return next((str(entry.value) for entry in tensor.external_data if entry.key == key), "")


def _offset(tensor: onnx.TensorProto) -> int:
    text = _entry(tensor, "offset") or "0"
    if not text.isdecimal() or len(text) > 18:
        raise Refusal("invalid_model", f"Tensor {tensor.name!r} has the impossible offset {text!r}.")
    return int(text)


def _byte_size(tensor: onnx.TensorProto) -> int:
    return math.ceil(abs(math.prod(tensor.dims)) * ir.DataType(tensor.data_type).itemsize)


def _check_size(size: int) -> None:
    if size > MAX_MODEL_BYTES:
        detail = f"The model takes {size / 2**30:.1f} GiB with its weights; the trained file must stay under 2 GiB."
        raise Refusal("model_too_large", detail)
