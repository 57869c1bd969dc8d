"""Chooses an output's loss from its form and its targets, and checks the targets against that loss."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from onnxfit.config.loss import LossConfig, LossName
from onnxfit.core.arrays import Array, Shape
from onnxfit.core.errors import Notice, Refusal, Remedy
from onnxfit.data.examples import first_offender
from onnxfit.data.labels import are_whole, distinct
from onnxfit.data.matching import check_numbers
from onnxfit.data.remedies import NEW_HEAD
from onnxfit.objectives.chances import Scale
from onnxfit.objectives.probing import OutputForm, Probe
from onnxfit.objectives.supervised.advice import loss_remedy
from onnxfit.objectives.supervised.pairing import as_the_loss
from onnxfit.objectives.supervised.sites import Site
from onnxfit.objectives.supervised.terms import Term

_NOT_LOGITS = ("Tanh", "Relu", "Softplus", "Exp", "Clip", "Abs", "Regressor")
_SUM_TOLERANCE = 1e-2
_USUAL_IGNORED = (250, 254, 255, 65535)


FindScale = Callable[[], Scale]
"""It may have to run the model, so it is asked only where the answer matters."""


@dataclass(frozen=True)
class Hints:
    """What else is known about a term's targets."""

    are_labels: bool = False
    """The config asks for a loss that takes no amounts."""
    image_size: Shape | None = None
    """Of the model's input."""
    resized: Shape | None = None
    """The shape that the output would have at its target's size, if it is smaller."""


def choose_term(
    site: Site, settings: LossConfig, probe: Probe, target: Array | None, scale: FindScale, hints: Hints
) -> Term:
    output = site.output
    form = probe.forms[site.value]
    if form.shape is None:
        detail = f"The shape of output {output!r} depends on the data, so it has no loss."
        raise Refusal("unsupported_operator", detail, upload="model")
    scores = None if site.value == output else site.value
    term = Term(output=output, settings=settings, shape=form.shape[1:], scores=scores)
    if target is None:
        return term.model_copy(update={"spans_batch": form.shape[:1] != (probe.rows,)})
    if form.shape[:1] != (probe.rows,) and math.prod(form.shape) != probe.rows:
        detail = (
            f"Output {output!r} has shape {list(form.shape)} for {probe.rows} rows; its first axis must be the batch."
        )
        remedies = [as_the_loss(output)] if math.prod(form.shape) == 1 else []
        raise Refusal("shape_mismatch", detail, remedies=remedies, upload="model")
    check_numbers(f"Array {settings.target!r}", target)

    if hints.resized:
        term = term.model_copy(update={"shape": hints.resized, "own_shape": term.shape})
    term = _with_layout(term, form, target, site.chosen_along(len(form.shape), probe.batching.layout))
    if settings.name == "auto":
        name = _guess(term, form, target, scale)
        term = _with_settings(term, name="binary_cross_entropy" if name == "mse" and hints.are_labels else name)
    if term.is_binary:
        term = _with_channels(term, form, hints.image_size)
    _check_loss(term, target)
    if settings.name == "auto" and term.name == "mse":
        _check_reachable(term, form, target, scale)
    if settings.name == "auto" and (cause := _beyond_a_softmax(term, form, target)):
        remedies = [NEW_HEAD, loss_remedy("Keep the Softmax", output, "binary_cross_entropy")]
        raise Refusal("invalid_loss", cause, remedies=remedies, setting="loss")
    return _with_scale(term, form, probe.results[site.value], scale) if term.has_classes else term


def doubts(term: Term, form: OutputForm, target: Array, scale: FindScale, is_guessed: bool) -> list[Notice]:
    """Warn of an output that cannot give its targets or is resized, and where `auto` may have misread amounts."""
    notices = []
    if cause := _beyond_a_softmax(term, form, target):
        notices.append(Notice("softmax_kept", f"{cause} `replace_head` gives each label a chance of its own."))
    if term.own_shape:
        detail = (
            f"Output {term.output!r} has the shape {list(term.own_shape)}, so it is resized to its mask's "
            f"{list(term.shape)} for the loss and the metrics (bilinear, without aligned corners). The model keeps "
            "its own size, so resize its output in the same way."
        )
        notices.append(Notice("logits_resized", detail))
    if term.is_binary and scale() in (Scale.ONE_SIDED, Scale.SHARE):
        detail = (
            f"Output {term.output!r} is taken for a logit, as it can exceed 1. But it is never negative, so any value "
            "above 0 counts as yes. Export the model without its last activation, or with a Sigmoid."
        )
        notices.append(Notice("not_a_logit", detail))
    elif is_guessed and term.is_binary and term.classes > 1 and scale() is Scale.LOGIT:
        detail = (
            f"The targets of {term.output!r} are all 0 or 1, but not one class a row, so each is a label of its own. "
            "The loss is `binary_cross_entropy`, and an output above 0 means yes. For amounts, set `loss` to `mse`."
        )
        notices.append(Notice("loss_guessed", detail))
    return notices


