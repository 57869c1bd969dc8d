"""Refuses the cells of a table that cannot be used, with their row and column."""

from collections.abc import Collection

import numpy as np

from onnxfit.core.errors import Refusal
from onnxfit.data import remedies
from onnxfit.data.examples import chunks, first_offender
from onnxfit.data.tables.cells import MISSING, are_numbers, parse_numbers
from onnxfit.data.tables.sheet import MAX_LABELS, Field, Sheet

_CLASSES_ADVICE = " If the column holds the names of classes, list them in `data.classes`."
_RARE_BESIDE = 5
"""A label that occurs once stands out if every other occurs this often."""
_LEAST_SUMMED_ROWS = 4
_SAMPLE_ROWS = 1000
_FEW_ROWS = 8
"""In a table this small, each row may be a class of its own."""


def check_features(sheet: Sheet, columns: list[int], guessed_target: str | None, with_gaps: Collection[int]) -> None:
    """`with_gaps` are the columns that may have empty cells."""
    advice = " Correct it, or leave the column out of `data.features`."
    if guessed_target is not None:
        advice += f" The target was taken to be {guessed_target!r}; `data.target` sets it."
    _check_numbers(sheet, columns, advice, "data.features", with_gaps)


def check_target(sheet: Sheet, columns: list[int], class_names: list[str], header: bool | None) -> None:
    """`class_names` are the known classes, and `header` is the config's setting."""
    if sheet.labels_of(columns) is None:
        _check_numbers(sheet, columns, _CLASSES_ADVICE, "data.classes")
        return
    _check_every_row_labelled(sheet, columns[0], class_names)
    if not class_names:
        _check_not_amounts(sheet, columns[0])
    if not sheet.facts["header"] and header is None:
        _check_first_label(sheet, columns[0], class_names)


def check_for_totals(sheet: Sheet, features: list[int]) -> None:
    """Refuse a last row of sums. In a spreadsheet it need not have a caption."""
    above = sheet.numbers[:-1]
    last = np.nan_to_num(sheet.numbers[-1, features])
    if len(above) < _LEAST_SUMMED_ROWS or np.count_nonzero(last) < 2:
        return
    stands_out = (np.abs(last) > np.abs(np.nan_to_num(above[:_SAMPLE_ROWS, features])).max(axis=0)).any()
    if not stands_out:
        return
    sums = sum(np.nansum(chunk[:, features], axis=0) for _, chunk in chunks(above))
    if np.allclose(last, sums, rtol=1e-3):
        raise Refusal("invalid_value", f"Row {sheet.row_numbers[-1]} holds the sums of the rows above it. Remove it.")


def _check_numbers(
    sheet: Sheet, columns: list[int], advice: str, setting: str, with_gaps: Collection[int] = ()
) -> None:
    faults = []
    for column in columns:
        item = sheet.fields[column]
        if fault := item.fault_beside_gaps if column in with_gaps else item.fault:
            faults.append((fault, item))
    if faults:
        (row, text), item = min(faults, key=lambda pair: pair[0])
        raise _bad_cell(sheet, item, row, text, advice, setting)


def _bad_cell(sheet: Sheet, item: Field, row: int, text: str, advice: str, setting: str) -> Refusal:
    """`advice` names the `setting` that may help with a cell that is no number at all."""
    place = f"Row {row}, {item.title}"
    if text.lower() in MISSING:
        what = f"holds {text!r}" if text else "is empty"
        return Refusal("invalid_value", f"{place} {what}. Fill in the value, or remove the row.")

    mark = sheet.facts.get("decimal")
    is_number_somewhere = are_numbers([text])[0]
    if is_number_somewhere and "decimal" in sheet.facts and mark is None:
        detail = (
            f"{place} holds {text!r}, and the file does not show whether that mark is the decimal one. "
            'Set `data.decimal` to "." or ",".'
        )
        return Refusal("ambiguous_number", detail, remedies=remedies.DECIMAL, setting="data.decimal")
    if is_number_somewhere and mark and _has_mark(text) and np.isnan(parse_numbers([text], mark)[0]):
        detail = f"{place} holds {text!r}, which is not a number with the decimal mark {mark!r}."
        return Refusal("invalid_value", f"{detail} Correct it, or set `data.decimal`.", setting="data.decimal")

    detail = f"{place} holds {text!r}, which is not a usable number.{advice}"
    if row == sheet.row_numbers[0] and not sheet.facts["header"]:
        detail += " If this row names the columns, set `data.header` to true."
        return Refusal("invalid_value", detail, remedies=[remedies.HAS_HEADER], setting="data.header")
    return Refusal("invalid_value", detail, setting=setting)


def _has_mark(text: str) -> bool:
    return "." in text or "," in text


def _check_every_row_labelled(sheet: Sheet, column: int, class_names: list[str]) -> None:
    item = sheet.fields[column]
    labels = item.labels or []
    if len(labels) >= MAX_LABELS:
        detail = f"The target, {item.title}, holds over {MAX_LABELS:,} labels. Set `data.target`."
        raise Refusal("invalid_value", detail, setting="data.target")

    def is_no_label(text: str) -> bool:
        return (text.lower() in MISSING and text not in class_names) or "\n" in text

    bad_codes = [code for code, text in enumerate(labels) if is_no_label(text)]
    if not bad_codes:
        return
    if found := first_offender(sheet.codes[column], lambda chunk: np.isin(chunk, bad_codes)):
        row, code = found
        place = f"Row {sheet.row_numbers[row]}, {item.title}"
        text = labels[int(code)]
        if not text:
            raise Refusal("invalid_value", f"{place} is empty. Each row needs a label.")
        detail = f"{place} holds {text[:60]!r}. If that is a class, list it in `data.classes`. Each row needs a label."
        raise Refusal("invalid_value", detail, setting="data.classes")


def _check_not_amounts(sheet: Sheet, column: int) -> None:
    """Refuse amounts that were taken for labels, because of the words or units among them."""
    item = sheet.fields[column]
    labels = item.labels or []
    fractions = [text for text in labels if _has_mark(text)]
    if item.fault and 2 * are_numbers(fractions).sum() >= len(labels):
        raise _bad_cell(sheet, item, *item.fault, _CLASSES_ADVICE, "data.classes")
    if len(labels) == len(sheet.numbers) > _FEW_ROWS:
        detail = (
            f"The target, {item.title}, has another text in every row, such as {labels[0][:60]!r}. "
            f"Save amounts as plain numbers, or set `data.target`.{_CLASSES_ADVICE}"
        )
        raise Refusal("invalid_value", detail, setting="data.target")


def _check_first_label(sheet: Sheet, column: int, class_names: list[str]) -> None:
    """Refuse a first row whose label no other row has, since it may be a header."""
    first, *others = sheet.fields[column].labels or [""]
    if len(others) < 2 or first in class_names or first.lower() in map(str.lower, others):
        return
    counts = np.bincount(sheet.codes[column])
    if counts[0] == 1 and counts[1:].min() >= _RARE_BESIDE:
        detail = (
            f"Row {sheet.row_numbers[0]} alone has the label {first!r}, so it may name the columns. "
            "Set `data.header` to true or false."
        )
        raise Refusal("ambiguous_header", detail, remedies=remedies.HEADER, setting="data.header")
