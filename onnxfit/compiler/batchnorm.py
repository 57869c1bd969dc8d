"""BatchNormalization in training, in explicit arithmetic, so that every runtime and device agrees:

    y = γ·(x − μ)/√(σ² + ε) + β      with the batch's μ and population σ²
    running ← running·momentum + batch·(1 − momentum)

The running statistics take no part in y, so they never get a gradient.
"""

from collections.abc import Iterable
from functools import partial

from onnxfit.compiler.lowerings import Lowering
from onnxfit.compiler.lowerings.normalization import batch_standardize, per_channel
from onnxfit.compiler.tensor import DependsOnData, Tensor
from onnxfit.compiler.versions import ModelNode
from onnxfit.config.job import BatchNormConfig
from onnxfit.core.errors import Refusal, Remedy
from onnxfit.model.batchnorm.layer import Layer

AXES = [0, 2]


class TrainingRewrite:
    def __init__(self, layers: Iterable[Layer], config: BatchNormConfig, only_rows: int | None = None) -> None:
        """`only_rows` is the one batch size that the model takes, if it takes no other."""
        self.overrides: dict[str, Lowering] = {layer.name: partial(self._lower, layer) for layer in layers}
        self.updates: dict[str, Tensor] = {}
        """The next value of each statistic, once the model has been traced."""
        self._config = config
        self._only_rows = only_rows

    def _lower(self, layer: Layer, n: ModelNode) -> Tensor:
        x, (scale, bias, _, _) = channels_of(layer, n)
        count = x.count(AXES)
        if count < 2:
            raise self._too_small(layer)
        y, moments = batch_standardize(x, layer.epsilon, scale, bias)
        momentum = layer.momentum if self._config.momentum is None else self._config.momentum
        correction = count / (count - 1) if self._config.variance == "sample" else 1
        batch = {layer.mean: moments.mean, layer.variance: moments.variance * correction}
        for (name, value), stored in zip(batch.items(), n.given[3:], strict=True):
            running = self.updates.get(name, stored)  # a layer that is called twice updates twice
            self.updates[name] = running * momentum + value.reshape(running.shape) * (1 - momentum)
        return y.reshape(n.x.shape)

    def _too_small(self, layer: Layer) -> Refusal:
        cause = f"BatchNormalization {layer.name!r} would see one value a channel, which has no variance."
        larger = "Make `batch_size`, and any `micro_batch_size`, 2 or more, or"
        advice = "The model takes no larger batch, so" if self._only_rows else larger
        detail = f'{cause} {advice} set `batchnorm.mode` to "frozen".'
        layers = {name: "frozen" for name, mode in self._config.layers.items() if mode == "train"}
        changes: dict[str, object] = {"mode": "frozen", "layers": layers}
        if self._config.recalibrate_after:
            detail += " Frozen statistics take no `batchnorm.recalibrate_after`."
            changes["recalibrate_after"] = False
        remedy = Remedy.setting("Freeze the statistics", "batchnorm", changes)
        return Refusal("batch_too_small", detail, remedies=[remedy], setting="batchnorm.mode")


def channels_of(layer: Layer, n: ModelNode) -> tuple[Tensor, list[Tensor]]:
    try:
        return per_channel(n)
    except DependsOnData as error:
        detail = (
            f"The input of BatchNormalization {layer.name!r} has a shape that depends on the data, so its statistics "
            f'cannot be updated. Set `batchnorm.layers` to {{"{layer.name}": "frozen"}}.'
        )
        raise Refusal("unsupported_operator", detail) from error
