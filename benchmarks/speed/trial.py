"""What a contender's process is told, and what it answers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import SupportsFloat

from benchmarks.speed.cases import CASES, Batch, Case

TrainStep = Callable[[Batch], SupportsFloat]
"""One optimizer step on a batch in host memory. Converting the loss waits for the device."""


@dataclass(frozen=True)
class Trial:
    contender: str
    model: str
    device: str
    threads: int

    @property
    def case(self) -> Case:
        return CASES[self.model]


@dataclass(frozen=True)
class Burst:
    samples_per_second: float
    last_loss: float
    peak_bytes: int
    """The process's resident memory, since it started."""
    idle_bytes: int
    """The same, when it had only imported its libraries."""
