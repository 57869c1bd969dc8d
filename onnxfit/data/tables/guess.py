"""Guesses a table's target where no name tells it, and refuses where two columns could be it."""

import re

import numpy as np

from onnxfit.core.arrays import Array
from onnxfit.core.errors import Refusal
from onnxfit.data import remedies
from onnxfit.data.examples import first_offender
from onnxfit.data.tables.sheet import Sheet

_SAMPLE_ROWS = 10_000
_FEW_ROWS = 5
"""In a table this small, each row may have a label of its own."""
_DATE_OR_TIME = re.compile(r"\d{1,4}([-/.])\d\d?\1\d{1,4}\b|\d\d?:\d\d")
_ADVICE = "Set `data.target` to a name, or to a position from 0."


def guess_target(
    sheet: Sheet, free: list[int], spare: int, outputs: int | None, may_be_constant: bool
) -> tuple[int, str]:
    """Return the target's column, and the reason for it.

    Of the `free` columns, the model's inputs leave `spare` over. The model gives `outputs` values for a row.
    """
    last = free[-1]
    last_values = sheet.numbers[:, last]
    texts = [column for column in free if sheet.fields[column].labels is not None]
    if spare == 1 and len(texts) == 1 and texts != [last]:
        (text,) = texts
        if outputs == 1 or _is_remark(sheet, text, _FEW_ROWS) or _count_classes(last_values) == outputs:
            raise _either(sheet, text, last, " Text cannot be a feature, so if it is one, save it as numbers.")
        return text, "the one column of text"
    if spare > 1 and last in texts and (_is_remark(sheet, last, 0) or _has_empty_cells(sheet, last)):
        return free[-2], f"the column before {sheet.fields[last].name!r}"
    if sheet.fields[last].fault is None and len(last_values) > 1:
        if not may_be_constant:
            _check_varies(sheet, last)
        if _count_classes(sheet.numbers[:, free[0]]) == outputs and not _count_classes(last_values):
            raise _either(sheet, free[0], last)
    return last, "the last column"


def _check_varies(sheet: Sheet, last: int) -> None:
    values = sheet.numbers[:, last]
    if not first_offender(values, lambda chunk: chunk != values[0]):
        detail = f"The target would be the last column, but all of {sheet.fields[last].title} is {values[0]:g}."
        raise Refusal("ambiguous_target", f"{detail} {_ADVICE}", setting="data.target")


def _either(sheet: Sheet, first: int, second: int, more_advice: str = "") -> Refusal:
    detail = f"The target could be {sheet.fields[first].title} or {sheet.fields[second].title}. {_ADVICE}{more_advice}"
    offers = remedies.targets([sheet.reference(first), sheet.reference(second)])
    return Refusal("ambiguous_target", detail, remedies=offers, setting="data.target")


def _count_classes(values: Array) -> int:
    """Return the number of classes if the values are classes numbered from 0 or 1 without gaps, and else 0."""
    values = values[:: 1 + len(values) // _SAMPLE_ROWS]  # The rows may be sorted by class.
    found = np.unique(values)
    is_numbered = found[0] in (0, 1) and (found[1:] == found[:-1] + 1).all()
    return len(found) if is_numbered and 1 < len(found) < len(values) else 0


def _is_remark(sheet: Sheet, column: int, few_rows: int) -> bool:
    """Tell whether a text column holds dates, or in more than `few_rows` rows one text or only different ones."""
    labels = sheet.fields[column].labels or []
    rows = len(sheet.numbers)
    is_uniform_or_unique = len(labels) in (1, rows) and rows > few_rows
    return is_uniform_or_unique or all(map(_DATE_OR_TIME.match, labels[:10]))


def _has_empty_cells(sheet: Sheet, column: int) -> bool:
    return "" in (sheet.fields[column].labels or ())
