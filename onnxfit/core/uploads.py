"""The files that a user uploaded, as they lie on this machine."""

import sys
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class ModelFiles:
    model: Path
    """An .onnx file, or a zip of one with its weights and the other files of its folder."""
    sidecar: Path | None = None
    """The file with the weights, if the model keeps them outside."""
    filename: str = "model.onnx"
    scratch: Path | None = None
    """A folder for the mapped weights. The default is the system's temporary folder."""
    tokenizer: Path | None = None
    """A tokenizer.json, which replaces one in the zip or in the model's metadata."""


@dataclass(frozen=True)
class Limits:
    """The limits on one dataset. By default there are none, as for a job that has been accepted."""

    unpacked_bytes: int = sys.maxsize
    members: int = sys.maxsize
    pixels: int = sys.maxsize
    """The most pixels in one image."""


@dataclass(frozen=True)
class DatasetFile:
    path: Path
    filename: str
    cache: Path
    """This file's own folder for what is converted from it."""
    scratch: Path
    """A folder on the cache's disk."""
    limits: Limits = Limits()
