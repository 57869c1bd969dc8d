"""Shows the rows of a supervised objective. Each kind of target has a view: classes, labels, masks or amounts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from onnxfit.core.arrays import Array, Arrays
from onnxfit.objectives.illustrator import Illustrator, ImageInput, ImagesOnly, as_rgb, shown_range
from onnxfit.objectives.supervised.meter import label_column
from onnxfit.objectives.supervised.terms import Term
from onnxfit.pictures.annotation import UNLABELLED, Annotation, Caption, Label, Mask, Panel

_TINY = 1e-300


class _View(Protocol):
    """Each array is one row's, but in `errors`. `chosen` is the class that the model names itself, if it does."""

    def truth(self, target: Array) -> Annotation: ...

    def errors(self, targets: Array, outputs: Array, chosen: Array | None) -> Array: ...

    def comparison(self, target: Array, output: Array, chosen: Array | None) -> Annotation: ...


def illustrator_of(image: ImageInput, terms: Sequence[Term], class_names: list[str] | None) -> Illustrator:
    views = {term.output: (term, view) for term in terms if (view := _view_of(term, class_names or []))}
    return _SupervisedIllustrator(image, list(views.values())) if views else ImagesOnly(image)


@dataclass(frozen=True)
class _SupervisedIllustrator:
    """The first output decides which rows are the worst, as it gives the job's first metric."""

    image: ImageInput
    views: list[tuple[Term, _View]]

    def truth(self, batch: Arrays, row: int) -> Annotation:
        return self._joined([view.truth(batch[term.target_column][row]) for term, view in self.views])

    def errors(self, observed: Arrays, batch: Arrays, rows: int) -> Array:
        term, view = self.views[0]
        # Resized scores are large, so they are made one row at a time.
        parts = [slice(row, row + 1) for row in range(rows)] if term.own_shape else [slice(rows)]
        return np.concatenate([view.errors(*_read(term, observed, batch, part)) for part in parts])

    def comparison(self, observed: Arrays, batch: Arrays, row: int) -> Annotation:
        annotations = []
        for term, view in self.views:
            (target,), (output,), chosen = _read(term, observed, batch, slice(row, row + 1))
            annotations.append(view.comparison(target, output, chosen))
        return self._joined(annotations)

    def _joined(self, annotations: list[Annotation]) -> Annotation:
        if len(annotations) == 1:
            return annotations[0]
        captions = [
            replace(caption, title=f"{caption.title} {term.output}")
            for (term, _), annotation in zip(self.views, annotations, strict=True)
            for caption in annotation.captions
        ]
        return Annotation(captions, max((x.panels for x in annotations), key=len), annotations[0].is_wrong)


def _read(term: Term, observed: Arrays, batch: Arrays, rows: slice) -> tuple[Array, Array, Array | None]:
    chosen = observed.get(label_column(term.output))
    outputs = observed[term.output].reshape(-1, *(term.own_shape or term.shape))
    return batch[term.target_column][rows], term.at_target_size(outputs[rows]), None if chosen is None else chosen[rows]


def _view_of(term: Term, names: list[str]) -> _View | None:
    if term.name == "output":
        return None
    long_axes = sum(size > 1 for size in term.shape)
    if not term.has_classes:
        if long_axes <= 1:
            return _Amounts()
        is_image = long_axes == 2 or (long_axes == 3 and min(_long_sides(term.shape)[::2]) <= 4)
        return _Images() if is_image else None
    scores = _Scores(term, names)
    if term.has_one_label_a_row:
        return _OneClass(scores)
    if scores.is_binary and long_axes == 1:
        return _SeveralLabels(scores)
    has_plane = len(_long_sides(term.index_shape)) == 2 or (scores.is_binary and long_axes == 2)
    return _Masks(scores) if has_plane else None


def _long_sides(shape: Sequence[int]) -> list[int]:
    return [size for size in shape if size > 1]


