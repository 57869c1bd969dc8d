"""Saves a repaired model under the user's name for it. Past 2 GiB it comes as a zip, with its sidecar."""

import shutil
import tempfile
import zipfile
from pathlib import Path

from onnxfit.client.connection import Connection
from onnxfit.client.downloads import download_file, give_name, refuse_to_replace

_MODEL = "repaired.onnx"
_SIDECAR = "repaired.onnx.data"


def sidecar_for(destination: Path) -> Path:
    return destination.with_name(f"{destination.name}.data")


def download_repaired(connection: Connection, route: str, destination: Path, overwrite: bool) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".onnxfit-", suffix=".part", dir=destination.parent) as folder:
        received = Path(folder) / "received"
        download_file(connection, route, received, sha256=None, overwrite=False)
        with received.open("rb") as file:
            is_zip = file.read(4) == b"PK\x03\x04"
        if is_zip:
            _unpack(received, destination, overwrite)
        else:
            give_name(received, destination, overwrite)


def _unpack(received: Path, destination: Path, overwrite: bool) -> None:
    from onnxfit.client.external_data import with_location  # onnx is slow to import

    sidecar = sidecar_for(destination)
    if not overwrite:
        refuse_to_replace(destination)
        refuse_to_replace(sidecar)
    new_model, new_sidecar = received.with_name(_MODEL), received.with_name(_SIDECAR)
    with zipfile.ZipFile(received) as archive:
        new_model.write_bytes(with_location(archive.read(_MODEL), sidecar.name))
        with archive.open(_SIDECAR) as member, new_sidecar.open("wb") as file:
            shutil.copyfileobj(member, file)
    give_name(new_sidecar, sidecar, overwrite)
    give_name(new_model, destination, overwrite)
