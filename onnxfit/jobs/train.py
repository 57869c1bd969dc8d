"""The job that trains a model."""

import math
import shutil
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np

from onnxfit.compiler.backend import Backend
from onnxfit.core.errors import listing
from onnxfit.core.progress import Cancelled
from onnxfit.data.prefetch import prefetched
from onnxfit.engines.bundle import write_bundle
from onnxfit.engines.factory import ENGINES, backend_of
from onnxfit.engines.program import Program
from onnxfit.engines.state import State
from onnxfit.jobs.checkpoint_size import check_engine
from onnxfit.jobs.lora import write_adapter
from onnxfit.jobs.pictures import Gallery
from onnxfit.jobs.results import Results, write_results
from onnxfit.jobs.run import Run
from onnxfit.jobs.train_plan import plan
from onnxfit.jobs.verdicts import judge_training
from onnxfit.model.weights import release_pages
from onnxfit.objectives.metrics import Evaluation
from onnxfit.training.batches import batch_maker
from onnxfit.training.compiling import compile_program
from onnxfit.training.evaluation import Evaluator, evaluation_graph
from onnxfit.training.feature_cache import find_backbone
from onnxfit.training.loop import Diverged, Loop
from onnxfit.training.rates.choice import RATE_CHOSEN
from onnxfit.training.recalibration import Recalibration
from onnxfit.training.resume import HISTORY, LAST, Checkpoints, History, read_state
from onnxfit.training.scaffolds import start_scaffolds
from onnxfit.training.setup import Setup

__all__ = ["plan", "run"]


def run(run: Run) -> None:
    setup = run.plan.open(run.spec)
    if not ENGINES[run.engine].takes_several_shapes:
        setup = setup.at_one_shape()
    backend = _backend(run, passes=setup.steps * setup.passes_per_step)
    history = _history(run)
    try:
        started = start_scaffolds(Recalibration(setup, run.device, backend, run.listener))
        setup = replace(setup, tensors=setup.tensors | started)
        stepped = _with_cached_features(run, setup, history)
    except Cancelled:
        _save_untouched(run, setup)
        raise
    history.caches_front = stepped is not setup

    program = replace(compile_program(stepped, backend), head=run.plan.head)
    check_engine(run.engine, program)  # resuming may have changed it
    evaluator = Evaluator(stepped, backend, run.device, run.listener.check_cancelled)
    state, checkpoints = _train(run, stepped, program, evaluator, history)

    # The last state is safe by now, so a failure from here on costs no training.
    files: dict[str, Path] = {}
    is_last = history.returned_epoch in (None, len(history.epochs))
    if not is_last:
        del state
        state = checkpoints.read_best() if history.returned_epoch else _baseline_state(stepped, program)
    recalibration = Recalibration(setup, run.device, backend, run.listener)
    if setup.config.batchnorm.recalibrate_after:
        statistics = recalibration.run(state.tensors, run.plan.recalibration_passes)
        state = replace(state, untrained=state.untrained | statistics)
    if not is_last or setup.config.batchnorm.recalibrate_after:
        files |= checkpoints.write_artifact(state)

    baseline = Evaluation(**history.baseline or {})
    gallery = Gallery.of_result(run, setup)
    final = evaluator.of_tensors(state.tensors, watch=gallery.add)
    metrics = {"loss": history.epochs[-1]["loss"]} | (setup.headline(final) if setup.validation else {})
    run.listener.measured(setup.headline(baseline), metrics)
    verdicts = judge_training(recalibration, evaluator, state.tensors, history, final)
    idle = history.without_gradient or []
    results = Results(state, baseline, final, history.epochs, history.returned_epoch, idle, verdicts)
    files |= write_results(run, setup, evaluator, results) | write_adapter(setup, state, run.folder) | gallery.write()
    if run.plan.checkpoint == "whole":
        files["ondevice.zip"] = _write_bundle(run, setup, state)
    else:
        run.listener.log(_why_no_bundle(run))
    run.listener.save(files, checkpoints.last_good_step)


def _backend(run: Run, passes: int) -> Backend:
    return replace(backend_of(run.engine, run.device), passes=passes)


def _history(run: Run) -> History:
    epochs = run.plan.config.epochs
    if HISTORY not in run.saved:
        return History(epochs)
    history = History.read(run.saved[HISTORY])
    if history.planned_epochs != epochs:  # a job that had stopped early gets its patience anew
        history.planned_epochs = epochs
        history.patient_since = len(history.epochs)
    return history


