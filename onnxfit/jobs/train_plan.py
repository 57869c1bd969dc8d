"""Plans the job that trains a model: what is trained, with which adapters, and at which rates."""

from dataclasses import replace

from onnxfit.adapters.adapter import Adapted
from onnxfit.adapters.restored_batchnorm import RestoredBatchNorm, find_folded
from onnxfit.adapters.tied_weights import find_ties
from onnxfit.config.job import Config
from onnxfit.config.spec import JobSpec
from onnxfit.core.errors import Notice, Refusal, listing
from onnxfit.core.progress import Progress
from onnxfit.engines.factory import ENGINES
from onnxfit.engines.program import Program
from onnxfit.jobs.checkpoint_size import checkpoint_kind, with_fitting_engine
from onnxfit.jobs.choice import own_choice
from onnxfit.jobs.feature_scales import scale_notices, standardizations
from onnxfit.jobs.lora import with_frozen_statistics, with_lora
from onnxfit.jobs.plan import Plan
from onnxfit.jobs.planning import plan_of, resolved_config, tensor_fields, with_recalibration
from onnxfit.jobs.preparing import adapted_for_training
from onnxfit.jobs.quantised import quantisation_notices, with_float_weights
from onnxfit.model.doubtful import weights_in_custom_operators
from onnxfit.model.edit import values_by_name
from onnxfit.model.network import Network
from onnxfit.model.quantisation import is_quantised
from onnxfit.model.selection import select_trained
from onnxfit.objectives.objective import Decision
from onnxfit.objectives.registry import decide
from onnxfit.objectives.request import Request
from onnxfit.training.compiling import compile_program
from onnxfit.training.rates.choice import choose_rates
from onnxfit.training.setup import Setup
from onnxfit.training.unmoved import doubtful_notices


def plan(spec: JobSpec, network: Network) -> Plan:
    request = Request(spec, adapted_for_training(network, spec.config), trains=True)
    decision = decide(request)
    config = with_frozen_statistics(resolved_config(spec.config, decision))
    config = _with_engine(config, decision)
    if config.early_stopping and decision.split.validation is None:
        detail = "`early_stopping` needs validation rows. Raise `validation_split`, or upload validation data."
        raise Refusal("invalid_config", detail, setting="validation_split")

    adapted, trained, notices = _adapt(spec, config, decision)
    adapted_decision = replace(decision, adapted=adapted)
    choice = own_choice(decision)
    steps = len(decision.split.training) // config.batch_size * config.epochs
    progress = Progress(epoch=0, epochs=config.epochs, step=0, steps=steps)
    tensors = tensor_fields(adapted, config, trained)
    draft = plan_of(request, adapted_decision, config, progress, notices, trained=trained, choice=choice, **tensors)
    if config.batchnorm.recalibrate_after:
        draft = with_recalibration(draft, adapted_decision)

    # Compiling shows what no reading of the graph does, such as a node that passes no gradient.
    setup = draft.setup(adapted, decision.split).at_one_shape()
    program = compile_program(setup)
    setup = replace(setup, config=with_fitting_engine(setup.config, program))
    rates = choose_rates(setup, program)
    notices = [*draft.notices, *scale_notices(setup, decision), *_remarks(setup, program), *rates.notices]
    chosen = {"config": rates.config, "head": rates.head, "data": draft.data | rates.data}
    checkpoint = checkpoint_kind(setup, program.state_shapes)
    return draft.model_copy(update=chosen | {"notices": notices, "checkpoint": checkpoint})


def _with_engine(config: Config, decision: Decision) -> Config:
    """An engine of one shape would pad every batch to the longest row."""
    if config.engine != "auto" or len(decision.split.training.one_of_each_shape()) == 1:
        return config
    able = next(name for name, engine in ENGINES.items() if engine.takes_several_shapes)
    return config.model_copy(update={"engine": able})


def _adapt(spec: JobSpec, config: Config, decision: Decision) -> tuple[Adapted, list[str], list[Notice]]:
    """Return the model with all of its adapters, the tensors to train, and what the user should know of both."""
    adapted = decision.adapted
    network = adapted.network
    for standardization in standardizations(config, decision):
        adapted = adapted.then(standardization)
    if config.lora:
        adapted, trained, notices = with_lora(adapted, decision.outputs, config, config.lora)
        return with_float_weights(adapted, trained), trained, notices

    if spec.trained_before is None:
        trained = select_trained(network, config, always=decision.adapted.added)
    else:
        known = values_by_name(network.model)  # it lacks the restored layers, which are added below
        trained = [name for name in spec.trained_before if name in known]
    trained = [name for name in trained if name not in decision.constants]
    notices = [*doubtful_notices(network, config), *weights_in_custom_operators(network)]

    adapted = with_float_weights(adapted, trained)
    notices += quantisation_notices(adapted)
    if folded := _folded_convolutions(config, replace(decision, adapted=adapted), trained):
        adapted = adapted.then(RestoredBatchNorm(convolutions=folded))
        trained = list(dict.fromkeys([*trained, *adapted.added]))
        notices.append(_restored_notice(folded))
    if spec.trained_before is None:
        ties, tie_notices = find_ties(adapted.network, trained)
        notices += tie_notices
        if ties:
            adapted = adapted.then(ties)
            trained = [name for name in trained if name not in ties.originals]
    return adapted, trained, notices


def _folded_convolutions(config: Config, decision: Decision, trained: list[str]) -> list[str]:
    settings = config.batchnorm
    if not settings.restore_folded or (settings.restore_folded == "auto" and settings.mode == "frozen"):
        return []
    if is_quantised(decision.adapted.network.model):  # batch statistics would leave the calibrated ranges
        return []
    probe = decision.probe
    shapes = {name: (shape[0] * config.rows_a_pass // probe.rows, *shape[1:]) for name, shape in probe.shapes.items()}
    everywhere = settings.restore_folded is True
    return find_folded(decision.adapted.network.model, trained, shapes, everywhere, decision.folded)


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
