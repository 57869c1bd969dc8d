"""Runs the very model.onnx that a job returns, through its real outputs, and holds it to the reported figures.

Those figures come from the compiled graph. Merging, writing, and the nodes behind the loss could all still go wrong.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx_ir as ir

from onnxfit.compiler.independence import RowCheck
from onnxfit.core.arrays import Array, Arrays
from onnxfit.core.errors import Fault, Notice, Refusal
from onnxfit.core.rows import rows_of
from onnxfit.core.uploads import ModelFiles
from onnxfit.jobs.choice import Choice
from onnxfit.jobs.deployed import Results, open_rows_first, with_row_axis
from onnxfit.jobs.loss_graph import DeployedLoss
from onnxfit.jobs.spool import spooled
from onnxfit.model.edit import name_of, values_by_name
from onnxfit.model.flow import inputs_needed_for
from onnxfit.model.load import load
from onnxfit.model.network import in_measured_form
from onnxfit.model.quantisation import is_quantised
from onnxfit.model.reference import TOLERANCE, has_16_bit, relative_error
from onnxfit.model.sampling import random_outputs
from onnxfit.model.two_files import sidecar_of
from onnxfit.model.weights import release_pages
from onnxfit.objectives.metrics import Metric, leading_metric
from onnxfit.objectives.supervised.meter import label_column
from onnxfit.runtime.sessions import CPU
from onnxfit.training.evaluation import Evaluator, Observer, measured_examples
from onnxfit.training.setup import Setup

_ROWS = 128
_NOTICEABLE = 0.02
_BEYOND_TIES = 0.1
"""Scores that saturate are tied, where the label is chosen in front of them."""
_REPORT_IT = "This is a fault in onnxfit; please report it. The checkpoint holds the training."


@dataclass(frozen=True)
class _Comparison:
    rows: int
    error: float
    """The largest relative error among the outputs that the figures rest on."""
    metric: Metric | None = None
    reported: float = 0
    actual: float = 0

    def falls_short(self, by: float) -> bool:
        """Tell whether the file's figure is worse: a share by this much, and any other by this share of itself."""
        if self.metric is None:
            return False
        loss = self.reported - self.actual if self.metric.better == "higher" else self.actual - self.reported
        return not loss <= by * (1 if self.metric.format == "percent" else abs(self.reported))

    def describe(self) -> str:
        finding = f"outputs that are {self.error:.2g} off those that were measured"
        if self.metric and self.falls_short(_NOTICEABLE):
            show = self.metric.show
            finding = f"{self.metric.label.lower()} {show(self.actual)} instead of {show(self.reported)}"
        return f"On {self.rows} rows, ONNX Runtime gives model.onnx {finding}."