def _with_cached_features(run: Run, setup: Setup, history: History) -> Setup:
    """Return what the engine runs: the job itself, or its part behind a frozen backbone."""
    if setup.adapted.neutral or (run.saved and not history.caches_front):  # the baseline has other features
        return setup
    room = math.inf if run.saved else shutil.disk_usage(run.folder).free / 2
    backend = _backend(run, passes=setup.steps_per_epoch * setup.passes_per_step)
    backbone = find_backbone(setup, backend, run.device, room)
    if backbone is None:
        return setup
    run.listener.log(f"Computing {listing(backbone.features, 3)} once, as all before it is frozen.")
    return backbone.cached(run.folder, run.listener.check_cancelled)


def _initial_state(setup: Setup, program: Program) -> State:
    return program.initial_state(setup.tensors, setup.config.seed, setup.config.optimizer.rates[0])


def _baseline_state(setup: Setup, program: Program) -> State:
    state = _initial_state(setup, program)
    return replace(state, untrained=state.untrained | setup.adapted.neutral)


def _save_untouched(run: Run, setup: Setup) -> None:
    """A cancelled job has a checkpoint, even if it never took a step."""
    if not run.saved:
        program = compile_program(setup.at_one_shape())
        checkpoints = Checkpoints(program, setup.tensors, run.plan.checkpoint, run.listener, run.folder, {})
        run.listener.save(checkpoints.write_artifact(_initial_state(setup, program)), 0)


def _train(
    run: Run, setup: Setup, program: Program, evaluator: Evaluator, history: History
) -> tuple[State, Checkpoints]:
    """Return the last state, which has been saved. The engine's other memory is free again by then."""
    config = setup.config
    run.listener.log(
        f"Training {len(program.gradients)} tensors on {len(setup.training):,} rows: {setup.steps:,} steps of "
        f"{config.batch_size} rows. {len(setup.updating)} BatchNormalization layers update their statistics."
    )
    if RATE_CHOSEN in run.plan.data:
        run.listener.log(run.plan.data[RATE_CHOSEN])
    checkpoints = Checkpoints(program, setup.tensors, run.plan.checkpoint, run.listener, run.folder, run.saved)
    first_step = checkpoints.last_good_step
    if run.saved:
        run.listener.log(f"Going on from the checkpoint at step {first_step:,}.")

    make_batch, steps = batch_maker(setup), range(first_step, setup.steps)
    # Prefetching needs one shape. Batches of several are only padded, which is quick.
    with nullcontext(map(make_batch, steps)) if program.other_shapes else prefetched(make_batch, steps) as batches:
        start = read_state(run.saved[LAST], program) if run.saved else _initial_state(setup, program)
        engine = ENGINES[run.engine](program, start, setup.tensors, run.device, run.folder)
        release_pages(setup.network.model)  # the engine has its own copy of what it trains
        try:
            return Loop(setup, engine, evaluator, checkpoints, history, run.listener).run(batches), checkpoints
        except Diverged:
            fresh = History(config.epochs, history.caches_front)
            checkpoints.save_last_good(lambda: (_initial_state(setup, program), fresh))
            raise


def _why_no_bundle(run: Run) -> str:
    cause = "the job has `lora`" if run.plan.config.lora else "the whole would pass its format's 2 GiB"
    return f"The checkpoint holds only what training changes, and there is no ondevice.zip, as {cause}."


def _write_bundle(run: Run, setup: Setup, state: State) -> Path:
    """The bundle takes one pass a step, in standard operators, with every tensor in float32."""
    setup = setup.at_one_shape()
    (row,) = setup.training.one_of_each_shape()
    config = setup.config.model_copy(update={"batch_size": setup.rows_a_pass(row)})
    shapes_only = {name: np.broadcast_to(np.float32(0), array.shape) for name, array in setup.tensors.items()}
    plain = replace(setup, config=config, tensors=shapes_only)
    program = replace(compile_program(plain), head=run.plan.head)
    frozen = {x.name: setup.tensors[x.name] for x in program.frozen}
    path = run.folder / "ondevice.zip"
    write_bundle(path, program, evaluation_graph(plain), state, frozen, config.optimizer)
    return path
