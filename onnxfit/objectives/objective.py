"""What an objective is: how it is decided, where its examples come from, its loss and its metrics."""

import hashlib
import json
from abc import abstractmethod
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from onnxfit.adapters.adapter import Adapted
from onnxfit.compiler.forward import Tensors
from onnxfit.compiler.tensor import Tensor
from onnxfit.config.loss import AnyLoss
from onnxfit.config.spec import JobSpec
from onnxfit.core.arrays import Array, Arrays
from onnxfit.core.decided import Decided
from onnxfit.core.errors import Notice
from onnxfit.data.examples import Examples
from onnxfit.engines.program import LEAST_WEIGHT
from onnxfit.model.network import Network
from onnxfit.objectives.illustrator import Illustrator
from onnxfit.objectives.metrics import Evaluation, Metric
from onnxfit.objectives.probing import Probe
from onnxfit.objectives.request import Request

ROW_MASK = "onnxfit/row_mask"
"""In a batch that is one of a step's several passes: 1 for a real row, and 0 for one that only fills the pass up."""


@dataclass(frozen=True)
class Split:
    training: Examples
    validation: Examples | None = None
    row_names: list[str] | None = None
    """The file name of each row of the training examples' columns, if they have one."""

    def fingerprint(self) -> str:
        """Return a digest of which rows these are, to notice a release that reads or splits the file otherwise."""
        digest = hashlib.sha256(json.dumps(self.row_names).encode())
        for examples in filter(None, (self.training, self.validation)):
            digest.update(np.ascontiguousarray(examples.rows, "<i8").data)
        return digest.hexdigest()


@dataclass(frozen=True)
class Loss:
    """A step's loss is the total of its passes' sums over the total of their weights."""

    sum: Tensor
    weight: Tensor
    observed: Tensors = field(default_factory=dict)
    """What the objective's meter reads in an evaluation, by name."""
    least_weight: float = LEAST_WEIGHT
    """What a step's sum is divided by, if its weights come to less."""

    @property
    def mean(self) -> Tensor:
        """Zero for a batch without any weight."""
        return (self.sum / self.weight.g.op("Max", self.weight, self.weight.like(self.least_weight))).reshape([])


class Meter(Protocol):
    def add(self, observed: Arrays, batch: Arrays, rows: int) -> None:
        """Count the first `rows` rows. The others only fill the batch up."""

    def result(self) -> Evaluation: ...


class Objective(Decided):
    """Its fields are all that was decided. They are stored with the job, and only `decide` may guess."""

    kind: str

    @classmethod
    @abstractmethod
    def suits(cls, request: Request) -> bool:
        """Tell whether this is the objective that the model and the config call for."""

    @classmethod
    @abstractmethod
    def decide(cls, request: Request) -> "Decision":
        """Bind the dataset to the model, or refuse."""

    @abstractmethod
    def examples(self, spec: JobSpec, network: Network) -> Split:
        """Read the job's files as it was decided."""

    def loss(self, forward: Callable[[Tensors], Tensors], batch: Tensors) -> Loss:
        """Build the loss of one batch. `forward` runs the model, and may be called more than once.

        An objective without one leaves `LOSS` out of its metrics. Its meter then observes the model's outputs.
        """
        raise TypeError(f"the objective {self.kind!r} has no loss")

    @abstractmethod
    def metrics(self) -> list[Metric]:
        """Return the figures that its meter gives, in the order in which to show them."""

    @abstractmethod
    def meter(self) -> Meter: ...

    def training_batch(self, examples: Examples, indices: Array, rng: np.random.Generator) -> Arrays:
        """Return a step's batch. An objective that mixes other rows in replaces this, and any other `augmented`."""
        return self.augmented(examples.batch(indices), rng)

    def augmented(self, batch: Arrays, rng: np.random.Generator) -> Arrays:
        """Return a training batch with its random changes."""
        return batch

    def for_passes(self, batch: Arrays) -> Arrays:
        """Return a step's batch with any columns that its passes need to know about the whole."""
        return batch

    def observed_values(self) -> dict[str, str]:
        """Return the model's values that its meter reads row by row, by their names there.

        The returned model must give the same.
        """
        return {}

    def checked_behind_loss(self) -> list[str]:
        """Return what its meter reads, in place of `observed_values`, where that is no value of the model itself.

        The returned model must give the same through `loss`.
        """
        return []

    def rate_factor(self, has_new_head: bool) -> float:
        """Return the default rate of pretrained layers, as a multiple of a classifier's."""
        return 1

    def illustrator(self) -> Illustrator | None:
        """Return what draws its rows, if they are images."""
        return None

    def takes_padding(self) -> bool:
        """Tell whether its meter can leave out the rows that only fill a batch up."""
        return True

    def has_fixed_inputs(self) -> bool:
        """Tell whether the model sees each row once a batch and alike in every epoch, so its features can be kept."""
        return False


@dataclass(frozen=True)
class Decision:
    objective: Objective
    adapted: Adapted
    """The model, with any adapter that the objective needs."""
    outputs: list[str]
    """The model's values that the job computes."""
    probe: Probe
    split: Split
    loss: AnyLoss
    """The config's, with what was chosen filled in."""
    data: dict[str, Any]
    """How the dataset is read, for the user."""
    metadata: dict[str, str]
    """What the resulting model should say about its data."""
    notices: list[Notice]
    constants: Collection[str] = ()
    """Tensors that look like parameters, but are never trained."""
    folded: Collection[str] = ()
    """Convolutions that had BatchNormalization, as all in this kind of model do, even if their names do not show it."""
