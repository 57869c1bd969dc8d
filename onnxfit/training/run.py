"""Runs a planned job and hands its artifacts to the listener."""

import json
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from onnxfit.arrays import Arrays
from onnxfit.batchnorm import restore
from onnxfit.batchnorm.recalibrate import Recalibration
from onnxfit.data.prefetch import prefetched
from onnxfit.data.table import Table
from onnxfit.engines.factory import open_engine
from onnxfit.engines.protocol import Engine
from onnxfit.engines.runtime import Device, node_failures_explained, open_session, run_session
from onnxfit.errors import Notice, Refusal
from onnxfit.graph.export import write_back
from onnxfit.graph.probe import TOLERANCE, relative_error
from onnxfit.json_safe import json_safe
from onnxfit.spec import JobSpec
from onnxfit.training.batches import batch_maker
from onnxfit.training.bundle import write_bundle
from onnxfit.training.checkpoint import write_checkpoint
from onnxfit.training.loop import Loop
from onnxfit.training.metrics import Evaluation, evaluate
from onnxfit.training.plan import Plan
from onnxfit.training.planner import make_plan
from onnxfit.training.program import Program, compile_evaluation, compile_program
from onnxfit.training.progress import Cancelled, Listener, Progress
from onnxfit.training.report import describe_job, describe_metrics
from onnxfit.training.state import State

RESTORE_ROWS = 256
UNVALIDATED_ROWS = 1024
"""Without validation data, the metrics before and after are taken on this many training rows."""


def prepare(spec: JobSpec) -> tuple[Plan, Program | None]:
    """Raises every `Refusal` that the job can have. Recalibration needs no program."""
    plan = make_plan(spec)
    if plan.config.task == "recalibrate":
        return plan, None
    program = compile_program(plan)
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


def run_job(spec: JobSpec, engine: str, device: Device, listener: Listener, folder: Path) -> None:
    """`folder` is for files in the making."""
    plan, program = prepare(spec)
    run = _Run(plan, engine, device, listener, folder)
    with node_failures_explained():
        run.train(program) if program else run.recalibrate_only()


