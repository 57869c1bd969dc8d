"""Holds a state that is too large for ONNX Runtime's checkpoint format, as an .npz file of NumPy's."""

from collections.abc import Container
from pathlib import Path

import numpy as np

from onnxfit.core.arrays import Arrays
from onnxfit.engines.state import State

FORMAT_VERSION = 1
_TRAINED = "trained/"
_UNTRAINED = "untrained/"


def is_archive(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"PK\x03\x04"


def write_archive(state: State, path: Path) -> None:
    arrays: Arrays = {
        "format": np.array(FORMAT_VERSION, np.int64),
        "step": np.array(state.step, np.int64),
        "learning_rate": np.array(state.learning_rate, np.float32),
    }
    arrays |= {_TRAINED + name: array for name, array in state.trained.items()}
    arrays |= {_UNTRAINED + name: array for name, array in state.untrained.items()}
    with path.open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)


def read_archive(path: Path, names: Container[str] | None = None) -> State:
    """Read every tensor, or only those with these names."""
    with np.load(path) as archive:

        def read(prefix: str) -> Arrays:
            stored = [key.removeprefix(prefix) for key in archive.files if key.startswith(prefix)]
            return {name: archive[f"{prefix}{name}.npy"] for name in stored if names is None or name in names}

        return State(read(_TRAINED), read(_UNTRAINED), int(archive["step"]), float(archive["learning_rate"]))
