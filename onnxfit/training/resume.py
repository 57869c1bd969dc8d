"""All that a job needs to go on as if it had never stopped: its state, its best state, and its history."""

import copy
import json
import shutil
from collections.abc import Callable, Container, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from onnxfit.core.arrays import Arrays
from onnxfit.core.errors import Refusal
from onnxfit.core.progress import RESUME_PREFIX, Listener
from onnxfit.engines.checkpoint import read_checkpoint, write_checkpoint
from onnxfit.engines.program import Program
from onnxfit.engines.state import State
from onnxfit.engines.state_archive import is_archive, read_archive, write_archive

FORMAT_VERSION = 3
"""Since format 3 the two states may be archives. In format 1 they also held the frozen weights, which are skipped."""

LAST = RESUME_PREFIX + "last"
BEST = RESUME_PREFIX + "best"
HISTORY = RESUME_PREFIX + "history"
CHECKPOINT = "checkpoint"
ARCHIVE = "checkpoint.npz"

CheckpointKind = Literal["whole", "state", "archive"]
"""The user's artifact: a `checkpoint` with the frozen weights or without them, or else a state too large for one."""


@dataclass
class History:
    planned_epochs: int
    caches_front: bool = False
    """Whether the job trains on cached features. Later attempts do the same, since the two ways round differently."""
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
    without_gradient: list[str] | None = None
    """The trained tensors whose gradient has been zero whenever it was looked at."""

    @property
    def returned_epoch(self) -> int | None:
        """Early stopping's choice, where 0 is the starting model.

        That is no rival for the patience: a model that first gets worse may train on for as long as it recovers.
        """
        if self.best_epoch and self.baseline and self.baseline["loss"] <= self.epochs[self.best_epoch - 1]["val_loss"]:
            return 0
        return self.best_epoch

    @property
    def figures_of_last_step(self) -> dict[str, float]:
        """Only the weights at an epoch's end have been measured."""
        if not self.epochs or self.last_point.get("epoch") != len(self.epochs):
            return {}
        return {name: value for name, value in self.epochs[-1].items() if name != "epoch"}

    @classmethod
    def read(cls, path: Path) -> "History":
        return cls(**json.loads(path.read_text())["history"])


def trained_in(saved: Mapping[str, Path]) -> list[str] | None:
    """Return the names of the tensors that an earlier attempt trained, if it left a state."""
    return list(read_checkpoint(saved[LAST]).trained) if LAST in saved else None


def saved_step(saved: Mapping[str, Path]) -> int:
    return _read(saved[LAST], names=()).step if saved else 0


def _read(path: Path, names: Container[str]) -> State:
    return read_archive(path, names) if is_archive(path) else read_checkpoint(path, names)


def read_state(path: Path, program: Program) -> State:
    state = _read(path, program.state_shapes)
    if {name: array.shape for name, array in state.tensors.items()} != program.state_shapes:
        detail = "The checkpoint trains other tensors than this release would. Start a new job from its model."
        raise Refusal("checkpoint_mismatch", detail)
    return state


class Checkpoints:
    """Writes a job's states straight to disk, so that none is ever held in memory beside the engine's."""

    def __init__(
        self,
        program: Program,
        tensors: Arrays,
        kind: CheckpointKind,
        listener: Listener,
        folder: Path,
        saved: Mapping[str, Path],
    ) -> None:
        """`saved` holds the files that an earlier attempt left."""
        self.last_good_step = saved_step(saved)
        frozen = {name: array for name, array in tensors.items() if name not in program.state_shapes}
        self._frozen = frozen if kind == "whole" else {}
        self._artifact = ARCHIVE if kind == "archive" else CHECKPOINT
        self._write = write_archive if kind == "archive" else write_checkpoint
        self._program = program
        self._listener = listener
        self._folder = folder
        self._best = saved.get(BEST)
        self._unsaved_best: History | None = None
        """The history at the best state, while that is newer than the last save."""
        self._has_saved = LAST in saved

    def save(self, state: State, history: History) -> None:
        files = {LAST: self._folder / "last", HISTORY: self._folder / "history"}
        self._write(state, files[LAST])
        files[HISTORY].write_text(json.dumps({"format": FORMAT_VERSION, "history": asdict(history)}))
        files |= self.write_artifact(state) if self._frozen else {self._artifact: files[LAST]}
        if self._best and self._unsaved_best:
            files[BEST] = shutil.copyfile(self._best, self._folder / "best")  # the listener takes its files away
        self._listener.save(files, state.step)
        self._unsaved_best = None
        self._has_saved = True
        self.last_good_step = state.step

    def write_artifact(self, state: State) -> dict[str, Path]:
        path = self._folder / self._artifact
        self._write(replace(state, untrained=self._frozen | state.untrained), path)
        return {self._artifact: path}

    def keep_best(self, state: State, history: History) -> None:
        self._best = self._folder / "best.kept"
        self._write(state, self._best)
        self._unsaved_best = copy.deepcopy(history)
        self.last_good_step = state.step

    def read_best(self) -> State:
        assert self._best is not None
        return read_state(self._best, self._program)

    def save_last_good(self, start: Callable[[], tuple[State, History]]) -> None:
        """After a divergence, make sure that the newest state that is known to be finite has been saved."""
        if self._unsaved_best:
            self.save(self.read_best(), self._unsaved_best)
        elif not self._has_saved:
            self.save(*start())
