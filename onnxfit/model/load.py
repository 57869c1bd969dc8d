"""Reads an upload: an .onnx file, with its weights in it or in a sidecar, or a zip of its folder.

A tensor's external `location` is only ever compared with the uploaded names. It is never opened as a path.
"""

import errno
import io
import lzma
import posixpath
import shutil
import zipfile
import zlib
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from onnxfit.core.arrays import Array
from onnxfit.core.errors import Notice, Refusal, listing, one_line
from onnxfit.core.model_folder import TOKENIZER, choose_model, find_companions, onnx_files
from onnxfit.core.uploads import ModelFiles
from onnxfit.model.companions import Companion, add_companions
from onnxfit.model.outline import bodies_of, from_outline
from onnxfit.model.sidecar import judge_sidecars
from onnxfit.model.sizes import check_external_sizes, check_file_size
from onnxfit.model.weights import ReadSidecar, external_tensors, map_weights
from onnxfit.runtime.memory import trim_heap

OLDEST_OPSET = 6
_OPSET_IF_UNUSED = 13
_FROM_ORT = (
    "Upload the .onnx file that it was converted from, and convert the result again with "
    "`python -m onnxruntime.tools.convert_onnx_models_to_ort`. Without that file, let ONNX Runtime write one: open "
    "the .ort in an `InferenceSession` whose options have `optimized_model_filepath` set to a name that ends in .onnx."
)
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, UnicodeDecodeError, OSError)


@dataclass(frozen=True)
class LoadedUpload:
    outline: bytes
    """Serialised, because protobuf frees none of a parsed message, cleared weights included, while a part is in use."""
    weights: Array
    notices: tuple[Notice, ...] = ()

    def proto(self) -> onnx.ModelProto:
        proto: onnx.ModelProto = onnx.ModelProto.FromString(self.outline)
        return proto

    def model(self) -> ir.Model:
        return from_outline(self.proto(), self.weights)


def load(files: ModelFiles, is_accepted: bool = False) -> LoadedUpload:
    """A sidecar is judged only until a job has been accepted with it."""
    with files.model.open("rb") as file:
        is_zip = file.read(4) == b"PK\x03\x04"
    loaded = _load_zip(files, is_accepted) if is_zip else _load_file(files, is_accepted)
    trim_heap()  # The parsed weights were there.
    return loaded


def _load_zip(files: ModelFiles, is_accepted: bool) -> LoadedUpload:
    try:
        with zipfile.ZipFile(files.model) as archive:
            return _load_members(archive, files, is_accepted)
    except _ZIP_ERRORS as error:
        # A damaged bzip2 stream has no errno, and a damaged offset gives EINVAL. The rest is our disk's fault.
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise
        raise Refusal("invalid_model", f"{files.filename!r} is not a readable zip: {one_line(error)}") from error


def _load_file(files: ModelFiles, is_accepted: bool) -> LoadedUpload:
    check_file_size(files.model.stat().st_size)
    model = _parse(files.model.read_bytes(), files.filename)
    locations = list(external_tensors(model))
    missing = f"The model keeps its weights in {listing(locations)}."
    if len(locations) > 1:
        raise Refusal("missing_model_data", f"{missing} Upload a zip of the model and those files.")

    def read_sidecar(location: str) -> io.BufferedReader:
        if files.sidecar is None:
            raise Refusal("missing_model_data", f"{missing} Upload that file with it.")
        return files.sidecar.open("rb")

    if files.sidecar:
        check_external_sizes(model, files)
    add_companions(model, _loose_companions(files), is_accepted)
    return _with_weights(model, files.filename, read_sidecar, files.scratch, is_accepted)


def _load_members(archive: zipfile.ZipFile, files: ModelFiles, is_accepted: bool) -> LoadedUpload:
    names = [name for name in archive.namelist() if "__MACOSX" not in name]
    name, notices = _chosen_model(names, files.filename)
    size = archive.getinfo(name).file_size
    check_file_size(size)
    model = _parse(_unpack(archive, name), name)
    folder = posixpath.dirname(name)
    members = {location: posixpath.normpath(posixpath.join(folder, location)) for location in external_tensors(model)}
    if missing := [location for location, member in members.items() if member not in names]:
        raise Refusal("missing_model_data", f"The model's weights are in {listing(missing)}: add to the zip.")
    check_external_sizes(model, files)
    found = find_companions(name, names)
    companions = {key: Companion(member, partial(archive.open, member)) for key, member in found.items()}
    add_companions(model, companions | _loose_companions(files), is_accepted)
    loaded = _with_weights(model, name, lambda location: archive.open(members[location]), files.scratch, is_accepted)
    return replace(loaded, notices=(*notices, *loaded.notices))


