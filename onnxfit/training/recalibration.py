"""Re-estimates running statistics as the moments of a whole dataset. No labels, no gradients.

A layer's input depends on the statistics of the layers before it. So the exact result takes a pass over the data for
each layer in turn. With fewer passes, each measures a run of layers, which normalise with their batch's statistics
meanwhile, as in training.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import onnx_ir as ir

from onnxfit.compiler.backend import Backend
from onnxfit.compiler.batchnorm import AXES, channels_of
from onnxfit.compiler.forward import Forward
from onnxfit.compiler.lowerings.normalization import Moments, batch_normalization, standardize
from onnxfit.compiler.tensor import Tensor
from onnxfit.compiler.versions import ModelNode
from onnxfit.core.arrays import Array, Arrays
from onnxfit.data.examples import Examples
from onnxfit.model.batchnorm.layer import Layer
from onnxfit.runtime.sessions import Device

# Activations that all passes together may produce by default: about a minute of a small CPU.
WORK_BUDGET = 2e10


@dataclass
class PooledMoments:
    """Chan's update, in float64: the variance of all values, not the mean of the batches' variances."""

    count: int = 0
    mean: Array | float = 0.0
    squares: Array | float = 0.0

    def add(self, count: int, mean: Array, variance: Array) -> None:
        total, shift = self.count + count, mean - self.mean
        self.squares = self.squares + variance * count + shift**2 * (self.count * count / total)
        self.mean = self.mean + shift * (count / total)
        self.count = total


@dataclass(frozen=True)
class Recalibration:
    model: ir.Model
    forward: Forward
    data: Examples
    batch_size: int
    device: Device
    backend: Backend
    on_batch: Callable[[], None] = lambda: None

    def affordable_passes(self, state: Arrays, layers: Sequence[Layer]) -> int:
        rows = self.forward.only_rows or self.batch_size
        tensors = self.forward.trace(self.model, rows, state).values.values()
        per_row = sum(t.size for t in tensors if t.value is None and t.static_shape is not None) / rows
        return int(np.clip(WORK_BUDGET // (per_row * len(self.data)), 1, len({layer.mean for layer in layers})))

    def run(self, state: Arrays, layers: Sequence[Layer], passes: int, sample_variance: bool) -> Arrays:
        """The new statistics of the layers."""
        distinct, statistics = list(dict.fromkeys(layer.mean for layer in layers)), dict[str, Array]()
        for run in np.array_split(np.array(distinct), min(passes, len(distinct))):
            measured = [layer for layer in layers if layer.mean in run]
            statistics |= self.measure(state | statistics, measured, len(measured) > 1, sample_variance)
        return statistics

    def measure(
        self, state: Arrays, layers: Sequence[Layer], from_batch: bool, sample_variance: bool = False
    ) -> Arrays:
        """One pass. `from_batch` says how the measured layers normalise meanwhile."""
        pooled = {layer.mean: PooledMoments() for layer in layers}
        meters: dict[int, Callable[[Arrays], None]] = {}
        for indices in self.batches():
            if len(indices) not in meters:
                meters[len(indices)] = self._meter(state, layers, len(indices), from_batch, pooled)
            meters[len(indices)](self.data.batch(indices, self.forward.example))
            self.on_batch()
        statistics = {}
        for layer in layers:
            if (moments := pooled[layer.mean]).count:
                variance = moments.squares / max(1, moments.count - sample_variance)
                for name, value in ((layer.mean, moments.mean), (layer.variance, variance)):
                    statistics[name] = np.reshape(value, state[name].shape).astype(np.float32)
        return statistics

    def batches(self) -> list[Array]:
        """Shuffled, since a batch of sorted data has skewed statistics. Every row is in exactly one batch, unless the
        model takes only one batch size; then the last batch is filled up from the first."""
        order = np.random.default_rng(0).permutation(len(self.data))
        if size := self.forward.only_rows:
            return list(np.resize(order, (math.ceil(len(order) / size), size)))
        return np.array_split(order, math.ceil(len(order) / self.batch_size))

    def _meter(
        self, state: Arrays, layers: Sequence[Layer], rows: int, from_batch: bool, pooled: dict[str, PooledMoments]
    ) -> Callable[[Arrays], None]:
        taps: list[tuple[Layer, int, Moments]] = []

        def tap(layer: Layer, n: ModelNode) -> Tensor:
            x, (scale, bias, _, _) = channels_of(layer, n)
            y, moments = standardize(x, AXES, layer.epsilon, scale, bias)
            taps.append((layer, x.count(AXES), moments))
            return y.reshape(n.x.shape) if from_batch and x.count(AXES) > 1 else batch_normalization(n)

        overrides = {layer.name: partial(tap, layer) for layer in layers}
        trace = self.forward.trace(self.model, rows, state, overrides, self.backend)
        tensors = [tensor for _, _, m in taps for tensor in (m.estimate, m.residue, m.variance)]
        if not tensors:
            return lambda batch: None
        run = trace.runner({f"moment{i}": tensor for i, tensor in enumerate(tensors)}, state, self.device)

        def meter(batch: Arrays) -> None:
            results = iter(result.astype(np.float64) for result in run(batch).values())
            for layer, count, _ in taps:
                pooled[layer.mean].add(count, next(results) + next(results), next(results))

        return meter