def check_targets(term: Term, target: Array) -> None:
    source = term.settings.target
    ignored = np.int64(term.settings.ignore_index)
    check_numbers(f"Array {source!r}", target)
    if _squeezed(target.shape[1:]) != _squeezed(term.target_shape):
        raise _mismatch(term, target, "it must be shaped like the training targets")

    def refusal(code: str, found: tuple[int, float], rule: str, *remedies: Remedy) -> Refusal:
        detail = f"Array {source!r} holds {found[1]:g} in row {found[0]} (counting from 0), but {rule}"
        return Refusal(code, detail, remedies=remedies, upload="dataset")

    if term.has_indices:
        if found := first_offender(target, lambda chunk: chunk != np.floor(chunk)):
            rule = f"output {term.output!r} has {term.classes} values, taken as classes."
            raise refusal("invalid_value", found, rule, NEW_HEAD)
        classes = np.int64(term.classes)
        if found := first_offender(target, lambda chunk: ((chunk < 0) | (chunk >= classes)) & (chunk != ignored)):
            rule = f"output {term.output!r} has the classes 0 to {term.classes - 1}."
            raise refusal("label_out_of_range", found, rule, *_for_stray_label(term, target, int(found[1])))
    elif term.name == "cross_entropy":
        if found := _not_probabilities(term, target):
            rule = f"cross-entropy needs values that sum to 1 along axis {term.class_axis}."
            raise refusal("invalid_value", found, rule)
    elif term.name == "binary_cross_entropy":
        if found := first_offender(target, lambda chunk: ((chunk < 0) | (chunk > 1)) & (chunk != ignored)):
            rule = "a yes or no needs targets from 0 to 1."
            # Without both 0 and 1, a 255 or a -1 is one of the two answers.
            may_be_void = found[1] in (-1, *_USUAL_IGNORED) and {0, 1} <= set(distinct(target, int(found[1])).tolist())
            remedies = [_as_unlabelled(term, int(found[1]))] if may_be_void else []
            raise refusal("invalid_value", found, rule, *remedies)
    elif target.dtype == np.uint8 and target.ndim > 2:
        if found := first_offender(target, lambda chunk: chunk > 1):
            rule = (
                "nothing says how 8-bit images are scaled in the output. Save masks as class numbers from 0, and not "
                "as JPEG; save other targets as float32."
            )
            raise refusal("ambiguous_scaling", found, rule)


def _for_stray_label(term: Term, target: Array, label: int) -> list[Remedy]:
    remedies = []
    present = distinct(target, term.settings.ignore_index).tolist()
    if len(present) == term.classes:
        remedies.append(Remedy.setting("The labels name the outputs, in their order", "data.classes", present))
    remedies.append(NEW_HEAD)
    if label < 0 or label in _USUAL_IGNORED:
        remedies.append(_as_unlabelled(term, label))
    return remedies


def _as_unlabelled(term: Term, label: int) -> Remedy:
    return loss_remedy(f"{label} means unlabelled", term.output, term.name, ignore_index=label)


def _with_settings(term: Term, **changes: object) -> Term:
    return term.with_settings(term.settings.model_copy(update=changes))


def _with_layout(term: Term, form: OutputForm, target: Array, chosen_along: int | None) -> Term:
    """Return the term with its class axis, and with whether the target holds indices."""
    rank = len(term.shape) + 1
    given = term.settings.class_axis
    if given is not None and (given == 0 or abs(given) >= rank):
        detail = f"`class_axis` is {given}, but output {term.output!r} has {rank} axes."
        raise Refusal("invalid_loss", detail, setting="loss")
    known = given % rank if given else form.softmax_axis or chosen_along
    axes = [known] if known else [1, max(1, rank - 1)]
    candidates = [term.model_copy(update={"class_axis": axis}) for axis in axes]

    row_shape = _squeezed(target.shape[1:])
    if row_shape == _squeezed(term.shape):
        return next((item for item in candidates if _holds_probabilities(item, target)), candidates[0])
    if form.is_dense:
        candidates.reverse()
    for candidate in candidates:
        if row_shape == _squeezed(candidate.index_shape):
            return candidate.model_copy(update={"has_indices": True})
    raise _mismatch(term, target, "the targets must be class indices or have the output's shape", NEW_HEAD)


def _with_channels(term: Term, form: OutputForm, image_size: Shape | None) -> Term:
    """Return a binary term with the axis along which its labels differ in kind, which its targets do not show."""
    shape = term.shape
    if term.settings.class_axis or form.softmax_axis or len(shape) < 2:
        return term
    if len(shape) == 2 and not form.is_dense and (shape == image_size or term.own_shape):  # a mask without channels
        own_shape = term.own_shape and (1, *term.own_shape)
        return term.model_copy(update={"shape": (1, *shape), "own_shape": own_shape, "class_axis": 1})
    if len(shape) > 2 and image_size and (shape[:2] == image_size) != (shape[-2:] == image_size):
        is_last = shape[:2] == image_size
    else:
        is_last = shape[-1] < shape[0] if len(shape) > 2 else form.is_dense
    return term.model_copy(update={"class_axis": len(shape) if is_last else 1})


