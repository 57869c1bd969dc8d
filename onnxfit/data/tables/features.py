"""The columns that a model takes as text, and the checks on all that it takes."""

from collections.abc import Sequence

import numpy as np

from onnxfit.core.arrays import Array
from onnxfit.core.errors import Refusal, listing
from onnxfit.core.ports import InputSpec
from onnxfit.data import remedies
from onnxfit.data.categories import Cells, check_categories, spellings_of
from onnxfit.data.tables.checks import check_features
from onnxfit.data.tables.sheet import MAX_LABELS, Sheet

Spellings = list[dict[str, str]]
"""For each column of text, the model's own spelling of a cell, where that is another."""


def check_input(
    sheet: Sheet, columns: list[int], entry: InputSpec, guessed_target: str | None, as_deployed: bool
) -> None:
    """Refuse the cells that the input cannot take. A model that runs as it is may get gaps anywhere."""
    intake = entry.intake
    if not entry.port.takes_text:
        takes_floats = entry.port.dtype is not None and entry.port.dtype.is_floating_point()
        imputed = range(len(columns)) if as_deployed and takes_floats else intake.imputed
        with_gaps = {column for index, column in enumerate(columns) if index in imputed}
        check_features(sheet, columns, guessed_target, with_gaps)
    for index, column in enumerate(columns):
        categories = intake.categories.get(index)
        if categories or entry.port.takes_text:
            check_categories(_cells(sheet, column, entry, spellings_of(categories)), categories, as_deployed)


def check_header(sheet: Sheet, columns: list[int], entry: InputSpec) -> None:
    """Refuse a header that the model would take as a row. Among cells of text, nothing else tells the two apart."""
    names = [sheet.fields[column].name for column in columns]
    found = [entry.intake.categories.get(index) for index in range(len(columns))]
    are_known = [item and name in (*item.known, *spellings_of(item)) for name, item in zip(names, found, strict=True)]
    if sheet.facts["header"] and all(are_known):
        detail = f"The first row holds {listing(names, 4)}, which are among the model's categories, so it may be data."
        advice = "Set `data.header` to true or false."
        raise Refusal("ambiguous_header", f"{detail} {advice}", remedies=remedies.HEADER, setting="data.header")


def spellings_for(entry: InputSpec, columns: list[int]) -> Spellings | None:
    """Return None if the input takes numbers."""
    if not entry.port.takes_text:
        return None
    return [spellings_of(entry.intake.categories.get(index)) for index in range(len(columns))]


def coded_texts(sheet: Sheet, columns: list[int], spellings: Spellings) -> tuple[Array, list[str]]:
    """Return a matrix of codes, and the text of each code. Each column has codes of its own."""
    texts: list[str] = []
    codes = []
    for column, respelled in zip(columns, spellings, strict=True):
        codes.append(sheet.codes[column] + len(texts))
        texts += _respelled(sheet.fields[column].labels or (), respelled)
    return np.stack(codes, axis=1), texts


def _respelled(texts: Sequence[str], spellings: dict[str, str]) -> list[str]:
    return [spellings.get(text, text) for text in texts]


def _cells(sheet: Sheet, column: int, entry: InputSpec, spellings: dict[str, str]) -> Cells:
    item = sheet.fields[column]

    def place(row: int) -> str:
        return f"Row {sheet.row_numbers[row]}, {item.title}"

    if not entry.port.takes_text:
        return Cells(sheet.numbers[:, column], None, place)
    if item.labels is None:
        raise Refusal("invalid_value", f"Input {entry.port.name!r} takes text, but {item.title} is a list of numbers.")
    if len(item.labels) >= MAX_LABELS:
        detail = f"There are over {MAX_LABELS:,} different texts in {item.title}. Split the table, or save it as .npz."
        raise Refusal("invalid_value", detail)
    return Cells(sheet.codes[column], _respelled(item.labels, spellings), place)
