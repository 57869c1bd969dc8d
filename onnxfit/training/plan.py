"""A job as it has been decided."""

from dataclasses import dataclass, field
from typing import Any

import onnx_ir as ir

from onnxfit.adapters import restored_batchnorm
from onnxfit.compiler.forward import Forward
from onnxfit.config.job import Config
from onnxfit.core.arrays import Arrays
from onnxfit.core.errors import Notice
from onnxfit.data.augment import Augmentation
from onnxfit.data.examples import Examples
from onnxfit.model.batchnorm.layer import Layer
from onnxfit.model.network import Network
from onnxfit.training.objective import Objective
from onnxfit.training.provenance import describe_data


@dataclass
class Plan:
    config: Config
    """With the batch size and the loss that were chosen."""
    network: Network
    deployed: ir.Model
    """What the results are written into."""
    forward: Forward
    objective: Objective
    training: Examples
    validation: Examples | None
    tensors: Arrays
    """The starting values of the parameters and the running statistics."""
    trained: list[str]
    updating: list[Layer]
    restored: list[restored_batchnorm.Restored] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)
    augmentation: Augmentation | None = None

    def describe_data(self) -> dict[str, Any]:
        rows = {"training_rows": len(self.training), "validation_rows": len(self.validation or ())}
        return describe_data(self.objective) | rows

    @property
    def steps_per_epoch(self) -> int:
        return len(self.training) // self.config.batch_size

    @property
    def steps(self) -> int:
        return self.steps_per_epoch * self.config.epochs if self.config.task == "train" else 0
