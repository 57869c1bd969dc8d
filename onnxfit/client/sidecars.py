"""Finds the files that hold a model's weights."""

import mmap
import os
import posixpath
from pathlib import Path, PurePosixPath

from onnxfit.client.errors import ClientError

_ZIP_SIGNATURE = b"PK\x03\x04"


def find_sidecars(model: Path) -> dict[str, Path]:
    """Return the model's sidecars, by the name that the model has for each."""
    names = sidecar_names(model)
    # A lone sidecar is often renamed along with its model, which still has the old name inside.
    usual = [f"{model.name}.data", f"{model.name}_data", f"{model.stem}.data"] if len(names) == 1 else []
    found = {}
    for name in names:
        path = next(filter(None, (_beside(model, candidate) for candidate in (name, *usual))), None)
        if path is None:
            remedy = "Put it there, or name it as `model_data`." if usual else "Put it there."
            detail = f"The model keeps weights in {name!r}, which is not a file in the folder of {str(model)!r}."
            raise ClientError("missing_model_data", f"{detail} {remedy}", upload="model")
        found[name] = path
    return found


def is_zip(model: Path) -> bool:
    with model.open("rb") as file:
        return file.read(4) == _ZIP_SIGNATURE


def holds(model: Path, text: bytes) -> bool:
    """Search the file's bytes, because parsing it takes twice its size in memory."""
    if not model.stat().st_size:
        return False
    with model.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(text) >= 0


def sidecar_names(model: Path) -> list[str]:
    # A zip brings its own. A file that holds its own weights lacks this key, which protobuf writes after its length.
    if is_zip(model) or not holds(model, b"\x08location"):
        return []
    from onnxfit.client.external_data import external_locations  # onnx is slow to import

    return sorted({posixpath.normpath(location) for location in external_locations(model)})


def _beside(model: Path, name: str) -> Path | None:
    """Return the file of that name. A model is untrusted, so it may name nothing hidden or outside its folder."""
    relative = PurePosixPath(name)
    if relative.is_absolute() or any(part.startswith(".") for part in relative.parts):
        return None
    path = model.parent / relative
    if not os.path.isfile(path):  # noqa: PTH113 (`Path.is_file` raises on a name that is too long)
        return None
    # In a Hugging Face cache both are links into one folder of blobs.
    inside = path.resolve().is_relative_to(model.parent.resolve()) or path.resolve().parent == model.resolve().parent
    return path if inside else None
