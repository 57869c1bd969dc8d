"""Tells what an output's numbers are: logits, chances, or their logarithms. All kinds of job share the rule.

The graph decides wherever it can, and the probe must bear it out. Where the graph gives only a loose bound, as for
e / Σe or an operator that is not known, the model is run on some rows.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum

import numpy as np

from onnxfit.core.arrays import Array
from onnxfit.core.errors import Refusal
from onnxfit.data.examples import Examples
from onnxfit.model.class_outputs import source_of
from onnxfit.model.edit import values_by_name
from onnxfit.model.inference import open_model
from onnxfit.model.network import Network
from onnxfit.model.ranges import MOVING, range_of
from onnxfit.objectives.probing import Probe
from onnxfit.runtime.sessions import CPU

_SLACK = 1e-2
"""Quantising, or an epsilon that keeps a logarithm finite, leads a little out of the range."""
_SAMPLE_ROWS = 64
_ENOUGH_VALUES = 100_000
_DISTORTIONS = (-3, 10)


class Scale(Enum):
    LOGIT = "any number"
    ONE_SIDED = "never below 0"
    SIGMOID = "a chance that comes straight from a Sigmoid"
    CHANCE = "from 0 to 1"
    LOG_CHANCE = "never above 0"
    SHARE = "parts of a fixed whole other than 1, such as percentages"

    @property
    def is_chance(self) -> bool:
        return self in (Scale.SIGMOID, Scale.CHANCE)

    @property
    def threshold(self) -> float:
        """The value above which a lone score means yes."""
        if self is Scale.LOG_CHANCE:
            return math.log(0.5)
        return 0.5 if self.is_chance else 0


def scale_of(network: Network, name: str, probe: Probe, inputs: Examples) -> Scale:
    """`name` is a value that was probed."""
    value = values_by_name(network.inference_model)[name]
    bounds = range_of(value)
    probed = probe.results[name]
    if bounds.is_within(0, 1, _SLACK) and _are_chances(probed):
        last = source_of(value, (*MOVING, "Clip")).producer()
        return Scale.SIGMOID if last and last.op_type in ("Sigmoid", "QLinearSigmoid") else Scale.CHANCE
    if bounds.high <= _SLACK and bounds.low == -math.inf and not (probed > _SLACK).any():
        return Scale.LOG_CHANCE
    if (bounds.is_tight and bounds.low < 0) or (probed < -_SLACK).any():
        return Scale.LOGIT
    if bounds.is_tight and bounds.high == math.inf:
        return Scale.ONE_SIDED

    seen = [probed.reshape(len(probed), -1)] if probed.ndim else []
    for values in _sampled(network, name, probe, inputs):
        if (values < -_SLACK).any():
            return Scale.LOGIT
        seen.append(values)
    if len(seen) > 1 and not bounds.is_tight and all(map(_are_chances, seen)):
        return Scale.CHANCE
    if _have_one_total(seen):
        return Scale.SHARE
    return Scale.ONE_SIDED if bounds.low >= 0 else Scale.LOGIT


def _are_chances(values: Array) -> bool:
    return not ((values < -_SLACK) | (values > 1 + _SLACK)).any()


def _have_one_total(batches: list[Array]) -> bool:
    if not batches or batches[0].shape[1] < 2:
        return False
    totals = np.concatenate([values.sum(axis=1, dtype=float) for values in batches])
    totals = totals[np.isfinite(totals)]
    return len(totals) > 1 and totals[0] > 0 and np.allclose(totals, totals[0], rtol=1e-3, atol=0)


def _sampled(network: Network, name: str, probe: Probe, inputs: Examples) -> Iterator[Array]:
    """Yield the value on some rows, each flat. Distorted rows are among them, so that a small file does not decide."""
    model = network.inference_model
    layout = probe.batching.layout
    rows = probe.batching.own_rows or min(probe.rows, 4)
    count = 0
    with suppress(Refusal):  # an old runtime may not load what the compiler takes
        run = open_model(model, [name], CPU)
        for batch, _ in inputs.sample(_SAMPLE_ROWS, seed=0).filled_batches(rows):
            for factor in (1, *_DISTORTIONS):
                with suppress(Refusal):  # a float may be used as an index
                    distorted = {key: x * factor if x.dtype.kind == "f" else x for key, x in batch.items()}
                    values = layout.rows_first(name, run(layout.feeds(distorted))[name], rows)
                    count += values.size
                    yield values.reshape(rows, -1)
            if count > _ENOUGH_VALUES:
                return
