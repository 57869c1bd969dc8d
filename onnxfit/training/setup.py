"""A planned job with its files open: all that compiling and running it needs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import onnx_ir as ir

from onnxfit.adapters.adapter import Adapted
from onnxfit.compiler.arrangement import Arrangements
from onnxfit.compiler.backend import PLAIN, Backend
from onnxfit.compiler.forward import Batching, Forward
from onnxfit.compiler.lowerings import Lowering
from onnxfit.config.job import Config
from onnxfit.core.arrays import Arrays
from onnxfit.data.examples import Examples
from onnxfit.kernels.nchwc.filters import arrangements
from onnxfit.model.batchnorm.layer import Layer
from onnxfit.model.flow import data_inputs
from onnxfit.model.network import Network
from onnxfit.objectives.metrics import Evaluation
from onnxfit.objectives.objective import Objective


@dataclass(frozen=True)
class Setup:
    config: Config
    adapted: Adapted
    outputs: list[str]
    """The model's values that the job computes."""
    batching: Batching
    objective: Objective
    training: Examples
    validation: Examples | None
    row_names: list[str] | None
    tensors: Arrays
    """The starting values of the parameters and the running statistics. Large ones are mapped, and read-only."""
    trained: list[str]
    updating: list[Layer]
    """The BatchNormalization layers whose statistics change."""

    @property
    def network(self) -> Network:
        return self.adapted.network

    @property
    def training_model(self) -> ir.Model:
        return self.network.model if self.config.dropout else self.network.inference_model

    @property
    def input_names(self) -> list[str]:
        """The columns that the model takes."""
        inputs = {value.name for value in data_inputs(self.network.model.graph)}
        return [name for name in self.training.columns if name in inputs]

    @property
    def steps_per_epoch(self) -> int:
        return len(self.training) // self.config.batch_size

    @property
    def steps(self) -> int:
        return self.steps_per_epoch * self.config.epochs

    @property
    def passes_per_step(self) -> int:
        return math.ceil(self.config.batch_size / self.config.rows_a_pass)

    def accumulates(self, batch: Arrays) -> bool:
        """Tell whether a step with rows of this shape has several passes."""
        return self.rows_a_pass(batch) < self.config.batch_size

    def rows_a_pass(self, batch: Arrays) -> int:
        return self.training.rows_a_pass(batch, self.config.rows_a_pass)

    def at_one_shape(self) -> "Setup":
        """Return the job with every training batch in the largest shape, so that one graph serves it."""
        return replace(self, training=self.training.at_one_shape())

    def arranged(self, backend: Backend) -> Arrangements:
        """Return the weights that an engine keeps in the order of this backend's kernels."""
        return arrangements(self.network.model, self.tensors, set(self.trained), backend)

    def forward(
        self,
        model: ir.Model,
        backend: Backend = PLAIN,
        overrides: Mapping[str, Lowering] | None = None,
        arranged: Arrangements | None = None,
    ) -> Forward:
        return Forward(model, self.outputs, self.tensors, self.batching, backend, overrides, arranged)

    def headline(self, evaluation: Evaluation) -> dict[str, float]:
        """Return the figures that the job shows. Those of validation rows start with `val_`."""
        return evaluation.headline(self.objective.metrics(), "val_" if self.validation else "")
