"""Writes an outline as an .onnx file, and its tensors one by one into a sidecar."""

import hashlib
from pathlib import Path

import onnx

from onnxfit.model.outline import Outline
from onnxfit.model.weights import external_tensors


def sidecar_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.data")


def written_files(path: Path) -> dict[str, Path]:
    """Return a written model, and its sidecar if it has one, by name."""
    return {file.name: file for file in (path, sidecar_of(path)) if file.exists()}


def write_with_sidecar(outline: Outline, path: Path, with_checksum: bool = False) -> None:
    """It takes `outline` over.

    Every result of one upload has the same layout, so only a checksum shows that a sidecar is another result's.
    """
    sidecar = sidecar_of(path)
    with sidecar.open("wb") as file:
        for offset, tensor in outline.tensors.items():
            file.seek(offset)
            tensor.tofile(file)  # type: ignore[attr-defined]
    entries = {"location": sidecar.name}
    if with_checksum:
        with sidecar.open("rb") as written:
            entries["checksum"] = hashlib.file_digest(written, "sha1").hexdigest()
    for tensors in external_tensors(outline.proto).values():
        for proto in tensors:
            _set_entries(proto, entries)
    path.write_bytes(outline.proto.SerializeToString())


def _set_entries(tensor: onnx.TensorProto, changes: dict[str, str]) -> None:
    entries = {entry.key: entry.value for entry in tensor.external_data} | changes
    tensor.ClearField("external_data")
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=value)
