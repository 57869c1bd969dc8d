"""Gives a term the losses that the config asks for, once a plain loss has settled how its targets are read."""

import math

import numpy as np

from onnxfit.config.loss import ACTIVATIONS, EITHER_ACTIVATION, LossConfig, is_plain
from onnxfit.core.arrays import Array
from onnxfit.core.errors import Refusal
from onnxfit.data.examples import chunks
from onnxfit.objectives.supervised.advice import loss_remedy
from onnxfit.objectives.supervised.terms import Term


def with_losses(term: Term, given: list[LossConfig], target: Array) -> Term:
    """Return the term with every choice in its losses filled in."""
    if is_plain(given):
        return with_class_weights(term, target)
    losses = []
    for settings in given:
        changes: dict[str, object] = {"target": term.settings.target}
        if settings.name == "auto":
            changes["name"] = term.name
        if settings.name in EITHER_ACTIVATION:
            if not term.has_classes:
                detail = f"`{settings.name}` needs classes, but the targets of output {term.output!r} are amounts."
                raise Refusal("invalid_loss", detail, setting="loss")
            changes["activation"] = ACTIVATIONS[term.name]
        summand = term.with_settings(settings.model_copy(update=changes))
        _check_dice(summand)
        losses.append(with_class_weights(summand, target).settings)
    return term.model_copy(update={"losses": losses})


def _check_dice(term: Term) -> None:
    if term.name == "dice" and math.prod(term.index_shape) == 1:
        detail = (
            f"`dice` compares regions, as of a mask, but output {term.output!r} has one value a class for each row."
        )
        raise Refusal("invalid_loss", detail, remedies=[loss_remedy("Use focal", term.output, "focal")], setting="loss")


def with_class_weights(term: Term, target: Array) -> Term:
    """Return the term with `balanced` turned into numbers."""
    weights = term.settings.class_weights
    if not term.has_classes and (weights or term.settings.label_smoothing):
        detail = f"Output {term.output!r} has the loss `{term.name}`, which takes no class weights or label smoothing."
        raise Refusal("invalid_loss", detail, setting="loss")
    classes = term.classes if term.name == "dice" else term.distinct_classes
    if weights == "balanced":
        counts = sum((_class_counts(term, chunk) for _, chunk in chunks(target)), start=np.zeros(classes))
        even_share = counts.sum() / max(1, np.count_nonzero(counts))
        weights = np.where(counts > 0, even_share / np.maximum(counts, 1e-9), 0).tolist()
    if weights is not None and len(weights) != classes:
        detail = f"`class_weights` has {len(weights)} entries, but output {term.output!r} has {classes} classes."
        if term.is_binary and term.classes != 2:
            detail += " With a sigmoid, `dice` takes one for each channel, and other losses `[negative, positive]`."
        raise Refusal("invalid_loss", detail, setting="loss")
    return term.with_settings(term.settings.model_copy(update={"class_weights": weights}))


def _class_counts(term: Term, chunk: Array) -> Array:
    counted = chunk != np.int64(term.settings.ignore_index)
    if term.has_indices:
        return np.bincount(chunk[counted].astype(np.int64), minlength=term.classes)
    if term.is_binary and term.name != "dice":
        positives = chunk[counted].sum(dtype=float)
        return np.array([counted.sum() - positives, positives])
    shares = chunk * counted if term.is_binary else chunk
    by_class = np.moveaxis(shares.reshape(-1, *term.shape), term.class_axis, 0)
    return np.asarray(by_class.reshape(term.classes, -1).sum(axis=1, dtype=float))
