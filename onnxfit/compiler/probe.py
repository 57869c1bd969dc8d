"""Finds a way to run a model on the wanted number of rows, and checks the compiled graph against the model."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from onnxfit.compiler.branches import branches_on
from onnxfit.compiler.forward import FREE_BATCH, Batching, Forward
from onnxfit.compiler.independence import PROBE_ROWS, RowCheck, probe_batches
from onnxfit.compiler.probe_weights import find_repeated, in_place_of_zeros
from onnxfit.core.arrays import Array, Arrays
from onnxfit.core.errors import Notice, Problem, Refusal, listing
from onnxfit.core.rows import FIRST, NOWHERE, RowLayout, rows_of
from onnxfit.model.quantisation import is_quantised
from onnxfit.model.reference import confirm, relative_error
from onnxfit.runtime.errors import runtime_errors_refused
from onnxfit.runtime.probe_memory import probe_options, run_probe
from onnxfit.runtime.sessions import node_failures_explained

_ROW_BY_ROW_TOLERANCE = 1e-4  # both sides run the same kernels
_QUANTISED_TOLERANCE = 5e-2  # rounding moves a value here and there by a whole step
_SUBJECT = "The compiled graph"


@dataclass(frozen=True)
class Compiled:
    """A model's compiled forward pass, to be run once or twice on the CPU."""

    model: ir.Model
    outputs: Sequence[str]
    tensors: Arrays
    batching: Batching = FREE_BATCH

    def predict(self, feeds: Arrays) -> Arrays:
        run, _ = self.open(feeds, rows_of(feeds))
        return run(feeds)

    def open(self, example: Arrays, rows: int) -> tuple[Callable[[Arrays], Arrays], list[str]]:
        """Return a function of batches of this size, and the outputs whose shape depends on the data."""
        forward = Forward(self.model, self.outputs, self.tensors, self.batching)
        inputs = forward.inputs_like(example, rows)
        outputs = forward(inputs)
        with runtime_errors_refused():
            runner = forward.runner(inputs, outputs, options=probe_options())

        def run(batch: Arrays) -> Arrays:
            try:
                with runtime_errors_refused(), node_failures_explained():
                    return run_probe(runner, batch)
            except Problem as problem:  # at this point, the request can still be refused
                raise Refusal(problem.code, problem.detail, upload="model") from problem

        return run, [name for name, tensor in outputs.items() if tensor.static_shape is None]


@dataclass(frozen=True)
class Fit:
    batching: Batching
    results: Arrays
    """The outputs on the first rows of the data."""
    notices: list[Notice]


@dataclass(frozen=True)
class Rows:
    """Each gives as many rows of the data as it is asked for."""

    first: Callable[[int], Arrays]
    varied: Callable[[int], Arrays]
    """These differ from each other."""


@dataclass(frozen=True)
class _Trial:
    """The model at one batch size."""

    rows: int
    run: Callable[[Arrays], Arrays]
    """Gives the outputs as the model has them."""
    layout: RowLayout
    mixed: list[str]
    """The outputs in which a row depends on the others, although they need not."""

    def predict(self, feeds: Arrays) -> Arrays:
        """Return the outputs with their rows first, computed a batch at a time."""
        starts = range(0, rows_of(feeds), self.rows)
        parts = [self.run({name: x[start : start + self.rows] for name, x in feeds.items()}) for start in starts]
        return {name: _joined([self.layout.rows_first(name, x[name], self.rows) for x in parts]) for name in parts[0]}

    def confirm(self, plain: Compiled, feeds: Arrays) -> list[Notice]:
        def inner(names: Sequence[str]) -> Arrays:
            return replace(plain, outputs=names).predict(feeds)

        return confirm(plain.model, self.layout.feeds(feeds), self.run(feeds), _SUBJECT, inner)


def fit_batch(plain: Compiled, sample: Rows, rows: int, draws: bool, check: RowCheck) -> Fit:
    """`draws` says that training has random nodes whose shape is a constant, which inference does not show."""
    plain = replace(plain, batching=Batching(layout=check.layout))

    def trial_at(size: int) -> _Trial:
        return _try(plain, sample, size, check)

    branches = branches_on(plain.model, sample.first(1), set(plain.outputs) - set(check.by_design))
    if fixed := check.own_rows(plain.model, sample.first(1)):
        trial = trial_at(fixed)
        if trial.mixed:
            raise _mixed_in_fixed_batch(trial)
        return _lift(plain, trial, sample, rows, draws, may_be_free=not branches)

    # A batch that is declared free is often baked in as 1 all the same.
    try:
        trial = trial_at(PROBE_ROWS)
    except Refusal as refusal:
        try:
            return _lift(plain, trial_at(1), sample, rows, draws, may_be_free=not branches)
        except Refusal:
            raise refusal from None
    if trial.mixed:
        return _row_by_row(plain, trial, trial_at, sample, rows)
    if branches:  # each row takes its own branch, unless the model cannot be rebatched
        with suppress(Refusal):
            fit = _lift(plain, trial_at(1), sample, rows, draws, may_be_free=False)
            if fit.batching.baked_rows:
                return fit
    feeds = sample.first(PROBE_ROWS)
    places = {name: trial.layout.place(name) for name in plain.outputs}
    is_one_row = any(places[name].merged_behind and len(x) == 1 for name, x in trial.run(feeds).items())
    if is_one_row or (rows == 1 and set(places.values()) != {FIRST}):  # a lone row's axis may be squeezed away
        return _lift(plain, trial_at(1), sample, rows, draws)
    return Fit(Batching(layout=trial.layout), trial.predict(feeds), trial.confirm(plain, feeds))


