"""The job that measures a model on labelled data, and changes nothing."""

import math
from dataclasses import dataclass

import numpy as np
from onnx import helper

from onnxfit.adapters.adapter import Adapted
from onnxfit.adapters.scores import behind_argmax, behind_zipmap
from onnxfit.compiler.builder import Builder
from onnxfit.compiler.forward import Tensors
from onnxfit.compiler.tensor import FLOAT
from onnxfit.config.spec import JobSpec
from onnxfit.core.arrays import Arrays, Shape
from onnxfit.core.decided import Decided
from onnxfit.core.errors import Notice, Problem
from onnxfit.core.ports import Port
from onnxfit.jobs.deployed import label_output, probe_deployed, progress_over, reported_batches
from onnxfit.jobs.plan import Plan
from onnxfit.jobs.planning import plan_of, refuse_new_head
from onnxfit.jobs.results import describe_metrics, write_report
from onnxfit.jobs.run import Run
from onnxfit.model.classes import class_table
from onnxfit.model.inference import open_model
from onnxfit.model.network import Network
from onnxfit.objectives.objective import Decision, Objective
from onnxfit.objectives.registry import decide
from onnxfit.objectives.request import Request
from onnxfit.objectives.supervised.meter import label_column
from onnxfit.runtime.sessions import CPU, open_session, run_session


class OwnLabels(Decided):
    """A classifier's own choice of class. It need not be the one with the highest score, as in a kernel machine."""

    output: str
    scores: str
    table: list[str]


class Details(Decided):
    shapes: dict[str, Shape]
    """Of each output, for one batch."""
    own_labels: OwnLabels | None


def plan(spec: JobSpec, network: Network) -> Plan:
    refuse_new_head(spec.config)
    adapted = Adapted(network)
    if scores := behind_zipmap(network.model) or behind_argmax(network.model):
        adapted = adapted.then(scores)
    request = Request(spec, adapted, probe_deployed)
    decision = decide(request)

    probe = decision.probe
    split = decision.split
    notices = []
    if split.validation:
        rows = f"{len(split.validation):,} validation rows are measured, and the other {len(split.training):,} are not"
        notices.append(Notice("validation_evaluated", f"The {rows}."))
    config = spec.config.model_copy(update={"batch_size": probe.rows, "micro_batch_size": None, "loss": decision.loss})
    shapes = {name: form.shape for name, form in probe.forms.items() if form.shape}
    details = Details(shapes=shapes, own_labels=_own_labels(decision))
    progress = progress_over([split.validation or split.training], probe.rows)
    return plan_of(request, decision, config, progress, notices, details=details.model_dump(mode="json"))


def run(run: Run) -> None:
    setup = run.plan.open(run.spec)
    details = Details.model_validate(run.plan.details)
    labels = details.own_labels
    examples = setup.validation or setup.training
    outputs = [*setup.outputs, labels.output] if labels else setup.outputs
    model = open_model(setup.network.inference_model, outputs, run.device, run.folder)
    loss = _LossGraph(setup.objective, examples.first(setup.config.batch_size), details.shapes)

    run.listener.log(f"Evaluating {len(examples):,} rows in batches of {setup.config.batch_size}.")
    meter = setup.objective.meter()
    for batch, rows in reported_batches([examples], setup.config.batch_size, run.listener):
        results = [model({name: batch[column] for name, column in call.columns.items()}) for call in loss.calls]
        observed = loss.run(batch, results)
        if labels:
            chosen = [labels.table.index(str(label)) for label in results[0][labels.output].ravel().tolist()]
            observed[label_column(labels.scores)] = np.array(chosen)
        meter.add(observed, batch, rows)

    evaluation = meter.result()
    if math.isnan(evaluation.loss):
        detail = "The model's outputs are not finite on this data, so it has no metrics. Check the inputs' scale."
        raise Problem("model_does_not_run", detail)
    run.listener.measured({}, evaluation.headline(setup.objective.metrics()))
    metrics = describe_metrics(run, None, evaluation, "validation" if setup.validation else "dataset")
    run.listener.save(write_report(run, {"metrics": metrics}), 0)


def _own_labels(decision: Decision) -> OwnLabels | None:
    network = decision.adapted.network
    table = class_table(network.upload)
    ports = [Port.of(value) for value in network.model.graph.outputs]
    others = [port.name for port in ports if port.dtype is not None and not port.dtype.is_floating_point()]
    if table is None or not others or len(decision.outputs) != 1:
        return None
    (scores,) = decision.outputs
    probe = decision.probe
    results = open_model(network.inference_model, others, CPU)(decision.split.training.first(probe.rows))
    output = label_output(network.model, results, table)
    if output is None or probe.forms[scores].shape != (probe.rows, len(table)):
        return None
    return OwnLabels(output=output, scores=scores, table=table)


@dataclass(frozen=True)
class _Call:
    columns: dict[str, str]
    """The batch's column for each of the model's inputs."""
    outputs: Tensors
    """Inputs of the loss's graph, which stand for the model's outputs."""


class _LossGraph:
    """The objective's loss, behind a model that runs elsewhere."""

    def __init__(self, objective: Objective, batch: Arrays, shapes: dict[str, Shape]) -> None:
        g = Builder()
        self.calls: list[_Call] = []

        def forward(inputs: Tensors) -> Tensors:
            outputs = {name: g.input(g.fresh_name(), FLOAT, shape) for name, shape in shapes.items()}
            self.calls.append(_Call({name: column.name for name, column in inputs.items()}, outputs))
            return outputs

        columns = {name: g.input(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape) for name, x in batch.items()}
        observed = objective.loss(forward, columns).observed
        _, needed = g.needed_for(observed.values())
        self._columns = [name for name in columns if name in needed]
        stand_ins = [x for call in self.calls for x in call.outputs.values()]
        self._session = open_session(g.model([*map(columns.__getitem__, self._columns), *stand_ins], observed))

    def run(self, batch: Arrays, results: list[Arrays]) -> Arrays:
        feeds = {name: batch[name] for name in self._columns}
        for call, outputs in zip(self.calls, results, strict=True):
            feeds |= {x.name: outputs[name].astype(np.float32).reshape(x.shape) for name, x in call.outputs.items()}
        return run_session(self._session, feeds)
