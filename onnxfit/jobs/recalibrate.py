"""The job that only re-estimates BatchNormalization's running statistics. Labels are a bonus: they give metrics."""

from dataclasses import replace

from onnxfit.adapters.adapter import Adapted
from onnxfit.config.spec import JobSpec
from onnxfit.core.errors import Notice, Refusal
from onnxfit.engines.checkpoint import write_checkpoint
from onnxfit.engines.factory import backend_of
from onnxfit.engines.state import State
from onnxfit.jobs.checkpoint_size import checkpoint_kind
from onnxfit.jobs.pictures import Gallery
from onnxfit.jobs.plan import Plan
from onnxfit.jobs.planning import NO_STEPS, plan_of, refuse_new_head, resolved_config, tensor_fields, with_recalibration
from onnxfit.jobs.results import Results, write_results
from onnxfit.jobs.run import Run
from onnxfit.jobs.verdicts import worse_than_baseline
from onnxfit.model.edit import name_of
from onnxfit.model.network import Network
from onnxfit.model.selection import select_trained
from onnxfit.objectives.objective import Decision
from onnxfit.objectives.registry import decide
from onnxfit.objectives.request import Request
from onnxfit.objectives.supervised.pairing import NoTargets
from onnxfit.objectives.unlabelled import Unlabelled
from onnxfit.training.evaluation import Evaluator
from onnxfit.training.recalibration import Recalibration
from onnxfit.training.resume import CHECKPOINT


def plan(spec: JobSpec, network: Network) -> Plan:
    refuse_new_head(spec.config)
    if not network.running_layers:
        detail = (
            "The model has no running statistics to recalibrate. Exporters fold BatchNormalization into the weights "
            "by default: export it again with `optimize=False` (`do_constant_folding=False` in PyTorch's legacy "
            "exporter), or fine-tune it, which restores the folded layers."
        )
        raise Refusal("no_running_statistics", detail, upload="model")
    layers = {layer.name for layer in network.running_layers}
    normalised = [name_of(node.outputs[0]) for node in network.inference_model.graph if node.name in layers]
    request = Request(spec, Adapted(network), needs_labels=False, inner_values=normalised)
    decision = _decide(request)

    config = resolved_config(spec.config, decision)
    # Nothing is trained, but a layer whose scale and bias are frozen keeps its statistics here too.
    tensors = tensor_fields(decision.adapted, config, select_trained(network, config))
    draft = with_recalibration(plan_of(request, decision, config, NO_STEPS, [], **tensors), decision)
    return draft.model_copy(update={"checkpoint": checkpoint_kind(draft.setup(decision.adapted, decision.split), {})})


def run(run: Run) -> None:
    setup = run.plan.open(run.spec)
    backend = backend_of(run.engine, run.device)
    recalibration = Recalibration(setup, run.device, backend, run.listener)
    state = State({}, recalibration.run({}, run.plan.recalibration_passes))
    evaluator = before = after = None
    verdicts = []
    gallery = Gallery.of_result(run, setup)
    if setup.objective.metrics():
        evaluator = Evaluator(setup, backend, run.device, run.listener.check_cancelled)
        before = evaluator.of_tensors({})
        after = evaluator.of_tensors(state.tensors, watch=gallery.add)
        run.listener.measured(setup.headline(before), setup.headline(after))
        verdicts = worse_than_baseline(setup, before, after)
    files = write_results(run, setup, evaluator, Results(state, before, after, verdicts=verdicts)) | gallery.write()
    files[CHECKPOINT] = run.folder / CHECKPOINT
    write_checkpoint(state, files[CHECKPOINT], setup.tensors if run.plan.checkpoint == "whole" else None)
    run.listener.save(files, 0)


def _decide(request: Request) -> Decision:
    try:
        return decide(request)
    except NoTargets:
        return Unlabelled.decide(request)
    except Refusal as refusal:
        decision = Unlabelled.decide(request)
        notice = Notice("labels_unused", f"The job has no metrics. {refusal.detail}")
        return replace(decision, notices=[*decision.notices, notice])
