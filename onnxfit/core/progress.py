"""How a running job talks to whoever started it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from onnxfit.core.errors import Notice

RESUME_PREFIX = "resume/"
"""Of the files that a job saves for itself. They are not among its artifacts."""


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

    def judged(self, notices: Sequence[Notice]) -> None:
        """Take these in place of all earlier notices about the result."""

    def stepped(self, point: dict[str, float], progress: Progress, metrics: dict[str, float]) -> None:
        """`point` is this step's entry of the curve, and `metrics` the job's current figures."""

    def advanced(self, progress: Progress) -> None:
        """Tell how far a job without a curve is."""

    def measured(self, baseline: dict[str, float], metrics: dict[str, float] | None) -> None: ...

    def save(self, files: Mapping[str, Path], step: int) -> None:
        """Take these files together, in place of earlier ones with their names. The job can go on from `step`."""

    def check_cancelled(self) -> None:
        """Raise `Cancelled` if the job should stop. Called at every batch."""


class Silent:
    """A listener for work that nobody follows."""

    def log(self, message: str) -> None: ...

    def warn(self, code: str, detail: str) -> None: ...

    def stepped(self, point: dict[str, float], progress: Progress, metrics: dict[str, float]) -> None: ...

    def advanced(self, progress: Progress) -> None: ...

    def measured(self, baseline: dict[str, float], metrics: dict[str, float] | None) -> None: ...

    def judged(self, notices: Sequence[Notice]) -> None: ...

    def save(self, files: Mapping[str, Path], step: int) -> None: ...

    def check_cancelled(self) -> None: ...
