"""The training loop. It can stop between any two steps, and go on from a snapshot."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, SupportsFloat

from onnxfit.core.arrays import Arrays
from onnxfit.core.errors import Problem
from onnxfit.core.progress import Cancelled, Listener, Progress
from onnxfit.engines.optimizers import learning_rate
from onnxfit.engines.protocol import Engine
from onnxfit.training.metrics import Evaluation
from onnxfit.training.plan import Plan
from onnxfit.training.resume import Snapshot


class _Started(NamedTuple):
    rate: float
    loss: SupportsFloat


@dataclass
class Loop:
    plan: Plan
    engine: Engine
    batches: Iterator[Arrays]
    listener: Listener
    validate: Callable[[], Evaluation] | None
    save: Callable[[Snapshot], None]
    current: Snapshot
    """Its history is kept up to date. Its state is the one that the engine was loaded with."""

    def __post_init__(self) -> None:
        self._history, self._last_good = self.current.history, self.current.at(self.current.state)
        self._step = self._first_step = self.current.state.step
        self._unrecorded: _Started | None = None

    def run(self) -> None:
        plan, history = self.plan, self._history
        self._started = self._saved_at = time.monotonic()
        while True:
            if self._step == (len(history.epochs) + 1) * plan.steps_per_epoch:
                self._finish_epoch()
            if self._step >= plan.steps or self._has_stalled():
                self._record_last_step()
                return
            if self._step > self._first_step and time.monotonic() - self._saved_at >= plan.config.checkpoint_seconds:
                self.save(self.snapshot())
                self._saved_at = time.monotonic()
            self.listener.check_cancelled()
            self._take_step()

    def _take_step(self) -> None:
        """A step is recorded once the next has started, so that a GPU does not stand idle over the bookkeeping."""
        rate = learning_rate(self.plan.config, self._step, self.plan.steps)
        loss = self.engine.train_step(next(self.batches), rate)
        self._record_last_step()
        self._step += 1
        self._unrecorded = _Started(rate, loss)
        if isinstance(loss, float):  # this engine has waited already
            self._record_last_step()

    def _record_last_step(self) -> None:
        last, self._unrecorded, history = self._unrecorded, None, self._history
        if last is None:
            return
        if not math.isfinite(loss := float(last.loss)):
            raise self._diverged(f"The loss became {loss}")
        history.loss_sum += loss
        history.last_point = {"step": self._step, "epoch": len(history.epochs) + 1, "loss": loss, "lr": last.rate}
        if count := self._step % self.plan.steps_per_epoch:  # an epoch's last step is reported with its validation
            self._report({}, history.loss_sum / count)

    def _finish_epoch(self) -> None:
        self._record_last_step()
        history = self._history
        loss = history.loss_sum / self.plan.steps_per_epoch
        try:
            validation = self._validate()
        except Cancelled:
            self._report({}, loss)  # the checkpoint will hold this step
            raise
        self._report(validation, loss)
        epoch, figures = len(history.epochs) + 1, {"loss": loss} | validation
        history.epochs.append({"epoch": epoch} | figures)
        history.loss_sum = 0
        self.listener.log(f"Epoch {epoch}: " + ", ".join(f"{key} {value:.4g}" for key, value in figures.items()))
        if self.plan.config.early_stopping:
            if history.best_epoch is None or figures["val_loss"] < history.epochs[history.best_epoch - 1]["val_loss"]:
                history.best_epoch = history.patient_since = epoch
                self.current.best = self._last_good.best = self.snapshot().state

    def _report(self, validation: dict[str, float], loss: float) -> None:
        plan, history = self.plan, self._history
        earlier = {key: value for figures in history.epochs[-1:] for key, value in figures.items() if key != "epoch"}
        speed = eta = None
        if rate := (self._step - self._first_step) / max(time.monotonic() - self._started, 1e-9):
            speed, eta = round(rate * plan.config.batch_size, 1), round((plan.steps - self._step) / rate, 1)
        progress = Progress(len(history.epochs) + 1, plan.config.epochs, self._step, plan.steps, speed, eta)
        self.listener.stepped(history.last_point | validation, progress, earlier | {"loss": loss} | validation)

    def _validate(self) -> dict[str, float]:
        if self.validate is None:
            return {}
        evaluation = self.validate()
        if not math.isfinite(evaluation.loss):
            raise self._diverged(f"The validation loss became {evaluation.loss}")
        return evaluation.headline("val_")

    def _has_stalled(self) -> bool:
        stopping, history = self.plan.config.early_stopping, self._history
        if stalled := stopping is not None and len(history.epochs) - history.patient_since >= stopping.patience:
            self.listener.log(f"Stopped early: the validation loss has not fallen since epoch {history.best_epoch}.")
        return stalled

    def snapshot(self) -> Snapshot:
        self._record_last_step()
        state = self.engine.read_state()
        if not state.is_finite():
            raise self._diverged("The weights stopped being finite")
        self._last_good = self.current.at(state)
        return self._last_good

    def _diverged(self, cause: str) -> Problem:
        self.save(self._last_good)
        detail = (
            f"{cause} at step {self._step}. The checkpoint holds step {self._last_good.state.step}. "
            "Lower `optimizer.lr`, set `clip_grad_norm`, or check the scale of the inputs."
        )
        return Problem("diverged", detail)
