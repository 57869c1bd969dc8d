"""How a running job talks to whoever started it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol


class Cancelled(Exception):
    pass


@dataclass(frozen=True)
class Progress:
    epoch: int
    epochs: int
    step: int
    steps: int
    samples_per_second: float | None = None
    eta_seconds: float | None = None


class Listener(Protocol):
    def log(self, message: str) -> None: ...

    def warn(self, code: str, detail: str) -> None: ...

    def stepped(self, point: dict[str, float], progress: Progress, metrics: dict[str, float]) -> None:
        """`point` is this step's entry of the curve, and `metrics` the job's current figures."""

    def measured(self, baseline: dict[str, float], metrics: dict[str, float]) -> None: ...

    def save(self, name: str, path: Path) -> None:
        """Take a finished artifact, in place of any earlier one with its name."""

    def check_cancelled(self) -> None:
        """Raise `Cancelled` if the job should stop. Called at every batch."""
