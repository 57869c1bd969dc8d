"""The job that trains a model."""

import math
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np

from onnxfit.adapters.restored_batchnorm import RestoredBatchNorm, find_folded
from onnxfit.adapters.tied_weights import find_ties
from onnxfit.config.job import Config
from onnxfit.config.spec import JobSpec
from onnxfit.core.errors import Notice, Refusal, listing
from onnxfit.core.progress import Cancelled, Progress
from onnxfit.data.prefetch import prefetched
from onnxfit.engines import checkpoint
from onnxfit.engines.bundle import write_bundle
from onnxfit.engines.factory import ENGINES, backend_of
from onnxfit.engines.program import Program
from onnxfit.engines.state import State
from onnxfit.jobs.feature_scales import scale_notices, standardizations
from onnxfit.jobs.plan import Plan
from onnxfit.jobs.planning import plan_of, resolved_config, tensor_fields, with_recalibration
from onnxfit.jobs.preparing import adapted_for_training
from onnxfit.jobs.quantised import quantisation_notices, with_float_weights
from onnxfit.jobs.results import Results, write_results
from onnxfit.jobs.run import Run
from onnxfit.jobs.verdicts import judge_training
from onnxfit.model.doubtful import weights_in_custom_operators
from onnxfit.model.network import Network
from onnxfit.model.quantisation import is_quantised
from onnxfit.model.selection import select_trained
from onnxfit.model.weights import release_pages
from onnxfit.objectives.metrics import Evaluation
from onnxfit.objectives.objective import Decision
from onnxfit.objectives.registry import decide
from onnxfit.objectives.request import Request
from onnxfit.training.batches import batch_maker
from onnxfit.training.compiling import compile_program
from onnxfit.training.evaluation import Evaluator, evaluation_graph
from onnxfit.training.feature_cache import find_backbone
from onnxfit.training.loop import Diverged, Loop
from onnxfit.training.rates.choice import RATE_CHOSEN, choose_rates
from onnxfit.training.recalibration import Recalibration
from onnxfit.training.resume import CHECKPOINT, HISTORY, LAST, Checkpoints, History, read_state
from onnxfit.training.scaffolds import start_scaffolds
from onnxfit.training.setup import Setup
from onnxfit.training.unmoved import doubtful_notices


def plan(spec: JobSpec, network: Network) -> Plan:
    request = Request(spec, adapted_for_training(network, spec.config), trains=True)
    decision = decide(request)
    config = resolved_config(spec.config, decision)
    if config.early_stopping and decision.split.validation is None:
        detail = "`early_stopping` needs validation rows. Raise `validation_split`, or upload validation data."
        raise Refusal("invalid_config", detail, setting="validation_split")

    trained = select_trained(decision.adapted.network, config, always=decision.adapted.added)
    notices = [*scale_notices(config, decision), *doubtful_notices(decision.adapted.network, config)]
    for standardization in standardizations(config, decision):
        decision = replace(decision, adapted=decision.adapted.then(standardization))
    decision = replace(decision, adapted=with_float_weights(decision.adapted, trained))
    notices += quantisation_notices(decision.adapted)
    if folded := _folded_convolutions(config, decision, trained):
        decision = replace(decision, adapted=decision.adapted.then(RestoredBatchNorm(convolutions=folded)))
        trained = list(dict.fromkeys([*trained, *decision.adapted.added]))
        notices.append(_restored_notice(folded))
    ties, tie_notices = find_ties(decision.adapted.network, trained)
    notices += [*tie_notices, *weights_in_custom_operators(network)]
    if ties:
        decision = replace(decision, adapted=decision.adapted.then(ties))
        trained = [name for name in trained if name not in ties.originals]

    steps = len(decision.split.training) // config.batch_size * config.epochs
    progress = Progress(epoch=0, epochs=config.epochs, step=0, steps=steps)
    tensors = tensor_fields(decision.adapted, config, trained)
    draft = plan_of(request, decision, config, progress, notices, trained=trained, **tensors)
    if config.batchnorm.recalibrate_after:
        draft = with_recalibration(draft, decision)

    # Compiling shows what no reading of the graph does, such as a node that passes no gradient.
    setup = draft.setup(decision.adapted, decision.split)
    program = compile_program(setup)
    _check_checkpoint_size(setup, program)
    rates = choose_rates(setup, program)
    notices = [*draft.notices, *_remarks(setup, program), *rates.notices]
    chosen = {"config": rates.config, "head": rates.head, "data": draft.data | rates.data}
    return draft.model_copy(update=chosen | {"notices": notices})


