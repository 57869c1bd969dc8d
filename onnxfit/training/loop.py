"""The training loop."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from onnxfit.arrays import Arrays
from onnxfit.engines.protocol import Engine
from onnxfit.errors import Problem
from onnxfit.training.metrics import Evaluation
from onnxfit.training.optimizers import learning_rate
from onnxfit.training.plan import Plan
from onnxfit.training.progress import Listener, Progress
from onnxfit.training.state import State


@dataclass(frozen=True)
class Best:
    epoch: int
    loss: float
    state: State


@dataclass
class Loop:
    plan: Plan
    engine: Engine
    batches: Iterator[Arrays]
    listener: Listener
    validate: Callable[[], Evaluation] | None
    save_checkpoint: Callable[[State], None]
    epochs: list[dict[str, float]] = field(default_factory=list)
    """The figures of each finished epoch."""
    best: Best | None = None
    """Kept only for early stopping."""

    def run(self, start: State) -> State:
        """Returns the last state, or with early stopping the best."""
        self._last_good, self._step = start, 0
        self._started = self._saved_at = time.monotonic()
        for epoch in range(1, self.plan.config.epochs + 1):
            self._run_epoch(epoch)
            if self._has_stalled(epoch):
                break
        return self.best.state if self.best else self._snapshot()

    def _run_epoch(self, epoch: int) -> None:
        plan, config = self.plan, self.plan.config
        latest = {key: value for figures in self.epochs[-1:] for key, value in figures.items() if key != "epoch"}
        total = 0.0
        for count in range(1, plan.steps_per_epoch + 1):
            self.listener.check_cancelled()
            rate = learning_rate(config, self._step, plan.steps)
            loss = self.engine.train_step(next(self.batches), rate)
            self._step += 1
            if not math.isfinite(loss):
                raise self._diverged(f"The loss became {loss}")
            total += loss
            validation = self._validate() if self._step % plan.steps_per_epoch == 0 else {}
            latest |= {"loss": total / count} | validation
            point = {"step": self._step, "epoch": epoch, "loss": loss, "lr": rate} | validation
            self.listener.stepped(point, self._progress(epoch), latest)
            if time.monotonic() - self._saved_at >= config.checkpoint_seconds:
                self.save_checkpoint(self._snapshot())
                self._saved_at = time.monotonic()
        self.epochs.append({"epoch": epoch} | latest)
        self.listener.log(f"Epoch {epoch}: " + ", ".join(f"{key} {value:.4g}" for key, value in latest.items()))

    def _validate(self) -> dict[str, float]:
        if self.validate is None:
            return {}
        evaluation = self.validate()
        if not math.isfinite(evaluation.loss):
            raise self._diverged(f"The validation loss became {evaluation.loss}")
        return evaluation.headline("val_")

    def _has_stalled(self, epoch: int) -> bool:
        if (stopping := self.plan.config.early_stopping) is None:
            return False
        loss = self.epochs[-1]["val_loss"]
        if self.best is None or loss < self.best.loss:
            self.best = Best(epoch, loss, self._snapshot())
        stalled = epoch - self.best.epoch >= stopping.patience
        if stalled:
            self.listener.log(f"Stopped early: the validation loss has not fallen since epoch {self.best.epoch}.")
        return stalled

    def _snapshot(self) -> State:
        state = self.engine.read_state()
        if not state.is_finite():
            raise self._diverged("The weights stopped being finite")
        self._last_good = state
        return state

    def _diverged(self, cause: str) -> Problem:
        self.save_checkpoint(self._last_good)
        detail = (
            f"{cause} at step {self._step}. The checkpoint holds step {self._last_good.step}. "
            "Lower `optimizer.lr`, set `clip_grad_norm`, or check the scale of the inputs."
        )
        return Problem("diverged", detail)

    def _progress(self, epoch: int) -> Progress:
        plan = self.plan
        rate = self._step / max(time.monotonic() - self._started, 1e-9)
        speed, eta = round(rate * plan.config.batch_size, 1), round((plan.steps - self._step) / rate, 1)
        return Progress(epoch, plan.config.epochs, self._step, plan.steps, speed, eta)
