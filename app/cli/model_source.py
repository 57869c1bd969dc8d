"""Finds a command's model before any service is started or asked."""

from pathlib import Path

from app.cli.terminal import note, plain
from onnxfit.client.models import FoundModel, find_model


def found_model(model: str, model_data: Path | None, tokenizer: Path | None) -> FoundModel:
    """Say which files are taken, unless they are only the one that was named and its weights."""
    found = find_model(model, model_data, tokenizer)
    if found.companions or found.path != Path(model):
        beside = f", with {', '.join(found.companions)}" if found.companions else ""
        note(plain(f"Taking {found.path.name}{beside}.", "dim"))
    return found
