"""Finds a way to run a model on the wanted number of rows, and checks the compiled graph against the model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from onnxfit.compiler.forward import FREE_BATCH, Batching, Forward
from onnxfit.core.arrays import Array, Arrays
from onnxfit.core.errors import Notice, Refusal
from onnxfit.core.ports import Port
from onnxfit.model.flow import data_inputs
from onnxfit.model.quantisation import is_quantised
from onnxfit.model.reference import confirm, relative_error
from onnxfit.runtime.errors import runtime_errors_refused

_PROBE_ROWS = 3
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

    def predict(self, feeds: Arrays, rows: int | None = None) -> Arrays:
        """Return the outputs for the feeds, computed `rows` at a time."""
        total = len(next(iter(feeds.values())))
        rows = rows or total
        forward = Forward(self.model, self.outputs, self.tensors, self.batching)
        inputs = forward.inputs_like(feeds, rows)
        outputs = forward(inputs)
        batches = [{name: x[start : start + rows] for name, x in feeds.items()} for start in range(0, total, rows)]
        with runtime_errors_refused():
            parts = list(map(forward.runner(inputs, outputs), batches))
        return {name: _joined([part[name] for part in parts]) for name in self.outputs}


@dataclass(frozen=True)
class Fit:
    batching: Batching
    results: Arrays
    """The outputs on the first rows of the data."""
    notices: list[Notice]


def fixed_rows(model: ir.Model, feeds: Arrays) -> int | None:
    """Return the batch size that the fed inputs declare, if they declare one."""
    ports = [Port.of(value) for value in data_inputs(model.graph) if value.name in feeds]
    return next((port.fixed_batch for port in ports if port.fixed_batch), None)


def fit_batch(plain: Compiled, sample: Callable[[int], Arrays], rows: int, draws: bool) -> Fit:
    """`sample` gives the first rows of the data.

    `draws` says that training has random nodes whose shape is a constant, which inference does not show.
    """
    if fixed := fixed_rows(plain.model, sample(1)):
        return _lift(plain, sample, rows, fixed, draws)

    # A batch that is declared free is often baked in as 1 all the same.
    feeds = sample(min(rows, _PROBE_ROWS))
    try:
        results = plain.predict(feeds)
    except Refusal as refusal:
        try:
            return _lift(plain, sample, rows, 1, draws)
        except Refusal:
            raise refusal from None
    if rows > 1 and any(result.size > 1 and len(result) == 1 for result in results.values()):
        return _lift(plain, sample, rows, 1, draws)
    return Fit(FREE_BATCH, results, _confirm(plain, feeds, results))


def _lift(plain: Compiled, sample: Callable[[int], Arrays], rows: int, own_rows: int, draws: bool) -> Fit:
    """Take the first way to run more than `own_rows` that gives what the model gives group by group."""
    notices = _confirm(plain, sample(own_rows), plain.predict(sample(own_rows)))
    more_rows = own_rows * _PROBE_ROWS
    feeds = sample(more_rows)
    expected = plain.predict(feeds, own_rows)

    tolerance = _QUANTISED_TOLERANCE if is_quantised(plain.model) else _ROW_BY_ROW_TOLERANCE
    rebatched = Batching(baked_rows=own_rows)
    for batching in (rebatched, FREE_BATCH) if draws else (FREE_BATCH, rebatched):
        try:
            results = replace(plain, batching=batching).predict(feeds)
        except Refusal:
            continue
        if all(_same_rows(results[name], expected[name], more_rows, tolerance) for name in plain.outputs):
            return Fit(batching, expected, notices)

    if own_rows != rows:
        detail = f"The model works only on batches of {own_rows}, so it runs at that size instead of {rows}."
        notices.append(Notice("fixed_batch", f"{detail} Export it with a free batch axis to lift this."))
    return Fit(Batching(only_rows=own_rows), expected, notices)


def _confirm(plain: Compiled, feeds: Arrays, results: Arrays) -> list[Notice]:
    return confirm(plain.model, feeds, results, _SUBJECT, lambda names: replace(plain, outputs=names).predict(feeds))


def _joined(parts: list[Array]) -> Array:
    return parts[0] if len(parts) == 1 else np.concatenate([np.atleast_1d(part) for part in parts])


def _same_rows(actual: Array, expected: Array, rows: int, tolerance: float) -> bool:
    return actual.shape[:1] == (rows,) and relative_error(actual.ravel(), expected.ravel()) <= tolerance