@dataclass(frozen=True)
class _Scores:
    """Reads a term's classes from its targets and outputs."""

    term: Term
    names: list[str]

    @property
    def is_binary(self) -> bool:
        return self.term.is_binary

    def label(self, index: int | np.integer, classes: int, confidence: float | None = None) -> Label:
        name = self.names[index] if len(self.names) == classes else str(index)
        return Label(int(index), name, None if confidence is None or math.isnan(confidence) else float(confidence))

    def chances_of_yes(self, outputs: Array) -> Array:
        values = outputs.astype(np.float64)
        if self.term.squashing == "log_sigmoid":
            return np.asarray(np.exp(values))
        return values if self.term.gives_probabilities else np.asarray(np.exp(-np.logaddexp(0, -values)))

    def chances(self, outputs: Array) -> Array:
        """Return the chance of each class, for rows that have one label."""
        values = outputs.reshape(len(outputs), -1).astype(np.float64)
        if self.is_binary:
            yes = self.chances_of_yes(values)
            return np.hstack([1 - yes, yes])
        if self.term.gives_probabilities or self.term.squashing == "sigmoid":
            return values
        powers = np.exp(values - values.max(axis=1, keepdims=True))
        return np.asarray(powers / powers.sum(axis=1, keepdims=True))

    def true_classes(self, targets: Array) -> Array:
        term = self.term
        if not (self.is_binary or term.has_indices):
            return np.asarray(targets.argmax(term.class_axis))
        classes = targets > 0.5 if self.is_binary else targets
        return np.where(targets == term.settings.ignore_index, UNLABELLED, classes)

    def predicted_classes(self, outputs: Array) -> Array:
        if self.is_binary:
            return (outputs > self.term.threshold).astype(np.int64)
        return np.asarray(outputs.argmax(self.term.class_axis))


@dataclass(frozen=True)
class _OneClass:
    scores: _Scores

    def truth(self, target: Array) -> Annotation:
        true = self.scores.true_classes(target[None]).item()
        return Annotation([Caption("Label", [] if true == UNLABELLED else [self._label(true)])])

    def errors(self, targets: Array, outputs: Array, chosen: Array | None) -> Array:
        """Every mistake comes before every right row. Among both, the true class's chance decides."""
        true, predicted = self._classes(targets, outputs, chosen)
        chance = np.nan_to_num(self.scores.chances(outputs)[np.arange(len(true)), true])
        errors = np.where(true == predicted, -1 - chance, -np.log(chance.clip(_TINY, 1)))
        return np.where(true == UNLABELLED, np.nan, errors)

    def comparison(self, target: Array, output: Array, chosen: Array | None) -> Annotation:
        true, predicted = (x.item() for x in self._classes(target[None], output[None], chosen))
        (chances,) = self.scores.chances(output[None])
        captions = [
            Caption("True", [] if true == UNLABELLED else [self._label(true)]),
            Caption("Predicted", [self._label(predicted, chances[predicted])]),
        ]
        return Annotation(captions, is_wrong=true != predicted)

    def _classes(self, targets: Array, outputs: Array, chosen: Array | None) -> tuple[Array, Array]:
        predicted = self.scores.predicted_classes(outputs) if chosen is None else chosen
        return self.scores.true_classes(targets).ravel(), np.ravel(predicted)

    def _label(self, index: int, confidence: float | None = None) -> Label:
        return self.scores.label(index, self.scores.term.distinct_classes, confidence)


@dataclass(frozen=True)
class _SeveralLabels:
    scores: _Scores

    def truth(self, target: Array) -> Annotation:
        return Annotation([Caption("Labels", self._true_labels(target))])

    def errors(self, targets: Array, outputs: Array, chosen: Array | None) -> Array:
        """The number of wrong labels decides, and then how far the chances are off."""
        true = self.scores.true_classes(targets).reshape(len(targets), -1)
        outputs = outputs.reshape(true.shape)
        counted = true != UNLABELLED
        wrong = (counted & (true != self.scores.predicted_classes(outputs))).sum(axis=1)
        distance = np.nan_to_num(counted * np.abs(true - self.scores.chances_of_yes(outputs)), nan=1).mean(axis=1)
        return np.where(counted.any(axis=1), wrong + distance / 2, np.nan)

    def comparison(self, target: Array, output: Array, chosen: Array | None) -> Annotation:
        chances = self.scores.chances_of_yes(output).ravel()
        said = np.flatnonzero(self.scores.predicted_classes(output))
        predicted = [self.scores.label(x, len(chances), chances[x]) for x in said[np.argsort(-chances[said])]]
        captions = [Caption("True", self._true_labels(target)), Caption("Predicted", predicted)]
        return Annotation(captions, is_wrong=bool(self.errors(target[None], output[None], None)[0] >= 1))

    def _true_labels(self, target: Array) -> list[Label]:
        return [self.scores.label(x, target.size) for x in np.flatnonzero(self.scores.true_classes(target) == 1)]


