"""Finds a table's columns by name, and tells what kind each seems to be.

A column is given by its index among the sheet's fields.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from onnxfit.core.arrays import Array
from onnxfit.core.errors import Refusal, listing
from onnxfit.data.names import as_identifier
from onnxfit.data.tables.names import folded, may_name_an_index, names_an_index
from onnxfit.data.tables.sheet import Sheet

_SAMPLE_ROWS = 1000


class Columns:
    def __init__(self, sheet: Sheet) -> None:
        self._sheet = sheet
        self._fields = sheet.fields
        self.all = range(len(sheet.fields))
        self._by_folded_name: dict[str, list[int]] = {}
        for column, item in enumerate(sheet.fields):
            self._by_folded_name.setdefault(folded(item.name), []).append(column)

    def names(self, columns: Iterable[int]) -> list[str]:
        return [self._fields[column].name for column in columns]

    def find(self, name: str | int) -> list[int]:
        """Return the column with this name or position, the several of a Parquet list, or none."""
        fields = self._fields
        if isinstance(name, int):
            return [i for i in self.all if name in (fields[i].position, i - len(fields))]
        alike = self._by_folded_name.get(folded(name), [])
        exact = [i for i in alike if fields[i].name == name]
        found = exact or list(alike)
        if len(found) > 1:
            detail = f"{len(found)} columns are named {name!r}. Rename them, or give positions from 0."
            raise Refusal("ambiguous_column", detail)
        return found or [i for i in self.all if fields[i].name.startswith(f"{name}[")]

    def of_input(self, name: str) -> str | int:
        """Return how to find an input's column. skl2onnx replaces the spaces and punctuation in a column's name."""
        renamed = [item for item in self._fields if folded(as_identifier(item.name)) == folded(name)]
        return renamed[0].position if len(renamed) == 1 and not self.find(name) else name

    def require(self, names: Sequence[str | int], origin: str, setting: str | None = None) -> list[int]:
        """Return the columns with these names, or refuse the table. `origin` says what names them."""
        found = {name: self.find(name) for name in names}
        if missing := [name for name, columns in found.items() if not columns]:
            present = listing(self.names(self.all), 20)
            detail = f"The table lacks {listing(missing)} of {origin}; its columns are {present}."
            raise Refusal("missing_column", detail, setting=setting)
        return [column for name in names for column in found[name]]

    def is_index(self, column: int) -> bool:
        name = self._fields[column].name
        if not names_an_index(name) or (name == "" and column > 0):
            return False
        codes = self._sheet.codes.get(column)
        values = self._sample(column) if codes is None else codes[:_SAMPLE_ROWS]
        if not (values == np.floor(values)).all():
            return False
        return name.lower() != "row" or len(np.unique(values)) == len(values)  # A `row` that repeats is a feature.

    def is_padding(self, column: int) -> bool:
        """Tell whether the column has no name and no values, as a trailing comma leaves it."""
        item = self._fields[column]
        return names_an_index(item.name) and item.labels is None and self._has_no_numbers(column)

    def is_text(self, column: int) -> bool:
        return self._fields[column].labels is not None or self._has_no_numbers(column)

    def is_named_like_a_key(self, column: int) -> bool:
        return may_name_an_index(self._fields[column].name)

    def is_counter(self, column: int) -> bool:
        values = self._sample(column)
        return column == 0 and len(values) > 2 and bool((values[1:] == values[:-1] + 1).all())

    def _has_no_numbers(self, column: int) -> bool:
        return bool(np.isnan(self._sample(column)).all())

    def _sample(self, column: int) -> Array:
        return self._sheet.numbers[:_SAMPLE_ROWS, column]
