"""All that was decided about a job. It is made when the job is submitted, and stored with it."""

from dataclasses import asdict
from typing import Any

from onnxfit.adapters.adapter import Adapted
from onnxfit.adapters.registry import AnyAdapter
from onnxfit.compiler.forward import Batching
from onnxfit.config.job import Config
from onnxfit.config.spec import JobSpec
from onnxfit.core.decided import Decided
from onnxfit.core.errors import Fault, Notice
from onnxfit.core.progress import Progress
from onnxfit.jobs.choice import Choice
from onnxfit.model.batchnorm.layer import Role
from onnxfit.model.export import frozen_tensors, read_tensors
from onnxfit.model.network import Network
from onnxfit.objectives.objective import Split
from onnxfit.objectives.registry import AnyObjective
from onnxfit.training.resume import CheckpointKind
from onnxfit.training.setup import Setup

FORMAT_VERSION = 1
"""Raise it when a stored plan would mean something else, and convert the older ones in `Plan.read`."""


class Plan(Decided):
    format: int = FORMAT_VERSION
    config: Config
    """With the batch size and the loss that were chosen."""
    roles: dict[str, Role]
    """Of the upload's BatchNormalization nodes."""
    splits_by_source: bool = False
    """How the upload's merged tensors were split, which decides the names of the trained ones."""
    adapters: list[AnyAdapter]
    outputs: list[str]
    """The model's values that the job computes."""
    batching: Batching
    objective: AnyObjective
    fingerprint: str
    """Of the rows that the objective's examples had."""
    weights: list[str] = []
    """The stored tensors that the compiled graphs take as inputs, and do not fold in."""
    trained: list[str] = []
    head: list[str] = []
    """The trained tensors that follow `optimizer.head_lr`, where it differs from `lr`."""
    updating: list[str] = []
    """The BatchNormalization nodes whose statistics change."""
    choice: Choice | None = None
    """The resulting model's own label, which is held to the reported figures."""
    recalibration_passes: int = 1
    checkpoint: CheckpointKind = "whole"
    details: dict[str, Any] = {}
    """What only this kind of job has decided."""
    data: dict[str, Any]
    """How the dataset is read, for the user."""
    metadata: dict[str, str]
    """What the resulting model says about its data."""
    progress: Progress
    """At the start."""
    notices: list[Notice]

    @classmethod
    def read(cls, stored: dict[str, Any]) -> "Plan":
        if stored["format"] > FORMAT_VERSION:
            raise Fault("plan_too_new", "A newer onnxfit planned this job. Upgrade the workers, and resume it.")
        return cls.model_validate(stored)

    def record(self) -> dict[str, Any]:
        """Return the plan, and what the job shows of it, by the columns that store them."""
        return {
            "plan": self.model_dump(mode="json"),
            "config": self.config.model_dump(mode="json"),
            "data": self.data,
            "progress": asdict(self.progress),
            "warnings": [asdict(notice) for notice in self.notices],
            "metric_definitions": [asdict(metric) for metric in self.objective.metrics()],
        }

    def resumed(self, config: Config) -> "Plan":
        """Return the plan with the three settings that resuming a job may change."""
        changes = {"epochs": config.epochs, "engine": config.engine, "device": config.device}
        return self.model_copy(update={"config": self.config.model_copy(update=changes)})

    def open(self, spec: JobSpec) -> Setup:
        """Load the job's files as it was decided."""
        adapted = Adapted(Network.load(spec.model, self.config.batchnorm.layers, self.roles, self.splits_by_source))
        for adapter in self.adapters:
            adapted = adapted.then(adapter)
        split = self.objective.examples(spec, adapted.network)
        if split.fingerprint() != self.fingerprint:
            detail = "This release finds other rows in the dataset than the one that planned the job. Start a new job."
            raise Fault("plan_mismatch", detail)
        return self.setup(adapted, split)

    def setup(self, adapted: Adapted, split: Split) -> Setup:
        model = adapted.network.model
        updating = [layer for layer in adapted.network.layers if layer.name in self.updating]
        changing = [*self.trained, *(name for layer in updating for name in (layer.mean, layer.variance))]
        return Setup(
            config=self.config,
            adapted=adapted,
            outputs=self.outputs,
            batching=self.batching,
            objective=self.objective,
            training=split.training,
            validation=split.validation,
            row_names=split.row_names,
            tensors=frozen_tensors(model, self.weights) | read_tensors(model, changing),
            trained=self.trained,
            updating=updating,
        )
