"""What an adapter is, and a model with the adapters of its job."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field

import onnx_ir as ir

from onnxfit.core.arrays import Arrays
from onnxfit.core.decided import Decided
from onnxfit.core.errors import Notice, Remedy
from onnxfit.model.batchnorm.layer import Layer
from onnxfit.model.network import Network


@dataclass(frozen=True)
class Scaffold:
    """A change that is there only for training, and is merged into the model's own tensors afterwards."""

    merged_model: ir.Model
    """The model without it."""
    merge: Callable[[Arrays], Arrays]
    """From all tensors, gives those of `merged_model` that take it in."""
    own_tensors: list[str]
    """The trained tensors that the upload lacks."""
    remedy: Remedy
    """How to train without it."""
    measured_layers: list[Layer] = field(default_factory=list)
    """The layers whose statistics are measured on the data before the first step."""
    start: Callable[[Arrays], Arrays] = dict
    """From those statistics, gives the values with which the change does not alter the outputs."""
    remarks: Callable[[Arrays], list[Notice]] = lambda tensors: []
    """From all tensors, says what merging them loses."""


@dataclass(frozen=True)
class Adaptation:
    network: Network
    added: list[str]
    """The new tensors. They are trained whatever `freeze` says."""
    scaffold: Scaffold | None = None
    """None if the change stays in the result."""
    neutral: Arrays = field(default_factory=dict)
    """Values for its constants with which the model computes what it did before. The baseline is taken with them."""


class Adapter(Decided):
    """Its fields are all that was decided, so that `apply` does the same in every release."""

    @abstractmethod
    def apply(self, network: Network) -> Adaptation:
        """Return a changed copy."""


@dataclass(frozen=True)
class Adapted:
    """Adapters that stay in the result come before those that are merged."""

    network: Network
    adapters: tuple[Adapter, ...] = ()
    added: tuple[str, ...] = ()
    scaffolds: tuple[Scaffold, ...] = ()
    neutral: Arrays = field(default_factory=dict)

    def then(self, adapter: Adapter) -> "Adapted":
        adaptation = adapter.apply(self.network)
        scaffolds = (*self.scaffolds, adaptation.scaffold) if adaptation.scaffold else self.scaffolds
        return Adapted(
            network=adaptation.network,
            adapters=(*self.adapters, adapter),
            added=(*self.added, *adaptation.added),
            scaffolds=scaffolds,
            neutral=self.neutral | adaptation.neutral,
        )

    @property
    def deployed_model(self) -> ir.Model:
        """Return the model that the results are written into."""
        return self.scaffolds[0].merged_model if self.scaffolds else self.network.returned_model

    def remarks(self, tensors: Arrays) -> list[Notice]:
        return [notice for scaffold in self.scaffolds for notice in scaffold.remarks(tensors)]

    def merge(self, tensors: Arrays) -> Arrays:
        """Return the tensors of `deployed_model` that take in a scaffold."""
        merged: Arrays = {}
        for scaffold in reversed(self.scaffolds):
            merged |= scaffold.merge(tensors | merged)
        return merged