def run(run: Run) -> None:
    setup = run.plan.open(run.spec)
    backend = backend_of(run.engine, run.device)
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
    evaluator = Evaluator(stepped, backend, run.device, run.listener.check_cancelled)
    state, checkpoints = _train(run, stepped, program, evaluator, history)

    # The last state is safe by now, so a failure from here on costs no training.
    files = {}
    is_last = history.returned_epoch in (None, len(history.epochs))
    if not is_last:
        del state
        state = checkpoints.read_best() if history.returned_epoch else _baseline_state(stepped, program)
    recalibration = Recalibration(setup, run.device, backend, run.listener)
    if setup.config.batchnorm.recalibrate_after:
        statistics = recalibration.run(state.tensors, run.plan.recalibration_passes)
        state = replace(state, untrained=state.untrained | statistics)
    if not is_last or setup.config.batchnorm.recalibrate_after:
        files[CHECKPOINT] = checkpoints.write_artifact(state)

    baseline = Evaluation(**history.baseline or {})
    final = evaluator.of_tensors(state.tensors)
    metrics = {"loss": history.epochs[-1]["loss"]} | (setup.headline(final) if setup.validation else {})
    run.listener.measured(setup.headline(baseline), metrics)
    verdicts = judge_training(recalibration, evaluator, state.tensors, history, final)
    idle = history.without_gradient or []
    results = Results(state, baseline, final, history.epochs, history.returned_epoch, idle, verdicts)
    files |= write_results(run, setup, evaluator, results)
    files["ondevice.zip"] = _write_bundle(run, setup, state)
    run.listener.save(files, checkpoints.last_good_step)


def _folded_convolutions(config: Config, decision: Decision, trained: list[str]) -> list[str]:
    settings = config.batchnorm
    if not settings.restore_folded or (settings.restore_folded == "auto" and settings.mode == "frozen"):
        return []
    if is_quantised(decision.adapted.network.model):  # batch statistics would leave the calibrated ranges
        return []
    probe = decision.probe
    shapes = {name: (shape[0] * config.rows_a_pass // probe.rows, *shape[1:]) for name, shape in probe.shapes.items()}
    return find_folded(decision.adapted.network.model, trained, shapes, everywhere=settings.restore_folded is True)


def _restored_notice(folded: list[str]) -> Notice:
    detail = (
        f"BatchNormalization is restored behind {len(folded)} convolutions ({listing(folded, 3)}) for training, and "
        "folded into them again in model.onnx. Set `batchnorm.restore_folded` to false to train without it."
    )
    return Notice("batchnorm_restored", detail)


def _remarks(setup: Setup, program: Program) -> list[Notice]:
    config = setup.config
    notices = []
    if idle := [name for name in setup.trained if name not in program.state_shapes]:
        notices.append(Notice("no_gradient", f"The loss does not depend on {listing(idle)}, which stay as they are."))
    if config.schedule.warmup_steps > setup.steps:
        detail = f"The job ends after {setup.steps} steps, before `schedule.warmup_steps`, so it never reaches `lr`."
        notices.append(Notice("long_warmup", detail))
    stateless = [layer for layer in setup.network.layers if layer.role == "stateless"]
    if program.accumulates and (setup.updating or stateless):
        detail = (
            f"BatchNormalization normalises each pass of {config.rows_a_pass} rows by itself, so the gradient is not "
            f'that of one pass of {config.batch_size}. With `batchnorm.mode` "frozen", running layers do not.'
        )
        notices.append(Notice("batchnorm_per_pass", detail))
    return notices


def _check_checkpoint_size(setup: Setup, program: Program) -> None:
    shapes = {name: array.shape for name, array in setup.tensors.items()} | program.state_shapes
    size = 4 * sum(map(math.prod, shapes.values()))
    if size > checkpoint.MAX_BYTES:
        detail = (
            f"The checkpoint would take {size / 2**30:.1f} GiB with the optimizer's state, and its format holds 2. "
            "Freeze more of the model, or use `sgd`."
        )
        raise Refusal("model_too_large", detail, setting="freeze")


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
    backbone = find_backbone(setup, backend_of(run.engine, run.device), run.device, room)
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
        program = compile_program(setup)
        checkpoints = Checkpoints(program, setup.tensors, run.listener, run.folder, {}, step=0)
        run.listener.save({CHECKPOINT: checkpoints.write_artifact(_initial_state(setup, program))}, 0)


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
    first_step = checkpoint.read_checkpoint(run.saved[LAST], names=()).step if run.saved else 0
    if run.saved:
        run.listener.log(f"Going on from the checkpoint at step {first_step:,}.")
    checkpoints = Checkpoints(program, setup.tensors, run.listener, run.folder, run.saved, first_step)

    with prefetched(batch_maker(setup), range(first_step, setup.steps)) as batches:
        start = read_state(run.saved[LAST], program) if run.saved else _initial_state(setup, program)
        engine = ENGINES[run.engine](program, start, setup.tensors, run.device, run.folder)
        release_pages(setup.network.model)  # the engine has its own copy of what it trains
        try:
            return Loop(setup, engine, evaluator, checkpoints, history, run.listener).run(batches), checkpoints
        except Diverged:
            fresh = History(config.epochs, history.caches_front)
            checkpoints.save_last_good(lambda: (_initial_state(setup, program), fresh))
            raise


def _write_bundle(run: Run, setup: Setup, state: State) -> Path:
    """The bundle takes one pass a step, in standard operators, with every tensor in float32."""
    config = setup.config.model_copy(update={"batch_size": setup.config.rows_a_pass})
    shapes_only = {name: np.broadcast_to(np.float32(0), array.shape) for name, array in setup.tensors.items()}
    plain = replace(setup, config=config, tensors=shapes_only)
    program = replace(compile_program(plain), head=run.plan.head)
    frozen = {x.name: setup.tensors[x.name] for x in program.frozen}
    path = run.folder / "ondevice.zip"
    write_bundle(path, program, evaluation_graph(plain), state, frozen, config.optimizer)
    return path
