"""The supervised objective: a sum of terms, each of which compares one output with one target."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from onnxfit.compiler.forward import Tensors
from onnxfit.compiler.tensor import add_all
from onnxfit.config.loss import terms_of
from onnxfit.config.spec import JobSpec
from onnxfit.core.arrays import Array, Arrays
from onnxfit.core.errors import Notice, Refusal, Remedy, listing
from onnxfit.data.augment import Augmentation, plan_augmentation
from onnxfit.data.examples import Examples, chunks
from onnxfit.model.classes import ULTRALYTICS_KEY, as_ultralytics_names, positions, ultralytics_names
from onnxfit.model.ml.estimator import regressor_outputs
from onnxfit.model.network import Network
from onnxfit.objectives.illustrator import Illustrator, ImageInput
from onnxfit.objectives.metrics import LOSS, Metric
from onnxfit.objectives.objective import ROW_MASK, Decision, Loss, Meter, Objective, Split
from onnxfit.objectives.padding import check_whole_batches
from onnxfit.objectives.provenance import LOSSES_KEY, describe_data, losses_metadata, model_metadata
from onnxfit.objectives.request import Request
from onnxfit.objectives.supervised.binding import Bound, LabelledPart, bind, bind_validation, resolved_loss
from onnxfit.objectives.supervised.losses import summand_losses, total_weight
from onnxfit.objectives.supervised.meter import SupervisedMeter, metrics_of
from onnxfit.objectives.supervised.pictures import illustrator_of
from onnxfit.objectives.supervised.terms import Term


class Supervised(Objective):
    kind: Literal["supervised"] = "supervised"
    terms: list[Term]
    class_names: list[str] | None
    training: LabelledPart
    validation: LabelledPart | None
    validation_split: float
    """The share of the training rows that is held out, where there is no `validation`."""
    split_seed: int
    augmentation: Augmentation | None = None

    @classmethod
    def suits(cls, request: Request) -> bool:
        return True

    @classmethod
    def decide(cls, request: Request) -> Decision:
        config = request.spec.config
        if any(term.name == "detection" for term in terms_of(config.loss)):
            detail = "The loss `detection` needs a detector of the YOLOv8 kind, and images with boxes."
            remedies = [Remedy.setting("Choose the loss by the targets", "loss", "auto")]
            raise Refusal("invalid_loss", detail, remedies=remedies, setting="loss")
        bound = bind(request)
        notices = list(bound.notices)
        augmentation = None
        if request.trains:
            notices += _outputs_without_loss(request, bound)
            augmentation, remarks = _augmentation(request, bound)
            notices += remarks
        validation, remarks = bind_validation(request, bound)
        if request.as_deployed:  # those are the rows that it measures
            notices += remarks
        objective = cls(
            terms=bound.terms,
            class_names=bound.classes.names,
            training=bound.training,
            validation=validation,
            validation_split=config.validation_split if request.trains else 0,
            split_seed=config.seed,
            augmentation=augmentation,
        )

        sources = {term.output: term.settings.target for term in bound.terms if term.settings.target}
        data = describe_data(bound.dataset, bound.feeds, sources, bound.classes.names)
        metadata = model_metadata(bound.dataset, bound.feeds, data)
        metadata |= _loss_metadata(request, bound.terms) | _names_metadata(request, bound)
        split = objective.examples(request.spec, request.network)
        if measured := split.validation or (split.training if request.as_deployed else None):
            notices += check_whole_batches(objective, measured, bound.probe.batching, request.trains and not validation)
        return Decision(
            objective=objective,
            adapted=bound.adapted,
            outputs=bound.outputs,
            probe=bound.probe,
            split=split,
            loss=resolved_loss(config.loss, bound.terms),
            data=data,
            metadata=metadata,
            notices=notices,
        )

    def examples(self, spec: JobSpec, network: Network) -> Split:
        dataset = self.training.part.read(spec)
        examples = self.training.examples(dataset)
        if self.validation:
            return Split(examples, self.validation.examples(self.validation.part.read(spec)), dataset.row_names)
        if not self.validation_split:
            return Split(examples, None, dataset.row_names)
        training, validation = examples.split(self.validation_split, self.split_seed, self._strata(examples))
        return Split(training, validation, dataset.row_names)

    def loss(self, forward: Callable[[Tensors], Tensors], batch: Tensors) -> Loss:
        inputs = {name: tensor for name, tensor in batch.items() if name not in self.training.targets}
        outputs = forward(inputs)
        rows = next(iter(batch.values())).shape[0]
        mask = batch.get(ROW_MASK)

        observed = {term.output: outputs[term.value] for term in self.terms}
        parts = []
        for term in self.terms:
            losses = summand_losses(term, outputs[term.value], batch.get(term.target_column), rows)
            for key, (values, weights) in losses.items():
                observed |= {f"loss_values/{key}": values, f"loss_weights/{key}": weights}
                if mask is None:
                    part = Loss(values.sum(), weights.sum()).mean
                else:
                    part = (values * batch[_scale_column(key)] * mask).sum().reshape([])
                parts.append(part * term.summands[key].settings.weight)
        total = add_all(parts)
        return Loss(total, total.like(1) if mask is None else mask.sum().reshape([]), observed)

    def for_passes(self, batch: Arrays) -> Arrays:
        """Each term is a mean over weights of its own, which only the whole batch's targets tell."""
        rows = len(next(iter(batch.values())))
        scales = {}
        for term in self.terms:
            for key, summand in term.summands.items():
                weight = total_weight(summand, batch.get(term.target_column), rows)
                scales[_scale_column(key)] = np.full(rows, rows / weight if weight else 0, np.float32)
        return batch | scales

    def metrics(self) -> list[Metric]:
        return list(dict.fromkeys([LOSS, *(metric for term in self.terms for metric in metrics_of(term))]))

    def meter(self) -> Meter:
        return SupervisedMeter(self.terms, self.class_names)

    def augmented(self, batch: Arrays, rng: np.random.Generator) -> Arrays:
        return self.augmentation.apply(batch, rng) if self.augmentation else batch

    def observed_values(self) -> dict[str, str]:
        return {term.output: term.value for term in self.terms if not term.spans_batch}

    def illustrator(self) -> Illustrator | None:
        image = ImageInput.among(self.training.part.inputs)
        return illustrator_of(image, self.terms, self.class_names) if image else None

    def takes_padding(self) -> bool:
        return not any(term.spans_batch for term in self.terms)

    def has_fixed_inputs(self) -> bool:
        return self.augmentation is None

    def _strata(self, examples: Examples) -> Array | None:
        """Return one class for each row, if the job has that."""
        for term in self.terms:
            if not term.has_classes:
                continue
            targets = examples.columns[term.target_column].array
            if targets.size == len(targets):
                return np.asarray(targets).ravel()
            if term.name == "cross_entropy" and not term.has_indices and targets[0].size == term.classes:
                return np.concatenate([chunk.reshape(len(chunk), -1).argmax(axis=1) for _, chunk in chunks(targets)])
        return None