@dataclass
class _Run:
    plan: Plan
    engine: str
    device: Device
    listener: Listener
    folder: Path

    def train(self, program: Program) -> None:
        plan, engine = self.plan, None
        try:
            start = program.initial_state(plan.tensors | self._start_restored(), plan.config.seed)
            with prefetched(batch_maker(plan), range(start.step, plan.steps)) as batches:
                engine = open_engine(self.engine, program, start, self.device, self.folder)
                self._train(program, engine, start, batches)
        except Cancelled:
            state = engine.read_state() if engine else program.initial_state(plan.tensors, plan.config.seed)
            if state.is_finite():
                self._save_checkpoint(state)
            raise

    def _train(self, program: Program, engine: Engine, start: State, batches: Iterator[Arrays]) -> None:
        plan, config, before = self.plan, self.plan.config, start.tensors
        self.listener.log(
            f"Training {len(start.trained)} tensors on {len(plan.training):,} rows: {plan.steps:,} steps of "
            f"{config.batch_size} rows. {len(plan.updating)} BatchNormalization layers update their statistics."
        )

        def measure() -> Evaluation:
            return self._measure(engine.eval_step)

        baseline = measure()
        self.listener.measured(self._headline(baseline), {})
        loop = Loop(plan, engine, batches, self.listener, measure if plan.validation else None, self._save_checkpoint)
        state = loop.run(start)
        if config.batchnorm.recalibrate_after:
            state.untrained |= self._recalibrated(state.tensors)
        if loop.best or config.batchnorm.recalibrate_after:
            engine.load_state(state)
        final = measure()
        metrics = {"loss": loop.epochs[-1]["loss"]} | (self._headline(final) if plan.validation else {})
        self.listener.measured(self._headline(baseline), metrics)
        history = {"epochs": loop.epochs, "best_epoch": loop.best and loop.best.epoch}
        self._save_checkpoint(state, program)
        self._save_results(before, state, (baseline, final), history)

    def recalibrate_only(self) -> None:
        plan = self.plan
        state = State({}, plan.tensors | self._recalibrated(plan.tensors))
        baseline = final = None
        if plan.objective.terms:
            session = open_session(compile_evaluation(plan), self.device)
            baseline = self._measure(lambda batch: run_session(session, batch | plan.tensors))
            final = self._measure(lambda batch: run_session(session, batch | state.tensors))
            self.listener.measured(self._headline(baseline), self._headline(final))
        self._save_results(plan.tensors, state, (baseline, final), {"epochs": [], "best_epoch": None})
        self._save_checkpoint(state)

    def _measure(self, eval_step: Callable[[Arrays], Arrays]) -> Evaluation:
        def run(batch: Arrays) -> Arrays:
            self.listener.check_cancelled()
            return eval_step(batch)

        plan = self.plan
        table = plan.validation or plan.training.sample(UNVALIDATED_ROWS, plan.config.seed)
        return evaluate(run, plan.objective.terms, table, plan.config.batch_size)

    def _headline(self, evaluation: Evaluation) -> dict[str, float]:
        return evaluation.headline("val_" if self.plan.validation else "")

    def _recalibration(self, data: Table) -> Recalibration:
        plan, check = self.plan, self.listener.check_cancelled
        return Recalibration(
            plan.network.inference_model, plan.forward, data, plan.config.batch_size, self.device, check
        )

    def _start_restored(self) -> Arrays:
        plan = self.plan
        if not plan.restored:
            return {}
        sample = plan.training.sample(RESTORE_ROWS, plan.config.seed)
        layers = [item.layer for item in plan.restored]
        statistics = self._recalibration(sample).measure(plan.tensors, layers, from_batch=False)
        self.listener.log(f"Restored {len(layers)} BatchNormalization layers, measured on {len(sample)} rows.")
        tensors = restore.start_as_identity(plan.restored, plan.tensors | statistics)
        self._confirm_equivalent(restored=tensors, folded=plan.tensors)
        return tensors

    def _confirm_equivalent(self, restored: Arrays, folded: Arrays) -> None:
        plan, forward = self.plan, self.plan.forward
        feeds = plan.training.first(forward.only_rows or forward.baked_rows or 2, forward.example)
        actual = forward.predict(plan.network.inference_model, restored, feeds)
        expected = forward.predict(plan.deployed, folded, feeds)
        if (error := max(relative_error(actual[name], expected[name]) for name in actual)) > TOLERANCE:
            detail = f"Restoring BatchNormalization changes the outputs by {error:.2g} on a probe batch."
            raise Refusal("probe_mismatch", f"{detail} Set `batchnorm.restore_folded` to false.")

    def _recalibrated(self, tensors: Arrays) -> Arrays:
        plan, settings = self.plan, self.plan.config.batchnorm
        recalibration, layers = self._recalibration(plan.training), plan.updating
        count = len({layer.mean for layer in layers})
        passes = min(count, settings.recalibration_passes or recalibration.affordable_passes(tensors, layers))
        note = "" if passes == count else f" `batchnorm.recalibration_passes` of {count} would be exact, and slower."
        self.listener.log(f"Recalibrating {count} layers on {len(plan.training):,} rows in {passes} passes.{note}")
        statistics = recalibration.run(tensors, layers, passes, settings.variance == "sample")
        if not State({}, statistics).is_finite():
            raise Refusal("diverged", "The model's activations are not finite on this data. Check the inputs' scale.")
        return statistics

    def _save_results(
        self,
        before: Arrays,
        state: State,
        evaluations: tuple[Evaluation | None, Evaluation | None],
        history: dict[str, Any],
    ) -> None:
        plan = self.plan
        folded = restore.fold(plan.restored, state.tensors)
        if plan.restored:
            self._confirm_equivalent(state.tensors, folded)
        model, notices = write_back(plan.deployed, folded)
        for notice in notices:
            self._warn(notice)
        self._save("model.onnx", model.SerializeToString())
        metrics = dict(zip(("before", "after"), map(describe_metrics, evaluations), strict=True))
        metrics_data = "validation" if plan.validation else "training"
        summary = {"engine": self.engine, "device": self.device.name, "metrics": metrics | {"data": metrics_data}}
        report = describe_job(plan, before, state) | summary | history
        self._save("report.json", json.dumps(json_safe(report), ensure_ascii=False).encode())

    def _warn(self, notice: Notice) -> None:
        self.plan.notices.append(notice)
        self.listener.warn(notice.code, notice.detail)

    def _save(self, name: str, data: bytes) -> None:
        (self.folder / name).write_bytes(data)
        self.listener.save(name, self.folder / name)

    def _save_checkpoint(self, state: State, bundle_with: Program | None = None) -> None:
        checkpoint, bundle = self.folder / "checkpoint", self.folder / "ondevice.zip"
        write_checkpoint(state, checkpoint)
        if bundle_with:
            write_bundle(bundle_with, state, checkpoint, bundle)
            self.listener.save(bundle.name, bundle)
        self.listener.save(checkpoint.name, checkpoint)