def _try(plain: Compiled, sample: Rows, rows: int, check: RowCheck) -> _Trial:
    run, ragged = plain.open(sample.first(1), rows)
    batches = probe_batches(sample.varied, rows)
    awake = in_place_of_zeros(plain.tensors, rows)

    def placed_with(weights: Arrays) -> tuple[RowLayout, list[str]]:
        results = [run(batch | awake | weights) for batch in batches]
        return check.place_outputs([{name: x[name] for name in x if name not in ragged} for x in results], rows)

    layout, mixed = placed_with({})
    if not mixed and check.own_rows(plain.model, batches[0]):
        repeated = find_repeated(plain.tensors, rows, lambda weights: bool(placed_with(weights)[1]))
        layout = replace(layout, repeated_weights=repeated)
    return _Trial(rows, run, layout, mixed)


def _lift(plain: Compiled, trial: _Trial, sample: Rows, rows: int, draws: bool, may_be_free: bool = True) -> Fit:
    """Take the first way to run more rows than the trial's that gives what the model gives group by group."""
    own_rows = trial.rows
    notices = trial.confirm(plain, sample.first(own_rows))
    more_rows = own_rows * (PROBE_ROWS if own_rows < PROBE_ROWS else 2)  # the probe's memory grows with its rows
    feeds = sample.varied(more_rows)
    expected = trial.predict(feeds)

    tolerance = _QUANTISED_TOLERANCE if is_quantised(plain.model) else _ROW_BY_ROW_TOLERANCE
    ways = [Batching(baked_rows=own_rows, layout=trial.layout)]
    if may_be_free and NOWHERE not in trial.layout.places.values():
        ways.insert(1 if draws else 0, Batching(declared_rows=own_rows, layout=trial.layout))
    for batching in ways:
        try:
            results = replace(plain, batching=batching).predict(feeds)
        except Refusal:
            continue
        if all(_same_rows(results[name], expected[name], more_rows, tolerance) for name in plain.outputs):
            return Fit(batching, expected, notices)

    if own_rows != rows:
        detail = f"The model works only on batches of {own_rows}, so it runs at that size instead of {rows}."
        notices.append(Notice("fixed_batch", f"{detail} Export it with a free batch axis to lift this."))
    return Fit(Batching(only_rows=own_rows, layout=trial.layout), expected, notices)


def _row_by_row(plain: Compiled, together: _Trial, trial_at: Callable[[int], _Trial], sample: Rows, rows: int) -> Fit:
    cause = f"In {listing(together.mixed)}, a row depends on the other rows of its batch"
    try:
        fit = _lift(plain, trial_at(1), sample, rows, draws=False, may_be_free=False)
    except Refusal as refusal:
        if refusal.setting:
            raise
        detail = f"{cause}, and the model does not run on one row alone. {refusal.detail}"
        raise Refusal("rows_mixed", detail, upload="model") from refusal
    detail = (
        f"{cause}. So each row is computed alone, and the model must be run on one row at a time to give the same. "
        "If its rows lie on another axis, set `data.batch_axes`."
    )
    return replace(fit, notices=[Notice("rows_mixed", detail), *fit.notices])


def _mixed_in_fixed_batch(trial: _Trial) -> Refusal:
    detail = (
        f"The model takes {trial.rows} rows at a time, and in {listing(trial.mixed)} a row depends on the others, or "
        "has no part of its own. If the rows lie on another axis, or an input is one row, set `data.batch_axes`. "
        "If the output is a loss, set `loss` to `output`."
    )
    return Refusal("rows_mixed", detail, setting="data.batch_axes", upload="model")


def _joined(parts: list[Array]) -> Array:
    return parts[0] if len(parts) == 1 else np.concatenate([np.atleast_1d(part) for part in parts])


def _same_rows(actual: Array, expected: Array, rows: int, tolerance: float) -> bool:
    return actual.shape[:1] == (rows,) and relative_error(actual.ravel(), expected.ravel()) <= tolerance