@dataclass(frozen=True)
class _Masks:
    """Where each class has a plane of its own, a pixel shows the last class that it has."""

    scores: _Scores

    @property
    def _has_planes(self) -> bool:
        return self.scores.is_binary and len(_long_sides(self.scores.term.shape)) == 3

    def truth(self, target: Array) -> Annotation:
        mask = self._mask(self.scores.true_classes(target[None]))
        return Annotation([Caption("Classes", mask.labels)], [Panel(), Panel("Mask", mask)])

    def errors(self, targets: Array, outputs: Array, chosen: Array | None) -> Array:
        pairs = zip(self.scores.true_classes(targets), self.scores.predicted_classes(outputs), strict=True)
        return np.array([1 - _mean_iou(true, predicted) for true, predicted in pairs])

    def comparison(self, target: Array, output: Array, chosen: Array | None) -> Annotation:
        true, predicted = self.scores.true_classes(target[None]), self.scores.predicted_classes(output[None])
        panels = [Panel(), Panel("True mask", self._mask(true)), Panel("Predicted mask", self._mask(predicted))]
        return Annotation([Caption("Mean IoU", [f"{_mean_iou(true, predicted):.1%}"])], panels)

    def _mask(self, classes: Array) -> Mask:
        """`classes` is a batch of one row."""
        term = self.scores.term
        count = term.distinct_classes
        if self._has_planes:
            count = term.classes
            planes = np.moveaxis(classes, term.class_axis, -1) == 1
            classes = (planes * np.arange(1, count + 1)).max(axis=-1) + UNLABELLED
        return Mask.of(classes.squeeze(), lambda index: self.scores.label(index, count))


def _mean_iou(true: Array, predicted: Array) -> float:
    """Over the classes that are true or predicted in one image. So a small object counts as much as the background."""
    counted = true.ravel() != UNLABELLED
    true, predicted = true.ravel()[counted], predicted.ravel()[counted]
    if not true.size:
        return math.nan
    classes = max(true.max(), predicted.max()) + 1
    hits = np.bincount(true[true == predicted], minlength=classes)
    union = np.bincount(true, minlength=classes) + np.bincount(predicted, minlength=classes) - hits
    return float(np.mean(hits[union > 0] / union[union > 0]))


class _Amounts:
    def truth(self, target: Array) -> Annotation:
        return Annotation([Caption.of_amounts("Target", target)])

    def errors(self, targets: Array, outputs: Array, chosen: Array | None) -> Array:
        errors = np.abs(outputs.reshape(targets.shape) - targets).reshape(len(targets), -1).mean(axis=1)
        return np.where(np.isnan(errors), np.inf, errors)

    def comparison(self, target: Array, output: Array, chosen: Array | None) -> Annotation:
        return Annotation([Caption.of_amounts("True", target), Caption.of_amounts("Predicted", output)])


class _Images(_Amounts):
    """An amount for each pixel, such as a depth or a cleaned image. The target's range serves both."""

    def truth(self, target: Array) -> Annotation:
        return Annotation(panels=[Panel(), _image_panel("Target", target, target)])

    def comparison(self, target: Array, output: Array, chosen: Array | None) -> Annotation:
        (error,) = self.errors(target[None], output[None], None)
        panels = [Panel(), _image_panel("Target", target, target), _image_panel("Prediction", output, target)]
        return Annotation([Caption("Mean absolute error", [f"{error:.4g}"])], panels)


def _image_panel(title: str, values: Array, target: Array) -> Panel:
    values = np.atleast_3d(values.squeeze())
    if values.shape[0] < values.shape[2]:
        values = np.moveaxis(values, 0, -1)
    return Panel(title, pixels=as_rgb(values, *shown_range(target)))