def _guess(term: Term, form: OutputForm, target: Array, scale: FindScale) -> LossName:
    if term.has_indices:
        return "cross_entropy"
    if form.ending == "Regressor":
        return "mse"
    has_one_class_a_row = _holds_probabilities(term, target)
    if _is_binary(term, target):
        has_one_unit = term.classes == 1 or term.shape[-1] == 1
        if (has_one_unit or not has_one_class_a_row) and form.ending not in _NOT_LOGITS:
            return "binary_cross_entropy"
        if scale() is Scale.SIGMOID or (scale() is Scale.CHANCE and not has_one_class_a_row):
            return "binary_cross_entropy"
    return "cross_entropy" if has_one_class_a_row else "mse"


def _check_loss(term: Term, target: Array) -> None:
    if term.own_shape and not term.has_classes:
        raise _mismatch(term, target, "only scores for a mask of classes are resized")
    if term.has_indices and term.name != "cross_entropy":
        rule = f"`{term.name}` needs one value for each of the output's"
        classes = loss_remedy("They are classes", term.output, "cross_entropy")
        raise _mismatch(term, target, rule, classes, NEW_HEAD)
    if term.name == "cross_entropy" and term.classes < 2:
        detail = f"Output {term.output!r} has one value where `cross_entropy` needs one for each class."
        remedies = [
            loss_remedy("The value is yes or no", term.output, "binary_cross_entropy"),
            NEW_HEAD,
            loss_remedy("The value is an amount", term.output, "mse"),
        ]
        raise Refusal("invalid_loss", detail, remedies=remedies, setting="loss")


def _beyond_a_softmax(term: Term, form: OutputForm, target: Array) -> str | None:
    """Say so if the targets have several labels where the output's chances add up to 1."""

    def has_several(chunk: Array) -> Array:
        is_yes = chunk.reshape(-1, *term.shape) == 1
        return np.asarray(is_yes & (is_yes.sum(term.class_axis, keepdims=True) > 1)).reshape(chunk.shape)

    if term.is_binary and "Softmax" in form.ending and (found := first_offender(target, has_several)):
        return (
            f"Array {term.settings.target!r} has several labels in row {found[0]} (counting from 0), but output "
            f"{term.output!r} ends in a Softmax, which can give only one."
        )
    return None


def _check_reachable(term: Term, form: OutputForm, target: Array, scale: FindScale) -> None:
    """Amounts may lie a little beyond a clipped output, but labels such as 1 and 2 are a mistake."""
    found = first_offender(target, lambda chunk: (chunk < 0) | (chunk > 1))
    if found is None:
        return
    are_labels = are_whole(target)
    if form.ending in ("Sigmoid", "Softmax") or (are_labels and scale().is_chance):
        detail = (
            f"Array {term.settings.target!r} holds {found[1]:g} in row {found[0]} (counting from 0), but output "
            f"{term.output!r} stays between 0 and 1. Save the targets as 0 and 1."
        )
        raise Refusal("invalid_value", detail, remedies=[NEW_HEAD] if are_labels else [], upload="dataset")


def _with_scale(term: Term, form: OutputForm, probed: Array, scale: FindScale) -> Term:
    """Return the term with what lies between the logits and the output."""
    if term.name == "binary_cross_entropy":
        squashing = "log_sigmoid" if scale() is Scale.LOG_CHANCE else None
        return term.model_copy(update={"gives_probabilities": scale().is_chance, "squashing": squashing})
    if scale() is Scale.SIGMOID:
        return term.model_copy(update={"squashing": "sigmoid"})
    sums = probed.reshape(-1, *(term.own_shape or term.shape)).sum(term.class_axis)
    are_shares = (probed >= 0).all() and any(np.allclose(sums, whole, rtol=1e-3) for whole in (1, 100))
    is_probable = form.ending == "Softmax" or scale() in (Scale.CHANCE, Scale.SHARE) or bool(are_shares)
    return term.model_copy(update={"gives_probabilities": is_probable})


def _mismatch(term: Term, target: Array, rule: str, *remedies: Remedy) -> Refusal:
    where = f"the scores in front of output {term.output!r} have" if term.scores else f"output {term.output!r} has"
    shapes = f"{list(target.shape)}, but {where} {[len(target), *(term.own_shape or term.shape)]}"
    detail = f"Array {term.settings.target!r} has shape {shapes}: {rule}."
    return Refusal("shape_mismatch", detail, remedies=remedies, upload="dataset")


def _squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def _not_probabilities(term: Term, target: Array) -> tuple[int, float] | None:
    def is_bad(chunk: Array) -> Array:
        values = chunk.reshape(-1, *term.shape).astype(np.float32)
        is_off = np.abs(values.sum(term.class_axis, keepdims=True) - 1) > _SUM_TOLERANCE
        return np.asarray((values < 0) | is_off).reshape(chunk.shape)

    return first_offender(target, is_bad)


def _holds_probabilities(term: Term, target: Array) -> bool:
    return term.classes > 1 and _not_probabilities(term, target) is None


def _is_binary(term: Term, target: Array) -> bool:
    return first_offender(target, lambda chunk: ~np.isin(chunk, (0, 1, term.settings.ignore_index))) is None
