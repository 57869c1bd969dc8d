"""What training changes. Frozen weights are no part of it."""

from dataclasses import dataclass

import numpy as np

from onnxfit.core.arrays import Array, Arrays

_CHUNK_VALUES = 1 << 20


@dataclass
class State:
    """In float32, and the same on every engine."""

    trained: Arrays
    untrained: Arrays
    """What changes without a gradient: running statistics, the noise counters and the optimizer's slots."""
    step: int = 0
    learning_rate: float = 0.0

    @property
    def tensors(self) -> Arrays:
        return self.trained | self.untrained

    def is_finite(self) -> bool:
        return all(map(_is_finite, self.tensors.values()))


def slot_name(slot: str, parameter: str) -> str:
    return f"onnxfit/{slot}/{parameter}"


def _is_finite(array: Array) -> bool:
    values = array.reshape(-1)
    starts = range(0, values.size, _CHUNK_VALUES)
    return all(np.isfinite(values[start : start + _CHUNK_VALUES]).all() for start in starts)
