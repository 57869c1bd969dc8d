"""Chooses a classifier's columns of text and of targets, and tells what kind of target they hold."""

import re
from collections.abc import Iterable

from onnxfit.config.loss import LossName
from onnxfit.core.errors import Refusal, Remedy, listing
from onnxfit.data.remedies import NEW_HEAD
from onnxfit.data.tables.cells import TEXT_SHARE, are_numbers
from onnxfit.data.tables.names import folded
from onnxfit.data.text.cells import as_list, as_number
from onnxfit.data.text.columns import PAIRS, SINGLES, Columns
from onnxfit.data.text.encoders import Targets, Texts
from onnxfit.model.classes import model_class_names
from onnxfit.objectives.provenance import trained_losses
from onnxfit.objectives.text.job import TextJob
from onnxfit.objectives.text.remedies import text_loss_remedy

_BY_PROBLEM_TYPE: dict[str | None, LossName] = {
    "regression": "mse",
    "multi_label_classification": "binary_cross_entropy",
}
_AMOUNT_LOSSES = ("mse", "l1", "huber")
_SEPARATORS = (";", "|", ",")
_NUMBERS = re.compile(r"\d+(, ?\d+)*")
_GROUPED = re.compile(r"-?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")


def meant_loss(job: TextJob) -> LossName:
    """Return the config's plain loss, or else the one that the model's own head was trained with."""
    model = job.model
    given = job.loss.reads_targets_like
    if given != "auto" or model.config.replace_head:
        return given
    trained = trained_losses(model.network.model).get(model.output)
    return trained or _BY_PROBLEM_TYPE.get(model.settings.problem_type, "auto")


def choose_texts_and_targets(job: TextJob) -> tuple[Texts, LossName]:
    columns = job.columns
    loss = meant_loss(job)
    if loss == "output":
        raise Refusal("invalid_loss", "A job on plain text has no loss `output`.", setting="loss")
    usual = columns.usual_target()
    taken = columns.given_targets(job.loss.target) or _class_columns(job) or ([usual] if usual else [])
    texts = columns.texts([*PAIRS, *SINGLES], (1, 2), taken)
    taken = taken or _flag_columns(columns, texts) or [columns.only_target(texts)]
    if len(taken) > 1:
        are_flags = all(_are_flags(columns.values[column]) for column in taken)
        is_one_hot = _are_one_hot(zip(*(columns.values[column] for column in taken), strict=False))
        targets = Targets(columns=taken, form="amounts")
        loss = "binary_cross_entropy" if loss == "auto" and are_flags and not is_one_hot else loss
    else:
        targets, loss = _one_column(job, taken[0], loss)
    return Texts(columns=texts, are_joined=True, targets=targets), loss


def _class_columns(job: TextJob) -> list[str]:
    """A dataset for several labels often has a column for each of the model's classes."""
    names = [] if job.model.config.replace_head else model_class_names(job.model.network.model) or []
    found = [job.columns.named(folded(name)) for name in names]
    return [column for column in found if column] if None not in found else []


def _flag_columns(columns: Columns, texts: list[str]) -> list[str]:
    """A slip among the flags, such as `n/a`, is refused later, with its line."""

    def has_flags(values: list[object]) -> bool:
        numbers = [value for value in values if as_number(value) is not None]
        return _are_flags(numbers) and len(numbers) >= (1 - TEXT_SHARE) * len(values)

    others = columns.others(texts)
    return others if len(others) > 1 and all(has_flags(columns.values[column]) for column in others) else []


def _one_column(job: TextJob, column: str, loss: LossName) -> tuple[Targets, LossName]:
    columns, model = job.columns, job.model
    values = columns.values[column]
    if columns.has_lists(column):
        lists = [items for value in values if (items := as_list(value)) is not None]
        flat = [item for items in lists for item in items]
        numbers = list(map(as_number, flat))
        # Lists of 0 and 1 that are all equally long have a flag for each class. Others list the classes.
        is_dense = len(set(map(len, lists))) == 1 and len(lists[0]) > 1 and None not in numbers
        if is_dense and _are_flags(flat):
            guess: LossName = "cross_entropy" if _are_one_hot(lists) else "binary_cross_entropy"
            return Targets(columns=[column], form="listed_amounts"), guess if loss == "auto" else loss
        if is_dense and (loss in _AMOUNT_LOSSES or not _are_whole(flat)):
            return Targets(columns=[column], form="listed_amounts"), loss
        return Targets(columns=[column], form="labels"), "binary_cross_entropy" if loss == "auto" else loss

    has_one_output = model.units == 1 and not model.config.replace_head
    if not has_one_output and _lists_class_numbers(job, column, loss):
        return Targets(columns=[column], form="labels", separator=","), "binary_cross_entropy"
    if columns.has_numbers(column):
        _check_ungrouped(column, values)
        counted = [value for value in values if as_number(value) != job.loss.ignore_index]
        look_like_amounts = not _are_whole(values) or (has_one_output and not _are_flags(counted))
        if loss in _AMOUNT_LOSSES or (look_like_amounts and not model.config.data.classes):
            return Targets(columns=[column], form="amounts"), "mse" if loss == "auto" else loss
    elif _are_amounts_with_slips(job, values, loss):
        return Targets(columns=[column], form="amounts"), "mse" if loss == "auto" else loss
    elif loss in _AMOUNT_LOSSES:
        detail = f"The loss is `{loss}`, and {column!r} holds no numbers, but {listing(dict.fromkeys(values), 4)}."
        remedies = _as_classes(job, len({folded(str(value)) for value in values}))
        raise Refusal("invalid_loss", detail, remedies=remedies, setting="loss")

    separator = _separator(job, list(map(str, values)), loss)
    is_binary = has_one_output or (model.config.replace_head and len(set(map(str, values))) <= 2)
    if separator or (loss == "binary_cross_entropy" and not is_binary):
        return Targets(columns=[column], form="labels", separator=separator or ";"), "binary_cross_entropy"
    return Targets(columns=[column], form="label"), loss


