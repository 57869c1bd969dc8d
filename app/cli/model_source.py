"""Finds a command's model before any service is started or asked."""

from pathlib import Path

from app.cli.terminal import note, plain
from onnxfit.client.client import DEFAULT_URL
from onnxfit.client.ids import id_in
from onnxfit.client.models import FoundModel, files_or_id


def found_model(model: str, model_data: Path | None, tokenizer: Path | None) -> FoundModel | str:
    """Return its files or its id. Say which files are taken, unless they are only the named one and its weights."""
    found = files_or_id(model, model_data, tokenizer)
    if isinstance(found, FoundModel) and (found.companions or found.path != Path(model)):
        beside = f", with {', '.join(found.companions)}" if found.companions else ""
        note(plain(f"Taking {found.path.name}{beside}.", "dim"))
    return found


def name_of(model: FoundModel | str) -> str:
    return model if isinstance(model, str) else model.name


def local_files(model: FoundModel | str) -> list[Path]:
    return [] if isinstance(model, str) else model.files


def service_for(url: str | None, *sources: str | None) -> str | None:
    """A temporary service knows no id, so one means the usual address, as it does for `jobs`."""
    if not url and any(map(id_in, sources)):
        return DEFAULT_URL
    return url
