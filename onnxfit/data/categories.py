"""Checks the values that a model looks up among its categories."""

import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from onnxfit.core.arrays import Array
from onnxfit.core.errors import Notice, Refusal, listing
from onnxfit.core.intake import Categories
from onnxfit.data.examples import chunks

_QUOTED_CHARACTERS = 60


@dataclass(frozen=True)
class Cells:
    """One column of an input."""

    values: Array
    """Numbers, or else the codes of `texts`."""
    texts: Sequence[str] | None
    place: Callable[[int], str]
    """Gives the words with which a message points at a row's cell."""

    def value(self, row: int) -> str | int:
        value = self.values[row].item()
        return self.texts[value][:_QUOTED_CHARACTERS] if self.texts else int(value)


def check_categories(cells: Cells, categories: Categories | None, may_be_empty: bool) -> None:
    """Refuse a value on which the model would fail, and an empty text that it has no use for."""
    known = categories.known if categories else ()
    is_strict = categories is not None and categories.are_all
    if cells.texts and "" in cells.texts and "" not in known and (is_strict or not may_be_empty):
        empty_codes = [code for code, text in enumerate(cells.texts) if not text]
        empty_rows = np.flatnonzero(np.isin(cells.values, empty_codes))
        if empty_rows.size:
            place = cells.place(int(empty_rows[0]))
            raise Refusal("invalid_value", f"{place} is empty. Fill in the value, or remove the row.")
    if not is_strict:
        return
    unknown_rows = _unknown_rows(cells, known)
    if unknown_rows.size:
        row = int(unknown_rows[0])
        detail = (
            f"{cells.place(row)} holds {cells.value(row)!r}, and the model fails on any category but "
            f"{listing(known)}. Correct it, or remove the row."
        )
        raise Refusal("unknown_category", detail)


def unknown_categories(subject: str, cells: Cells, categories: Categories) -> list[Notice]:
    """Warn of values that the model takes, but cannot tell apart."""
    rows = _unknown_rows(cells, categories.known)
    if not len(rows):
        return []
    _, firsts = np.unique(cells.values[rows], return_index=True)
    values = [cells.value(row) for row in rows[np.sort(firsts)[:5]].tolist()]
    detail = (
        f"{subject} has categories that the model does not know, such as {listing(values)}, in {len(rows):,} of "
        f"{len(cells.values):,} rows. The model treats them all alike, and training adds no category."
    )
    return [Notice("unknown_categories", detail)]


def spellings_of(categories: Categories | None) -> dict[str, str]:
    """Return the categories by the other ways in which a table holds them: trimmed, and with either form of accents."""
    known = [text for text in (categories.known if categories else ()) if isinstance(text, str)]
    spellings = {unicodedata.normalize(form, text.strip()): text for text in known for form in ("NFC", "NFD")}
    return {cell: spellings[cell] for cell in spellings.keys() - set(known)}


def _unknown_rows(cells: Cells, known: Sequence[str | int]) -> Array:
    """A number loses its fraction on the way to an encoder. NaN is left to the check for gaps."""
    if cells.texts is None:
        good = [value for value in known if isinstance(value, int)]
    else:
        known_texts = set(known)
        good = [code for code, text in enumerate(cells.texts) if text in known_texts]
    rows = []
    for start, chunk in chunks(cells.values):
        whole = np.trunc(chunk) if chunk.dtype.kind == "f" else chunk
        rows.append(start + np.flatnonzero(~np.isin(whole, good) & ~np.isnan(whole)))
    return np.concatenate(rows)