def _are_amounts_with_slips(job: TextJob, values: list[object], loss: LossName) -> bool:
    """Those are refused later, with their line. As labels, each amount would become a class."""
    cells = list(map(str, values))
    if job.asks_for_classes or not cells or are_numbers(cells).mean() < 1 - TEXT_SHARE:
        return False
    if loss != "auto":
        return loss in _AMOUNT_LOSSES
    is_regressor = job.model.units == 1 and not job.model.config.replace_head and len(set(cells)) > 2
    return is_regressor or not _are_whole(values)


def _as_classes(job: TextJob, count: int) -> list[Remedy]:
    """One output tells two classes apart. More classes than that, or than there are outputs, need a new head."""
    config, units = job.model.config, job.model.units
    needs_head = not config.replace_head and count > max(2, units)
    is_binary = units == 1 and not (config.replace_head or needs_head)
    remedy = text_loss_remedy("They are classes", job, "binary_cross_entropy" if is_binary else "cross_entropy")
    if not needs_head:
        return [remedy]
    with_head = Remedy("They are classes, for a new head", remedy.config | NEW_HEAD.config)
    return [with_head] if config.task == "train" else []


def _lists_class_numbers(job: TextJob, column: str, loss: LossName) -> bool:
    """`3,5` is two classes, or three and a half."""
    cells = [str(value).strip() for value in job.columns.values[column]]
    joined = [cell.split(",") for cell in cells if "," in cell]
    if not joined or loss not in ("auto", "binary_cross_entropy") or not all(map(_NUMBERS.fullmatch, cells)):
        return False
    if loss != "auto" or job.asks_for_classes or not job.model.config.replace_head:
        return True
    parts = {part.strip() for items in joined for part in items}
    if len(parts & set(cells)) <= len(parts) / 2 or any(len(part) > 1 and part[0] == "0" for part in parts):
        return False
    if any(len(items) > 2 for items in joined):
        return True
    detail = f"In {column!r}, {','.join(joined[0])!r} may be several labels, or a number with a decimal comma."
    remedies = [
        text_loss_remedy("They are several labels", job, "binary_cross_entropy"),
        text_loss_remedy("They are amounts", job, "mse"),
    ]
    raise Refusal("invalid_loss", f"{detail} Say which with `loss`.", remedies=remedies, setting="loss")


def _check_ungrouped(column: str, values: list[object]) -> None:
    """A comma is read as a decimal mark. Beside 950, that would make 1,250 a thousand times too small."""
    with_comma = [value for value in values if isinstance(value, str) and "," in value]
    is_large = any(abs(as_number(value) or 0) >= 100 for value in values if "," not in str(value))
    if with_comma and is_large and all(map(_GROUPED.fullmatch, with_comma)):
        detail = f"{column!r} has numbers such as {with_comma[0]!r}. Save them without a mark between the thousands."
        raise Refusal("invalid_value", detail, upload="dataset")


def _separator(job: TextJob, labels: list[str], loss: LossName) -> str | None:
    """Return the mark between several labels in one cell. A class's own name may hold such a mark too."""
    if loss not in ("auto", "binary_cross_entropy"):
        return None
    config = job.model.config
    own = [] if config.replace_head else model_class_names(job.model.network.model) or []
    known = {folded(str(name)) for name in config.data.classes or own}
    alone = set(map(folded, labels))
    for mark in _SEPARATORS:
        joined = [label for label in labels if mark in label and folded(label) not in known]
        parts = {folded(part) for label in joined for part in label.split(mark)}
        if parts and (loss == "binary_cross_entropy" or parts <= known or (not known and parts & alone)):
            return mark
    return None


def _are_flags(values: list[object]) -> bool:
    return all(as_number(value) in (0, 1) for value in values)


def _are_one_hot(rows: Iterable[Iterable[object]]) -> bool:
    return all(sum(as_number(item) or 0 for item in row) == 1 for row in rows)


def _are_whole(values: list[object]) -> bool:
    return all((as_number(value) or 0.0).is_integer() for value in values)
