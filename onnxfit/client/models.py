"""Finds the files of a model that is given as a file, as a folder or by its name on the Hugging Face Hub."""

import os
from dataclasses import dataclass
from pathlib import Path

from onnxfit.client import hub
from onnxfit.client.errors import ClientError, as_client_error
from onnxfit.client.form import Part, file_part, readable_size, zip_part
from onnxfit.client.ids import id_in
from onnxfit.client.results import Job, ModelReport
from onnxfit.client.sidecars import find_sidecars, holds, is_zip, sidecar_names
from onnxfit.core.model_folder import COMPANIONS, ONNX_FOLDER, TOKENIZER, choose_model, companion_places, onnx_files

FilePath = str | os.PathLike[str]


@dataclass(frozen=True)
class FoundModel:
    name: str
    """That of its file without the suffix, or of its folder."""
    path: Path
    """The .onnx file, or a zip."""
    sidecars: dict[str, Path]
    """By the name that the model has for each."""
    companions: dict[str, Path]
    """By their names in a Hub folder."""

    @property
    def files(self) -> list[Path]:
        return [self.path, *self.sidecars.values(), *self.companions.values()]

    def parts(self, field: str) -> dict[str, Part]:
        """Return the form's files. Where its fields cannot hold them all, they go in one zip."""
        if len(self.sidecars) > 1 or set(self.companions) - {TOKENIZER}:
            members = {f"{self.path.stem}.onnx": self.path, **self.sidecars, **self.companions}
            return {field: zip_part(f"{self.name}.zip", members)}
        paths = {
            field: self.path,
            "model_data": next(iter(self.sidecars.values()), None),
            "tokenizer": self.companions.get(TOKENIZER),
        }
        return {key: file_part(path) for key, path in paths.items() if path}


Model = FilePath | FoundModel | ModelReport | Job
"""An .onnx file, a zip, a folder or `hf://OWNER/NAME`; or a model or a job on the service, or its id."""


def files_or_id(model: Model, model_data: FilePath | None, tokenizer: FilePath | None) -> FoundModel | str:
    """Return the files of a model on this machine or on the Hub, or else its id on the service."""
    if isinstance(model, ModelReport | Job):
        model_id = model.id
    elif given_id := id_in(model):
        model_id = given_id
    else:
        return find_model(model, model_data, tokenizer)
    if model_data or tokenizer:
        detail = f"{model_id} is on the service with its own weights and tokenizer, and takes no others."
        raise ClientError("invalid_usage", detail, upload="model")
    return model_id


def find_model(
    model: FilePath | FoundModel, model_data: FilePath | None = None, tokenizer: FilePath | None = None
) -> FoundModel:
    """Return all that is to be sent, or raise what the upload would."""
    if isinstance(model, FoundModel):
        return model
    name, path, is_from_folder = _locate(os.fspath(model))
    file_part(path)
    sidecars = _given_sidecar(path, Path(model_data)) if model_data else find_sidecars(path)
    companions = {} if is_zip(path) else _companions_beside(path)
    if tokenizer:
        file_part(Path(tokenizer))
        companions[TOKENIZER] = Path(tokenizer)
    elif not (is_from_folder or _is_text_model(path, companions)):
        companions = {}
    found = FoundModel(name, path, sidecars, companions)
    for file in found.files:
        readable_size(file)
    return found


def _locate(model: str) -> tuple[str, Path, bool]:
    """Return the model's name, its file, and whether a whole folder was given."""
    if model.startswith(hub.SCHEME):
        address = hub.Address.parse(model)
        return address.name, hub.download_model(address), True
    path = Path(model)
    if path.is_dir():
        return path.resolve().name, _model_in(path), True
    return path.stem, path, False


def _model_in(folder: Path) -> Path:
    files = [path for pattern in ("*", f"{ONNX_FOLDER}/*") for path in folder.glob(pattern) if path.is_file()]
    models = onnx_files([path.relative_to(folder).as_posix() for path in files])
    with as_client_error("invalid_file"):
        return folder / choose_model(models, str(folder))


def _given_sidecar(model: Path, model_data: Path) -> dict[str, Path]:
    names = sidecar_names(model)
    return {names[0] if len(names) == 1 else model_data.name: model_data}


def _companions_beside(model: Path) -> dict[str, Path]:
    whole = Path(os.path.abspath(model)).as_posix()  # noqa: PTH100 (`resolve` would follow a link out of the folder)
    found = {}
    for companion in COMPANIONS:
        if paths := [Path(place) for place in companion_places(whole, companion) if os.path.isfile(place)]:  # noqa: PTH113
            found[companion] = paths[0]
    return found


def _is_text_model(model: Path, companions: dict[str, Path]) -> bool:
    """Files that only happen to lie beside a model, as in a folder of downloads, must not change it."""
    return TOKENIZER in companions and holds(model, b"input_ids")
