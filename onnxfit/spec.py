"""What a job is made from. Light to import, so that the API can name files without loading a runtime."""

import sys
from dataclasses import dataclass
from pathlib import Path

from onnxfit.training.config import Config


@dataclass(frozen=True)
class ModelFiles:
    model: Path
    sidecar: Path | None = None
    filename: str = "model.onnx"


@dataclass(frozen=True)
class Limits:
    """On one dataset. By default there are none, as for a job that has been accepted."""

    unpacked_bytes: int = sys.maxsize
    members: int = sys.maxsize
    pixels: int = sys.maxsize
    """Of one image."""


@dataclass(frozen=True)
class DatasetFile:
    path: Path
    filename: str
    cache: Path
    """This file's own folder for what is converted from it."""
    scratch: Path
    """A folder on the cache's disk."""
    limits: Limits = Limits()


@dataclass(frozen=True)
class JobSpec:
    model: ModelFiles
    dataset: DatasetFile
    validation: DatasetFile | None
    config: Config
