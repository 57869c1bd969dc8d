"""What a job is made from. Light to import, so that the API can name files without loading a runtime."""

from dataclasses import dataclass
from pathlib import Path

from onnxfit.training.config import Config


@dataclass(frozen=True)
class ModelFiles:
    model: Path
    sidecar: Path | None = None
    filename: str = "model.onnx"


@dataclass(frozen=True)
class DatasetFile:
    path: Path
    filename: str = "dataset.npz"
    scratch: Path | None = None
    """Where compressed arrays are unpacked; the system's temporary folder by default."""


@dataclass(frozen=True)
class JobSpec:
    model: ModelFiles
    dataset: DatasetFile
    validation: DatasetFile | None
    config: Config
