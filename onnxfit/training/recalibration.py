"""Re-estimates running statistics as the moments of a whole dataset. No labels, no gradients.

A layer's input depends on the statistics of the layers before it. So the exact result takes a pass over the data for
each layer in turn. With fewer passes, each measures a run of layers, which normalise with their batch's statistics
meanwhile, as in training.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from onnxfit.compiler.backend import Backend
from onnxfit.compiler.batchnorm import AXES, channels_of
from onnxfit.compiler.lowerings.normalization import Moments, batch_normalization, standardize
from onnxfit.compiler.tensor import Tensor
from onnxfit.compiler.versions import ModelNode
from onnxfit.core.arrays import Array, Arrays
from onnxfit.core.errors import Refusal
from onnxfit.core.progress import Listener
from onnxfit.data.examples import Examples
from onnxfit.model.batchnorm.layer import Layer
from onnxfit.runtime.sessions import Device
from onnxfit.training.setup import Setup

# Activations that all passes together may produce by default: about a minute of a small CPU.
WORK_BUDGET = 2e10


@dataclass
class PooledMoments:
    """Chan's update, in float64: the variance of all values, not the mean of the batches' variances."""

    count: int = 0
    mean: Array | float = 0.0
    squares: Array | float = 0.0

    def add(self, count: int, mean: Array, variance: Array) -> None:
        total = self.count + count
        shift = mean - self.mean
        self.squares = self.squares + variance * count + shift**2 * (self.count * count / total)
        self.mean = self.mean + shift * (count / total)
        self.count = total


def choose_passes(setup: Setup) -> int:
    """Return the config's number of passes, or else as many as are quick."""
    if setup.config.batchnorm.recalibration_passes:
        return setup.config.batchnorm.recalibration_passes
    rows = setup.config.rows_a_pass
    forward = setup.forward(setup.network.inference_model)
    forward(forward.inputs_like(setup.training.first(1, setup.input_names), rows))
    activations = [x for x in forward.values.values() if x.value is None and x.static_shape is not None]
    work_a_pass = sum(x.size for x in activations) / rows * len(setup.training)
    return max(1, int(WORK_BUDGET // work_a_pass))


@dataclass(frozen=True)
class Recalibration:
    setup: Setup
    device: Device
    backend: Backend
    listener: Listener

    def run(self, tensors: Arrays, passes: int) -> Arrays:
        """Return new statistics for the job's updating layers, with `tensors` in place of the starting ones."""
        setup = self.setup
        settings = setup.config.batchnorm
        distinct = list(dict.fromkeys(layer.mean for layer in setup.updating))  # a layer may be called twice
        passes = min(len(distinct), passes)
        message = f"Recalibrating {len(distinct)} layers on {len(setup.training):,} rows in {passes} passes."
        if passes < len(distinct):
            message += f" `batchnorm.recalibration_passes` of {len(distinct)} would be exact, and slower."
        self.listener.log(message)

        statistics: Arrays = {}
        is_sample = settings.variance == "sample"
        for means in np.array_split(np.array(distinct), passes):
            layers = [layer for layer in setup.updating if layer.mean in means]
            statistics |= self.measure(tensors | statistics, layers, setup.training, len(layers) > 1, is_sample)
        if not all(np.isfinite(array).all() for array in statistics.values()):
            raise Refusal("diverged", "The model's activations are not finite on this data. Check the inputs' scale.")
        return statistics

    def measure(
        self, tensors: Arrays, layers: Sequence[Layer], examples: Examples, from_batch: bool, is_sample: bool = False
    ) -> Arrays:
        """Make one pass. `from_batch` says how the measured layers normalise meanwhile."""
        setup = replace(self.setup, tensors=self.setup.tensors | tensors)
        inputs = setup.input_names
        pooled = {layer.mean: PooledMoments() for layer in layers}
        meters: dict[int, Callable[[Arrays], None]] = {}
        for indices in self._batches(len(examples)):
            rows = len(indices)
            if rows not in meters:
                meters[rows] = self._meter(setup, layers, rows, from_batch, pooled)
            meters[rows](examples.batch(indices, inputs))
            self.listener.check_cancelled()

        statistics = {}
        for layer in layers:
            moments = pooled[layer.mean]
            if moments.count:
                divisor = max(1, moments.count - 1) if is_sample else moments.count
                shape = setup.tensors[layer.mean].shape
                statistics[layer.mean] = np.reshape(moments.mean, shape).astype(np.float32)
                statistics[layer.variance] = np.reshape(moments.squares / divisor, shape).astype(np.float32)
        return statistics

    def _batches(self, rows: int) -> list[Array]:
        """Shuffle the rows, since a batch of sorted data has skewed statistics.

        Each row is in exactly one batch, unless the model takes only one batch size. Then the last batch is filled up
        from the first.
        """
        order = np.random.default_rng(0).permutation(rows)
        if size := self.setup.batching.only_rows:
            return list(np.resize(order, (math.ceil(rows / size), size)))
        return np.array_split(order, math.ceil(rows / self.setup.config.rows_a_pass))

    def _meter(
        self, setup: Setup, layers: Sequence[Layer], rows: int, from_batch: bool, pooled: dict[str, PooledMoments]
    ) -> Callable[[Arrays], None]:
        """Return a function that adds a batch of this many rows to `pooled`."""
        taps: list[tuple[Layer, int, Moments]] = []

        def tap(layer: Layer, n: ModelNode) -> Tensor:
            x, (scale, bias, _, _) = channels_of(layer, n)
            y, moments = standardize(x, AXES, layer.epsilon, scale, bias)
            taps.append((layer, x.count(AXES), moments))
            return y.reshape(n.x.shape) if from_batch and x.count(AXES) > 1 else batch_normalization(n)

        overrides = {layer.name: partial(tap, layer) for layer in layers}
        forward = setup.forward(setup.network.inference_model, self.backend, overrides)
        inputs = forward.inputs_like(setup.training.first(1, setup.input_names), rows)
        forward(inputs)
        tensors = [x for _, _, moments in taps for x in (moments.estimate, moments.residue, moments.variance)]
        if not tensors:
            return lambda batch: None
        run = forward.runner(inputs, {f"moment{index}": x for index, x in enumerate(tensors)}, self.device)

        def meter(batch: Arrays) -> None:
            results = iter(result.astype(np.float64) for result in run(batch).values())
            for layer, count, _ in taps:
                estimate, residue, variance = next(results), next(results), next(results)
                pooled[layer.mean].add(count, estimate + residue, variance)

        return meter
