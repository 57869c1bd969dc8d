"""All that a job needs to go on as if it had never stopped: its state, its best state, and its history."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from onnxfit.core.progress import RESUME_PREFIX
from onnxfit.engines.checkpoint import read_checkpoint, write_checkpoint
from onnxfit.engines.state import State

FORMAT_VERSION = 1
LAST, BEST, HISTORY = (RESUME_PREFIX + name for name in ("last", "best", "history"))


@dataclass
class History:
    planned_epochs: int
    caches_front: bool = False
    """Later attempts do the same, since the two ways round differently."""
    baseline: dict[str, Any] | None = None
    """The evaluation before the first step."""
    epochs: list[dict[str, float]] = field(default_factory=list)
    """The figures of each finished epoch."""
    loss_sum: float = 0
    """Over the steps of the epoch that is under way."""
    last_point: dict[str, float] = field(default_factory=dict)
    best_epoch: int | None = None
    patient_since: int = 0
    """The epoch from which early stopping counts."""


@dataclass
class Snapshot:
    state: State
    history: History
    best: State | None = None
    """Kept only for early stopping."""

    def at(self, state: State) -> "Snapshot":
        """With a history that no longer follows this one."""
        return Snapshot(state, replace(self.history, epochs=list(self.history.epochs)), self.best)

    def write(self, folder: Path) -> dict[str, Path]:
        files = {name: folder / name.replace("/", "-") for name in (LAST, HISTORY, *[BEST] * bool(self.best))}
        write_checkpoint(self.state, files[LAST])
        if self.best:
            write_checkpoint(self.best, files[BEST])
        files[HISTORY].write_text(json.dumps({"format": FORMAT_VERSION, "history": asdict(self.history)}))
        return files

    @classmethod
    def read(cls, files: Mapping[str, Path]) -> "Snapshot":
        history = History(**json.loads(files[HISTORY].read_text())["history"])
        return cls(read_checkpoint(files[LAST]), history, read_checkpoint(files[BEST]) if BEST in files else None)
