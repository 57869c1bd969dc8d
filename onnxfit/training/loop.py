"""The training loop. It can stop between any two steps, and go on from a saved state."""

import math
import time
from collections.abc import Iterator
from dataclasses import asdict

from onnxfit.core.arrays import Arrays
from onnxfit.core.errors import Problem
from onnxfit.core.progress import Cancelled, Listener, Progress
from onnxfit.engines.engine import Engine
from onnxfit.engines.state import State
from onnxfit.objectives.metrics import Evaluation
from onnxfit.training.batches import passes
from onnxfit.training.evaluation import Evaluator
from onnxfit.training.resume import Checkpoints, History
from onnxfit.training.schedule import learning_rates, slower_rate
from onnxfit.training.setup import Setup
from onnxfit.training.unmoved import FIRST_STEPS, is_watched, still_without_gradient, unmoved_notices

_LOGGED_FIGURES = 3
"""The two losses and the leading metric."""


class Diverged(Problem):
    pass


class Loop:
    def __init__(
        self,
        setup: Setup,
        engine: Engine,
        evaluator: Evaluator,
        checkpoints: Checkpoints,
        history: History,
        listener: Listener,
    ) -> None:
        """The loop keeps `history` up to date."""
        self._setup = setup
        self._engine = engine
        self._evaluator = evaluator
        self._checkpoints = checkpoints
        self._history = history
        self._listener = listener
        self._first_step = engine.steps_taken
        self._started = time.monotonic()

    def run(self, batches: Iterator[Arrays]) -> State:
        """Train to the end, and return the last state. It has been saved, as it is when the job is cancelled."""
        try:
            self._measure_baseline()
            self._train(batches)
        except Cancelled:
            self._save()
            raise
        return self._save()

    @property
    def _step(self) -> int:
        return self._engine.steps_taken

    def _measure_baseline(self) -> None:
        if self._history.baseline is None:
            self._history.baseline = asdict(
                self._evaluator.of_buffers(self._engine.arranged_buffers(), self._setup.adapted.neutral)
            )
        self._listener.measured(self._setup.headline(Evaluation(**self._history.baseline)), None)

    def _train(self, batches: Iterator[Arrays]) -> None:
        setup = self._setup
        self._started = saved_at = time.monotonic()
        while True:
            if self._step == (len(self._history.epochs) + 1) * setup.steps_per_epoch:
                self._finish_epoch()
            if self._step >= setup.steps or self._has_stalled():
                return
            if self._step > self._first_step and time.monotonic() - saved_at >= setup.config.checkpoint_seconds:
                self._save()
                saved_at = time.monotonic()
            self._listener.check_cancelled()
            self._take_step(next(batches))

    def _take_step(self, batch: Arrays) -> None:
        setup, history = self._setup, self._history
        rate, head_rate = learning_rates(setup.config, self._step, setup.steps)
        for rows in passes(setup, batch):
            self._engine.backward(rows)
        loss = self._engine.step(rate, head_rate)
        if not math.isfinite(loss):
            raise self._diverged(f"The loss became {loss}")
        self._watch_gradients()

        history.loss_sum += loss
        history.last_point = {"step": self._step, "epoch": len(history.epochs) + 1, "loss": loss, "lr": rate}
        if steps_in_epoch := self._step % setup.steps_per_epoch:  # the last is reported with the validation
            self._report({}, history.loss_sum / steps_in_epoch)

    def _watch_gradients(self) -> None:
        history = self._history
        if history.without_gradient is None:
            history.without_gradient = still_without_gradient(self._setup.trained, self._engine)
        elif is_watched(self._step):
            history.without_gradient = still_without_gradient(history.without_gradient, self._engine)
        if self._step == FIRST_STEPS and not self._first_step:  # a resumed job may hold a result, with its own notices
            self._listener.judged(unmoved_notices(self._setup, history.without_gradient))

    def _finish_epoch(self) -> None:
        history = self._history
        loss = history.loss_sum / self._setup.steps_per_epoch
        try:
            validation = self._validate()
        except Cancelled:
            self._report({}, loss)  # the checkpoint will hold this step
            raise
        self._report(validation, loss)

        epoch = len(history.epochs) + 1
        figures = {"loss": loss} | validation
        history.epochs.append({"epoch": epoch} | figures)
        history.loss_sum = 0
        logged = list(figures.items())[:_LOGGED_FIGURES]
        self._listener.log(f"Epoch {epoch}: " + ", ".join(f"{key} {value:.4g}" for key, value in logged))
        if self._setup.config.early_stopping and self._is_best(figures["val_loss"]):
            history.best_epoch = history.patient_since = epoch
            self._checkpoints.keep_best(self._finite_state(), history)

    def _is_best(self, loss: float) -> bool:
        history = self._history
        return history.best_epoch is None or loss < history.epochs[history.best_epoch - 1]["val_loss"]

    def _validate(self) -> dict[str, float]:
        if self._setup.validation is None:
            return {}
        evaluation = self._evaluator.of_buffers(self._engine.arranged_buffers())
        if not math.isfinite(evaluation.loss):
            raise self._diverged(f"The validation loss became {evaluation.loss}")
        return self._setup.headline(evaluation)

    def _report(self, validation: dict[str, float], loss: float) -> None:
        setup, history = self._setup, self._history
        speed = eta = None
        if steps_a_second := (self._step - self._first_step) / max(time.monotonic() - self._started, 1e-9):
            speed = round(steps_a_second * setup.config.batch_size, 1)
            eta = round((setup.steps - self._step) / steps_a_second, 1)
        progress = Progress(len(history.epochs) + 1, setup.config.epochs, self._step, setup.steps, speed, eta)
        last_epoch = history.epochs[-1] if history.epochs else {}
        metrics = {key: value for key, value in last_epoch.items() if key != "epoch"} | {"loss": loss} | validation
        self._listener.stepped(history.last_point | validation, progress, metrics)

    def _has_stalled(self) -> bool:
        stopping, history = self._setup.config.early_stopping, self._history
        if stopping is None or len(history.epochs) - history.patient_since < stopping.patience:
            return False
        self._listener.log(f"Stopped early: the validation loss has not fallen since epoch {history.best_epoch}.")
        return True

    def _save(self) -> State:
        state = self._finite_state()
        self._checkpoints.save(state, self._history)
        return state

    def _finite_state(self) -> State:
        state = self._engine.state()
        if not state.is_finite():
            raise self._diverged("The weights stopped being finite")
        return state

    def _diverged(self, cause: str) -> Diverged:
        detail = (
            f"{cause} at step {self._step}. The checkpoint holds step {self._checkpoints.last_good_step}. "
            "Lower `optimizer.lr`, set `clip_grad_norm`, or check the scale of the inputs."
        )
        return Diverged("diverged", detail, remedies=[slower_rate(self._setup.config)], setting="optimizer.lr")
