"""The objective of a detector of the YOLOv8 kind."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from onnxfit.compiler.forward import Tensors
from onnxfit.config.data import AugmentConfig
from onnxfit.config.job import NmsConfig
from onnxfit.config.spec import JobSpec
from onnxfit.core.arrays import Array, Arrays
from onnxfit.data.binding import InputBinding
from onnxfit.data.examples import Examples
from onnxfit.model.network import Network
from onnxfit.objectives.detection import columns
from onnxfit.objectives.detection.anchors import Anchors, Level, Predictions
from onnxfit.objectives.detection.binding import Binder
from onnxfit.objectives.detection.examples import SceneExamples, ScenePart
from onnxfit.objectives.detection.loss import LEAST_WEIGHT, row_losses
from onnxfit.objectives.detection.meter import METRICS, DetectionMeter
from onnxfit.objectives.detection.notices import box_notices
from onnxfit.objectives.detection.pictures import BoxIllustrator
from onnxfit.objectives.illustrator import Illustrator, ImageInput, ImagesOnly
from onnxfit.objectives.metrics import LOSS, Metric
from onnxfit.objectives.objective import ROW_MASK, Decision, Loss, Meter, Objective, Split
from onnxfit.objectives.request import Request


class Detection(Objective):
    kind: Literal["detection"] = "detection"
    input: str
    binding: InputBinding
    output: str
    """The model's output that the figures are listed under."""
    levels: list[Level]
    class_names: list[str]
    nms: NmsConfig
    is_labelled: bool
    training: ScenePart
    validation: ScenePart | None
    validation_split: float
    """The share of the training images that is held out, where there is no `validation`."""
    split_seed: int
    augment: AugmentConfig
    slots: int
    """The most boxes of a training image, once it is augmented."""

    @classmethod
    def suits(cls, request: Request) -> bool:
        return request.detector is not None

    @classmethod
    def decide(cls, request: Request) -> Decision:
        assert request.detector is not None
        config = request.spec.config
        bound = Binder(request, request.detector).bind()
        objective = cls(
            input=bound.input,
            binding=bound.binding,
            output=request.needs.outputs[0].name,
            levels=bound.levels,
            class_names=bound.class_names,
            nms=config.nms,
            is_labelled=bound.is_labelled,
            training=bound.training,
            validation=bound.validation,
            validation_split=config.validation_split if request.trains else 0,
            split_seed=config.seed,
            augment=config.data.augment if request.trains else AugmentConfig(),
            slots=bound.slots,
        )
        split = objective.examples(request.spec, request.network)
        notices = list(bound.notices)
        if request.trains:
            notices += box_notices(split, objective.class_names, objective.levels)
        return Decision(
            objective=objective,
            adapted=bound.adapted,
            outputs=bound.outputs,
            probe=bound.probe,
            split=split,
            loss="detection",
            data=bound.data,
            metadata=bound.metadata,
            notices=notices,
            constants=bound.constants,
            folded=bound.folded,
        )

    def examples(self, spec: JobSpec, network: Network) -> Split:
        scenes = self.training.read(spec)
        examples = SceneExamples.of(scenes, self.input, self.binding, self.slots)
        if self.validation:
            return Split(examples, SceneExamples.of(self.validation.read(spec), self.input, self.binding), scenes.names)
        return Split(*examples.split(self.validation_split, self.split_seed), scenes.names)

    def training_batch(self, examples: Examples, indices: Array, rng: np.random.Generator) -> Arrays:
        if isinstance(examples, SceneExamples) and self.augment.is_on:
            return examples.augmented_batch(indices, self.augment, rng)
        return examples.batch(indices)

    def loss(self, forward: Callable[[Tensors], Tensors], batch: Tensors) -> Loss:
        predicted = Predictions.of(forward({self.input: batch[self.input]}), self.levels)
        losses, weights = row_losses(predicted, batch[columns.TRUTH], Anchors.of(self.levels))
        observed = {
            columns.CORNERS: predicted.corners,
            columns.SCORES: predicted.scores,
            columns.LOSSES: losses,
            columns.WEIGHTS: weights,
        }
        if ROW_MASK in batch:
            losses, weights = losses * batch[ROW_MASK], weights * batch[ROW_MASK]
        return Loss(losses.sum().reshape([]), weights.sum().reshape([]), observed, LEAST_WEIGHT)

    def metrics(self) -> list[Metric]:
        return [LOSS, *METRICS] if self.is_labelled else []

    def meter(self) -> Meter:
        return DetectionMeter(self.output, self.class_names, self.nms)

    def illustrator(self) -> Illustrator | None:
        image = ImageInput.among({self.input: self.binding})
        if image is None:
            return None
        return BoxIllustrator(image, self.class_names, self.nms) if self.is_labelled else ImagesOnly(image)

    def rate_factor(self, has_new_head: bool) -> float:
        """Every anchor is an example, so the gradient has little noise. Known classes would still be unlearned."""
        return 8 if has_new_head else 1

    def checked_behind_loss(self) -> list[str]:
        return [columns.CORNERS, columns.SCORES]
