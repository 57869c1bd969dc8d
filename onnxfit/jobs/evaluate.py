"""The job that measures a model on labelled data, and changes nothing."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from onnxfit.adapters.adapter import Adapted
from onnxfit.adapters.scores import behind_integers, behind_zipmap
from onnxfit.config.loss import LossConfig
from onnxfit.config.spec import JobSpec
from onnxfit.core.arrays import Arrays, Shape
from onnxfit.core.decided import Decided
from onnxfit.core.errors import Notice, Problem, Refusal
from onnxfit.jobs.choice import Choice, find_choice
from onnxfit.jobs.deployed import open_rows_first, probe_deployed, progress_over, reported_batches, with_row_axis
from onnxfit.jobs.loss_graph import DeployedLoss
from onnxfit.jobs.pictures import Gallery
from onnxfit.jobs.plan import Plan
from onnxfit.jobs.planning import plan_of, refuse_new_head
from onnxfit.jobs.results import describe_metrics, write_report
from onnxfit.jobs.run import Run
from onnxfit.model.classes import class_table
from onnxfit.model.network import Network
from onnxfit.objectives.metrics import LOSS
from onnxfit.objectives.objective import Decision
from onnxfit.objectives.own_label import OwnLabel, label_texts
from onnxfit.objectives.padding import measured_rows
from onnxfit.objectives.provenance import recorded_losses
from onnxfit.objectives.registry import decide
from onnxfit.objectives.request import Request
from onnxfit.objectives.supervised.advice import without_new_head
from onnxfit.objectives.supervised.meter import label_column
from onnxfit.objectives.text.objective import TextObjective
from onnxfit.training.setup import Setup


class Details(Decided):
    shapes: dict[str, Shape]
    """Of each output, for one batch."""
    choice: Choice | None
    """The model's own label, which counts in place of the highest score."""


def plan(spec: JobSpec, network: Network) -> Plan:
    refuse_new_head(spec.config)
    config = spec.config
    losses = recorded_losses(network.model)
    if losses and config.loss == "auto":
        config = config.model_copy(update={"loss": losses})
    adapted = Adapted(network)
    if scores := behind_zipmap(network.model) or behind_integers(network.model):
        adapted = adapted.then(scores)
        config = scores.renamed_in(config, adapted.network.model)
    spec = replace(spec, config=config)
    request = Request(spec, adapted, probe_deployed, as_deployed=True)
    decision, choice = _decide(request)

    probe = decision.probe
    split = decision.split
    notices = []
    if split.validation:
        rows = f"{len(split.validation):,} validation rows are measured, and the other {len(split.training):,} are not"
        notices.append(Notice("validation_evaluated", f"The {rows}."))
    config = spec.config.model_copy(update={"batch_size": probe.rows, "micro_batch_size": None, "loss": decision.loss})
    shapes = {name: form.shape for name, form in probe.forms.items() if form.shape is not None}
    details = Details(shapes=shapes, choice=choice)
    measured = measured_rows(decision.objective, split.validation or split.training, probe.batching)
    progress = progress_over(measured.in_quickest_order(), probe.rows)
    return plan_of(request, decision, config, progress, notices, details=details.model_dump(mode="json"))


def run(run: Run) -> None:
    setup = run.plan.open(run.spec)
    examples = measured_rows(setup.objective, setup.validation or setup.training, setup.batching)
    size = setup.config.batch_size
    observe = _observer(run, setup)

    run.listener.log(f"Evaluating {len(examples):,} rows in batches of {size}.")
    meter = setup.objective.meter()
    gallery = Gallery(run, setup.validation or setup.training, "validation rows" if setup.validation else "rows")
    for batch, rows in reported_batches(examples.in_quickest_order(), size, run.listener):
        observed = observe(batch)
        meter.add(observed, batch, rows)
        gallery.add(observed, batch, rows)
    evaluation = meter.result()
    figures = evaluation.headline(setup.objective.metrics())

    if math.isnan(evaluation.loss):
        detail = "The model's outputs are not finite on this data, so it has no metrics. Check the inputs' scale."
        raise Problem("model_does_not_run", detail)
    if len(figures) <= 1 < len(setup.objective.metrics()):
        raise Problem("missing_target", "Every label is the one that means unlabelled, so nothing was measured.")
    notices = []
    if math.isinf(evaluation.loss):
        notices.append(Notice("outputs_not_finite", "The loss is infinite, as some of the model's outputs are."))
        run.listener.warn(notices[0].code, notices[0].detail)
    run.listener.measured({}, figures)
    metrics = describe_metrics(run, None, evaluation, "validation" if setup.validation else "dataset")
    # The first release's command line reads `before` wherever there is an `after`.
    run.listener.save(write_report(run, {"metrics": metrics | {"before": {}}}, notices) | gallery.write(), 0)


def _decide(request: Request) -> tuple[Decision, Choice | None]:
    """A model that chooses a class itself is judged by that choice. Its scores count only where they agree with it."""
    if request.text or request.detector:
        return decide(request), None
    has_label = any(port.dtype is not None and not port.dtype.is_floating_point() for port in request.needs.outputs)
    if not has_label:
        return decide(request), None
    try:
        by_label = OwnLabel.decide(request)
    except Refusal as refusal:
        if refusal.code == "label_out_of_range" and class_table(request.network.upload):
            raise without_new_head(refusal) from None
        return decide(request), None  # the targets are not classes, or no output is a label

    choice = find_choice(by_label)
    if choice is None or choice.scores is None:
        is_asked_for_more = choice is None or request.spec.config.loss != "auto"
        return (decide(request) if is_asked_for_more else by_label), None
    if request.spec.config.loss == "auto":
        config = request.spec.config.model_copy(update={"loss": {choice.scores: LossConfig()}})
        request = replace(request, spec=replace(request.spec, config=config))
    decision = decide(request)
    return decision, choice if choice.scores in decision.outputs else None


def _observer(run: Run, setup: Setup) -> Callable[[Arrays], Arrays]:
    """Return a function from a batch to what the objective's meter reads."""
    details = Details.model_validate(run.plan.details)
    choice = details.choice
    size = setup.config.batch_size
    outputs = [*details.shapes, choice.label] if choice else list(details.shapes)
    model = open_rows_first(setup.network.inference_model, outputs, setup.batching, run.device, run.folder)
    if LOSS not in setup.objective.metrics():
        return lambda batch: {name: with_row_axis(result, size) for name, result in model(batch).items()}
    has_one_shape = not isinstance(setup.objective, TextObjective)
    loss = DeployedLoss(setup.objective, model, details.shapes if has_one_shape else dict.fromkeys(details.shapes))

    def observe(batch: Arrays) -> Arrays:
        observed, results = loss.observe(batch)
        if choice and choice.scores:
            texts = label_texts(with_row_axis(results[choice.label], size))
            observed[label_column(choice.scores)] = np.array([choice.table.index(text) for text in texts])
        return observed

    return observe
