"""Runs a planned job and hands its artifacts to the listener."""

import json
import math
import shutil
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from onnxfit.compiler.backend import PLAIN, Backend
from onnxfit.config.spec import JobSpec
from onnxfit.core.arrays import Arrays
from onnxfit.core.errors import Notice, Refusal, listing
from onnxfit.core.json_safe import json_safe
from onnxfit.core.progress import Cancelled, Listener, Progress
from onnxfit.data.prefetch import prefetched
from onnxfit.engines.bundle import write_bundle
from onnxfit.engines.checkpoint import write_checkpoint
from onnxfit.engines.factory import backend_of, open_engine
from onnxfit.engines.program import Program, compile_evaluation, compile_program
from onnxfit.engines.protocol import Engine
from onnxfit.engines.state import State
from onnxfit.model.export import write_model
from onnxfit.runtime.memory import out_of_memory_explained
from onnxfit.runtime.sessions import Device, node_failures_explained, open_session, run_session
from onnxfit.training.batches import batch_maker
from onnxfit.training.frozen_front import find_front
from onnxfit.training.loop import Loop
from onnxfit.training.metrics import Evaluation, evaluate
from onnxfit.training.plan import Plan
from onnxfit.training.planner import make_plan
from onnxfit.training.report import describe_job, describe_metrics
from onnxfit.training.resume import LAST, History, Snapshot
from onnxfit.training.statistics import Statistics

UNVALIDATED_ROWS = 1024
"""Without validation data, the metrics before and after are taken on this many training rows."""


def prepare(spec: JobSpec, backend: Backend = PLAIN) -> tuple[Plan, Program | None]:
    """Raises every `Refusal` that the job can have. Recalibration needs no program."""
    plan = make_plan(spec)
    if plan.config.task == "recalibrate":
        return plan, None
    program = compile_program(plan, backend)
    plan.notices += program.notices
    return plan, program


def preview(spec: JobSpec) -> dict[str, Any]:
    """What a job shows from the moment it is accepted."""
    plan, _ = prepare(spec)
    epochs = plan.config.epochs if plan.steps else 0
    return {
        "config": plan.config.model_dump(mode="json"),
        "data": plan.describe_data(),
        "progress": asdict(Progress(0, epochs, 0, plan.steps)),
        "warnings": [asdict(notice) for notice in plan.notices],
    }


def run_job(
    spec: JobSpec,
    engine: str,
    device: Device,
    listener: Listener,
    folder: Path,
    saved: Mapping[str, Path] | None = None,
) -> None:
    """`folder` is for files in the making. `saved` holds the files that an earlier attempt left to go on from."""
    run = _Run(make_plan(spec), engine, device, listener, folder)
    with node_failures_explained(), out_of_memory_explained(device.name, run.plan.config.batch_size):
        if spec.config.task == "train":
            run.train(Snapshot.read(saved) if saved else None)
        else:
            run.recalibrate_only()