def _loose_companions(files: ModelFiles) -> dict[str, Companion]:
    tokenizer = files.tokenizer
    return {TOKENIZER: Companion(TOKENIZER, lambda: tokenizer.open("rb"))} if tokenizer else {}


def _with_weights(
    model: onnx.ModelProto, filename: str, read_sidecar: ReadSidecar, scratch: Path | None, is_accepted: bool
) -> LoadedUpload:
    notices = [] if is_accepted else judge_sidecars(model, filename, read_sidecar)
    weights = map_weights(model, read_sidecar, scratch)
    return LoadedUpload(model.SerializeToString(), weights, tuple(notices))


def _chosen_model(names: list[str], filename: str) -> tuple[str, list[Notice]]:
    models = onnx_files(names)
    if not models:
        raise _no_model(names, filename)
    name = choose_model(models, filename)
    if len(models) == 1:
        return name, []
    others = listing(other for other in models if other != name)
    detail = f"{name!r} was taken from the zip, and not {others}. To use another, zip the folder with only that one."
    return name, [Notice("model_chosen", detail)]


def _no_model(names: list[str], filename: str) -> Refusal:
    detail = f"{filename!r} is a zip archive without an .onnx file."
    if any(".pkl" in name or name.endswith((".safetensors", "pytorch_model.bin")) for name in names):
        detail += " A PyTorch file must be exported to ONNX first."
    if any(name.lower().endswith(".ort") for name in names):
        detail += f" Its model is in ONNX Runtime's .ort format. {_FROM_ORT}"
    return Refusal("invalid_model", detail)


def _unpack(archive: zipfile.ZipFile, name: str) -> bytes:
    """Read a member in pieces. `archive.read` holds it three times over."""
    with archive.open(name) as member, io.BytesIO() as buffer:
        shutil.copyfileobj(member, buffer)
        return buffer.getvalue()


def _parse(data: bytes, filename: str) -> onnx.ModelProto:
    if data.startswith(b"version https://git-lfs"):
        raise Refusal("invalid_model", f"{filename!r} is a Git LFS pointer, not an ONNX model. Run `git lfs pull`.")
    if data.startswith(b"ORTM", 4):
        raise Refusal("invalid_model", f"{filename!r} is in ONNX Runtime's .ort format. {_FROM_ORT}")
    try:
        model: onnx.ModelProto = onnx.ModelProto.FromString(data)
    except DecodeError as error:
        detail = f"{filename!r} is not an ONNX model, or it is cut short ({len(data):,} bytes). Upload the whole file."
        raise Refusal("invalid_model", detail) from error
    if not (model.graph.node and model.graph.output and model.opset_import):
        detail = (
            f"{filename!r} is not a complete ONNX model: it lacks nodes, outputs or an opset. Upload the whole file."
        )
        raise Refusal("invalid_model", detail)
    _settle_opset(model)
    if model.graph.sparse_initializer:
        raise Refusal("invalid_model", "The model has sparse initializers. Export it with dense ones.")
    return model


def _settle_opset(model: onnx.ModelProto) -> None:
    """Leave the model with a supported standard opset under the domain "", or refuse it."""
    standard = [entry for entry in model.opset_import if entry.domain in ("", "ai.onnx")]
    for entry in standard:
        entry.domain = ""
    newest = onnx.defs.onnx_opset_version()
    unsupported = [entry.version for entry in standard if not OLDEST_OPSET <= entry.version <= newest]
    if standard and not unsupported:
        return
    if any(node.domain in ("", "ai.onnx") for body in bodies_of(model) for node in body.node):
        found = f"uses opset {unsupported[0]}" if unsupported else "names no opset for its standard operators"
        raise Refusal("unsupported_opset", f"The model {found}; export it at {OLDEST_OPSET} to {newest}.")
    # A model of ai.onnx.ml operators alone means the same under any standard opset.
    for entry in standard or [model.opset_import.add(domain="")]:
        entry.version = _OPSET_IF_UNUSED