@dataclass(frozen=True)
class FinalCheck:
    setup: Setup
    evaluator: Evaluator | None
    """None if the job has no figures. The model then only has to run."""
    choice: Choice | None
    folder: Path

    def confirm(self, path: Path, tensors: Arrays) -> list[Notice]:
        """Raise a `Fault` if the file is not the model that was measured with these tensors."""
        sidecar = sidecar_of(path) if sidecar_of(path).exists() else None
        model = load(ModelFiles(path, sidecar, scratch=self.folder), is_accepted=True).model()
        try:
            found = self._compare(model, tensors)
        except Refusal as failure:
            if self._upload_runs():
                raise Fault("result_mismatch", f"The trained model does not run. {failure} {_REPORT_IT}") from failure
            detail = f"model.onnx could not be tried, as this ONNX Runtime does not run the upload either. {failure}"
            return [Notice("unchecked", detail, about="result")]

        is_worse = found.falls_short(_NOTICEABLE)
        detail = found.describe()
        if has_16_bit(model) or is_quantised(model):  # its outputs never quite agree
            detail += " The job's figures are those of float32, and the model computes in fewer bits."
            return [Notice("result_differs", detail, about="result")] if is_worse else []

        if found.error > TOLERANCE:
            is_wrong = is_worse and self._agreed_at_the_start()
        elif self.choice and is_worse:
            is_wrong = found.falls_short(_BEYOND_TIES)
        else:
            return []
        if is_wrong:
            raise Fault("result_mismatch", f"{detail} {_REPORT_IT}")
        return [Notice("result_differs", detail, about="result")]

    def _agreed_at_the_start(self) -> bool:
        """An old runtime computes a few operators wrongly. That is no fault of the file."""
        return self._compare(self.setup.adapted.deployed_model, {}).error <= TOLERANCE

    def _upload_runs(self) -> bool:
        try:
            self._opened(self.setup.network.upload, [])(self.setup.training.first(1))
        except Refusal:
            return False
        return True

    def _compare(self, model: ir.Model, tensors: Arrays) -> _Comparison:
        setup = self.setup
        if random_outputs(model) or is_quantised(model):
            model = in_measured_form(model)
        size = setup.config.rows_a_pass
        sample = measured_examples(setup).sample(_ROWS, seed=0).in_quickest_order()
        compared = [*setup.objective.observed_values(), *setup.objective.checked_behind_loss()]
        if self.evaluator is None or not compared:
            release_pages(setup.network.model)
            self._opened(model, [])(sample.first(size))
            return _Comparison(size, 0)

        # These are the same rows, but may be cached features.
        as_measured = self.evaluator.examples.sample(_ROWS, seed=0).in_quickest_order()
        observe = self.evaluator.observer(tensors)
        reported, actual = setup.objective.meter(), setup.objective.meter()
        error = 0.0
        # The compiled graph and the file take turns, so that only the weights of one are in memory.
        with spooled((observe(twin) for twin, _ in as_measured.filled_batches(size)), self.folder) as measured:
            release_pages(setup.network.model)
            in_the_file = self._observer(model)
            batches = zip(sample.filled_batches(size), as_measured.filled_batches(size), measured, strict=True)
            for (batch, rows), (twin, _), observed in batches:
                outputs = in_the_file(batch)
                outputs |= {name: _like(observed[name], outputs[name]) for name in compared}
                error = max([error, *(relative_error(outputs[name], observed[name]) for name in compared)])
                reported.add(observed, twin, rows)
                actual.add(observed | outputs, twin, rows)

        metrics = setup.objective.metrics()
        expected, found = reported.result().headline(metrics), actual.result().headline(metrics)
        metric = leading_metric(metrics, expected)
        if metric is None:
            return _Comparison(len(sample), error)
        return _Comparison(len(sample), error, metric, expected[metric.name], found.get(metric.name, math.nan))

    def _observer(self, model: ir.Model) -> Observer:
        """Return a function from a batch to what the file gives in place of what was measured."""
        setup, choice = self.setup, self.choice
        if setup.objective.checked_behind_loss():
            loss = DeployedLoss(setup.objective, self._opened(model, setup.outputs), dict.fromkeys(setup.outputs))
            return lambda batch: loss.observe(batch)[0]

        values = setup.objective.observed_values()
        run = self._opened(model, [*values.values(), *([choice.label] if choice else [])])

        def observe(batch: Arrays) -> Arrays:
            results = run(batch)
            outputs = {name: results[value] for name, value in values.items()}
            if choice and choice.scores:
                labels = with_row_axis(results[choice.label], rows_of(batch))
                outputs[label_column(choice.scores)] = choice.indices(labels)
            return outputs

        return observe

    def _opened(self, model: ir.Model, inner_values: Sequence[str]) -> Callable[[Arrays], Results]:
        """Return a function from a batch of any size to these values, which also runs all of the model's outputs."""
        batching = self.setup.batching
        run = open_rows_first(model, [*self._real_outputs(model), *inner_values], batching, CPU, self.folder)

        def run_in_groups(batch: Arrays) -> Results:
            rows = len(next(iter(batch.values())))
            size = batching.own_rows or RowCheck(batching.layout).own_rows(model, batch) or rows
            groups = np.resize(np.arange(rows), (math.ceil(rows / size), size))
            parts = [run({name: column[group] for name, column in batch.items()}) for group in groups]
            if len(parts) == 1 and size == rows:
                return parts[0]
            return {name: np.concatenate([with_row_axis(x[name], size) for x in parts])[:rows] for name in inner_values}

        return run_in_groups

    def _real_outputs(self, model: ir.Model) -> list[str]:
        """Leave out an output that needs an input which the job had no use for, and so no data."""
        deployed = self.setup.adapted.deployed_model
        values = values_by_name(deployed)
        wanted = [values[name] for name in self.setup.outputs if name in values]
        fed = {value.name for value in inputs_needed_for(deployed.graph, wanted)}
        needs = {name_of(y): {x.name for x in inputs_needed_for(model.graph, [y])} for y in model.graph.outputs}
        return [name for name, inputs in needs.items() if inputs <= fed]


def _like(measured: Array, result: Array) -> Array:
    return np.asarray(result, measured.dtype).reshape(measured.shape)