@dataclass
class _Run:
    plan: Plan
    engine: str
    device: Device
    listener: Listener
    folder: Path

    def __post_init__(self) -> None:
        self._backend = backend_of(self.engine, self.device)
        self._statistics = Statistics(self.plan, self.device, self._backend, self.listener)
        self._stepped = self.plan
        """What the engine runs: the plan, or its part behind a frozen front."""

    def train(self, earlier: Snapshot | None) -> None:
        plan, config = self.plan, self.plan.config
        try:
            restored = self._statistics.start_restored()
            room = shutil.disk_usage(self.folder).free / 2
            if earlier:
                room = math.inf if earlier.history.caches_front else 0
            if front := find_front(plan, self._backend, self.device, room):
                self.listener.log(f"Computing {listing(front.trace.outputs, 3)} once, as all before it is frozen.")
                self._stepped = front.cached(self.folder, self.listener.check_cancelled)
            del front  # and its session
        except Cancelled:
            if not earlier:
                untouched = compile_program(plan).initial_state(plan.tensors, config.seed)
                self.listener.save({"checkpoint": self._checkpoint(untouched)}, 0)
            raise
        program = compile_program(self._stepped, self._backend)
        plan.notices += program.notices
        before = program.initial_state(plan.tensors | restored, config.seed)
        history = History(config.epochs, caches_front=self._stepped is not plan)
        start = self._resumed(earlier, before) if earlier else Snapshot(before, history)
        self.listener.log(
            f"Training {len(before.trained)} tensors on {len(plan.training):,} rows: {plan.steps:,} steps of "
            f"{config.batch_size} rows. {len(plan.updating)} BatchNormalization layers update their statistics."
        )
        with prefetched(batch_maker(self._stepped), range(start.state.step, plan.steps)) as batches:
            engine = open_engine(self.engine, program, start.state, self.device, self.folder)
            measure = partial(self._measure, engine.eval_step)
            validate = measure if plan.validation else None
            loop = Loop(plan, engine, batches, self.listener, validate, self._save_snapshot, start)
            try:
                start.history.baseline = start.history.baseline or asdict(measure())
                self.listener.measured(self._headline(Evaluation(**start.history.baseline)), None)
                loop.run()
            except Cancelled:
                self._save_snapshot(loop.snapshot())
                raise
        end = loop.snapshot()
        try:
            self._finish(engine, before.tensors, end)
        except Cancelled:
            self._save_snapshot(end)
            raise

    def _resumed(self, earlier: Snapshot, fresh: State) -> Snapshot:
        history, epochs = earlier.history, self.plan.config.epochs
        shapes = [{name: array.shape for name, array in state.trained.items()} for state in (earlier.state, fresh)]
        if shapes[0] != shapes[1]:
            detail = "The checkpoint trains other tensors than this release would. Start a new job from its model."
            raise Refusal("checkpoint_mismatch", detail)
        if history.planned_epochs != epochs:  # a job that had stopped early gets its patience anew
            history.planned_epochs, history.patient_since = epochs, len(history.epochs)
        self.listener.log(f"Going on from the checkpoint at step {earlier.state.step:,}.")
        return earlier

    def _finish(self, engine: Engine, before: Arrays, end: Snapshot) -> None:
        plan, history, state = self.plan, end.history, end.best or end.state
        if plan.config.batchnorm.recalibrate_after:
            state = replace(state, untrained=state.untrained | self._statistics.recalibrated(state.tensors))
        if state is not end.state:
            engine.load_state(state)
        baseline, final = Evaluation(**history.baseline or {}), self._measure(engine.eval_step)
        metrics = {"loss": history.epochs[-1]["loss"]} | (self._headline(final) if plan.validation else {})
        self.listener.measured(self._headline(baseline), metrics)
        epochs = {"epochs": history.epochs, "best_epoch": history.best_epoch}
        files = self._results(before, state, (baseline, final), epochs) | end.write(self.folder)
        files["checkpoint"] = files[LAST] if state is end.state else self._checkpoint(state)
        files["ondevice.zip"] = self.folder / "ondevice.zip"
        write_bundle(compile_program(plan), state, files["checkpoint"], files["ondevice.zip"])
        self.listener.save(files, end.state.step)

    def recalibrate_only(self) -> None:
        plan = self.plan
        state = State({}, plan.tensors | self._statistics.recalibrated(plan.tensors))
        baseline = final = None
        if plan.objective.terms:
            session = open_session(compile_evaluation(plan, backend=self._backend), self.device)
            baseline = self._measure(lambda batch: run_session(session, batch | plan.tensors))
            final = self._measure(lambda batch: run_session(session, batch | state.tensors))
            self.listener.measured(self._headline(baseline), self._headline(final))
        files = self._results(plan.tensors, state, (baseline, final), {"epochs": [], "best_epoch": None})
        self.listener.save(files | {"checkpoint": self._checkpoint(state)}, 0)

    def _measure(self, eval_step: Callable[[Arrays], Arrays]) -> Evaluation:
        def run(batch: Arrays) -> Arrays:
            self.listener.check_cancelled()
            return eval_step(batch)

        plan = self._stepped
        table = plan.validation or plan.training.sample(UNVALIDATED_ROWS, plan.config.seed)
        return evaluate(run, plan.objective.terms, table, plan.config.batch_size)

    def _headline(self, evaluation: Evaluation) -> dict[str, float]:
        return evaluation.headline("val_" if self.plan.validation else "")

    def _results(
        self,
        before: Arrays,
        state: State,
        evaluations: tuple[Evaluation | None, Evaluation | None],
        history: dict[str, Any],
    ) -> dict[str, Path]:
        plan = self.plan
        files = {"model.onnx": self.folder / "model.onnx"}
        notices = write_model(plan.deployed, self._statistics.folded(state.tensors), files["model.onnx"])
        for notice in notices:
            self._warn(notice)
        metrics = dict(zip(("before", "after"), map(describe_metrics, evaluations), strict=True))
        metrics_data = "validation" if plan.validation else "training"
        summary = {"engine": self.engine, "device": self.device.name, "metrics": metrics | {"data": metrics_data}}
        report = describe_job(plan, before, state) | summary | history
        return files | self._write("report.json", json.dumps(json_safe(report), ensure_ascii=False).encode())

    def _warn(self, notice: Notice) -> None:
        self.plan.notices.append(notice)
        self.listener.warn(notice.code, notice.detail)

    def _write(self, name: str, data: bytes) -> dict[str, Path]:
        (self.folder / name).write_bytes(data)
        return {name: self.folder / name}

    def _checkpoint(self, state: State) -> Path:
        write_checkpoint(state, self.folder / "checkpoint")
        return self.folder / "checkpoint"

    def _save_snapshot(self, snapshot: Snapshot) -> None:
        files = snapshot.write(self.folder)
        self.listener.save(files | {"checkpoint": files[LAST]}, snapshot.state.step)
