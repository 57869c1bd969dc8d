"""Finds the files that hold a model's weights."""

import mmap
import os
import posixpath
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from onnxfit.client.errors import ClientError
from onnxfit.client.form import CHUNK_BYTES, Part, file_part

_ZIP_SIGNATURE = b"PK\x03\x04"


@contextmanager
def model_parts(field: str, model: Path, model_data: Path | None) -> Iterator[dict[str, Part]]:
    parts = {field: file_part(model)}
    sidecars = {model_data.name: model_data} if model_data else find_sidecars(model)
    if len(sidecars) == 1:
        parts["model_data"] = file_part(*sidecars.values())
    if len(sidecars) <= 1:
        yield parts
        return
    with tempfile.TemporaryFile() as packed:
        with zipfile.ZipFile(packed, "w") as archive:
            for name, path in {f"{model.stem}.onnx": model, **sidecars}.items():
                with path.open("rb") as file, archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as member:
                    shutil.copyfileobj(file, member)

        def chunks() -> Iterator[bytes]:
            packed.seek(0)
            return iter(lambda: packed.read(CHUNK_BYTES), b"")

        yield {field: Part(f"{model.stem}.zip", packed.tell(), chunks)}


def find_sidecars(model: Path) -> dict[str, Path]:
    """Return the model's sidecars, by the name that the model has for each."""
    names = _locations(model)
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


def _locations(model: Path) -> list[str]:
    with model.open("rb") as file:
        if file.read(4) in (b"", _ZIP_SIGNATURE):  # a zip brings its own
            return []
        # Parsing takes twice the file's size in memory. A large file nearly always holds its own weights, and then it
        # lacks this key, which protobuf writes after its length.
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            if content.find(b"\x08location") < 0:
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
