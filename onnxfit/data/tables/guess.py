"""Guesses a table's target where no name tells it, and refuses where two columns could be it."""

import re

import numpy as np

from onnxfit.core.arrays import Array
from onnxfit.core.errors import Refusal
from onnxfit.data.examples import first_offender
from onnxfit.data.tables.sheet import Field, Sheet

_SAMPLE_ROWS = 10_000
_DATE_OR_TIME = re.compile(r"\d{1,4}([-/.])\d\d?\1\d{1,4}\b|\d\d?:\d\d")


def guess_target(sheet: Sheet, free: list[int], spare: int, outputs: int | None) -> tuple[int, str]:
    """The column, and why. Of the `free` columns, the model's inputs leave `spare` over. It gives `outputs` values."""
    fields, last = sheet.fields, free[-1]
    texts = [index for index in free if fields[index].labels is not None]
    if spare == 1 and len(texts) == 1 and texts != [last]:
        if outputs == 1 or _is_remark(sheet, texts[0], few_rows=5) or _count_classes(sheet.numbers[:, last]) == outputs:
            remedy = " Text cannot be a feature, so if it is one, save it as numbers."
            raise _either(fields[texts[0]], fields[last], remedy)
        return texts[0], "the one column of text"
    if spare > 1 and last in texts and _is_remark(sheet, last):
        return free[-2], f"the column before {fields[last].name!r}"
    if not (fields[last].fault or len(sheet.numbers) == 1):
        values = sheet.numbers[:, last]
        if not first_offender(values, lambda chunk: chunk != values[0]):
            detail = f"The target would be the last column, but all of {fields[last].title} is {values[0]:g}."
            raise Refusal("ambiguous_target", f"{detail} Set `data.target` to a name, or to a position from 0.")
        if _count_classes(sheet.numbers[:, free[0]]) == outputs and not _count_classes(values):
            raise _either(fields[free[0]], fields[last])
    return last, "the last column"


def _either(first: Field, second: Field, remedy: str = "") -> Refusal:
    detail = f"The target could be {first.title} or {second.title}."
    return Refusal("ambiguous_target", f"{detail} Set `data.target` to a name, or to a position from 0.{remedy}")


def _count_classes(values: Array) -> int:
    """0 unless the values are classes numbered from 0 or 1, without gaps. Rows may be sorted by class."""
    values = values[:: 1 + len(values) // _SAMPLE_ROWS]
    found = np.unique(values)
    is_numbered = found[0] in (0, 1) and (found[1:] == found[:-1] + 1).all()
    return len(found) if is_numbered and 1 < len(found) < len(values) else 0


def _is_remark(sheet: Sheet, index: int, few_rows: int = 0) -> bool:
    """Text that is not labels. In `few_rows`, each may have its own label."""
    labels = sheet.fields[index].labels or []
    is_uniform_or_unique = len(labels) in (1, len(sheet.numbers)) and len(sheet.numbers) > few_rows
    return is_uniform_or_unique or (not few_rows and "" in labels) or all(map(_DATE_OR_TIME.match, labels[:10]))