def _scale_column(summand: str) -> str:
    return f"onnxfit/scale/{summand}"


def _outputs_without_loss(request: Request, bound: Bound) -> list[Notice]:
    trained: set[str | None] = {term.output for term in bound.terms}
    trained |= {found.output.name for term in bound.terms for found in bound.sites[term.output].followers}
    unused = [port.name for port in request.needs.outputs if port.name not in trained]
    if not unused or isinstance(request.spec.config.loss, dict):
        return []
    return [Notice("outputs_without_loss", f"The dataset has no targets for {listing(unused)}.")]


def _loss_metadata(request: Request, terms: list[Term]) -> dict[str, str]:
    """A prediction takes a lone output for one score a class, unless the model says otherwise."""
    losses = {term.output: term.losses or [term.settings] for term in terms}
    names = [loss.name for own in losses.values() for loss in own]
    is_usual = len(request.needs.outputs) == 1 and names == ["cross_entropy"]
    is_regressor = bool(regressor_outputs(request.network.upload))
    is_needed = not is_usual or is_regressor or LOSSES_KEY in request.network.model.metadata_props
    return losses_metadata(losses) if request.trains and is_needed else {}


def _names_metadata(request: Request, bound: Bound) -> dict[str, str]:
    """Ultralytics reads its own list of classes, so that must follow too."""
    old = ultralytics_names(request.network.model)
    names = bound.classes.names
    if not names and request.spec.config.replace_head:
        (term,) = bound.terms
        names = positions(term.classes)
    return {ULTRALYTICS_KEY: as_ultralytics_names(names)} if old and names and names != old else {}


def _augmentation(request: Request, bound: Bound) -> tuple[Augmentation | None, list[Notice]]:
    inputs = {name: feed.preparation for name, feed in bound.feeds.items()}
    labels = [term.target_column for term in bound.terms if term.has_classes]
    examples = bound.training.examples(bound.dataset)
    return plan_augmentation(request.spec.config.data.augment, examples, inputs, labels)
