"""Reads JSON Lines as a table, like the Parquet file of the same values. Rows have the numbers of their lines."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa

from onnxfit.config.data import DataConfig
from onnxfit.core.arrays import Array
from onnxfit.core.decided import Decided
from onnxfit.core.uploads import DatasetFile
from onnxfit.data.dataset import Dataset
from onnxfit.data.reader import Glimpse
from onnxfit.data.tables.encoding import encoding_of
from onnxfit.data.tables.json_objects import detect_json_layout, is_json, read_objects
from onnxfit.data.tables.reader import TableReader
from onnxfit.data.tables.sheet import Block, Contents, Field, Sheet, load_sheet
from onnxfit.data.tables.typed import SAMPLE_ROWS, TypedColumn, block_of, fields_of

_BLOCK_CELLS = 1 << 16
_NUMBER_TYPES = {int, float, bool, type(None)}


class JsonTableLayout(Decided):
    encoding: str
    is_array: bool
    columns: list[TypedColumn]


class JsonReader(TableReader[JsonTableLayout]):
    layout_type = JsonTableLayout

    @staticmethod
    def recognises(glimpse: Glimpse) -> bool:
        return is_json(glimpse)

    def detect_layout(self, config: DataConfig, like: Dataset | None) -> JsonTableLayout:
        found = detect_json_layout(self.file, config.encoding or encoding_of(self.file))
        sample = [row for _, row in islice(read_objects(self.file, found.encoding, found.is_array), SAMPLE_ROWS)]
        columns = [_detect_column(name, [row.get(name) for row in sample]) for name in found.columns]
        return JsonTableLayout(encoding=found.encoding, is_array=found.is_array, columns=columns)

    def sheet(self, layout: JsonTableLayout, as_text: Collection[int]) -> Sheet:
        def read() -> Contents:
            fields = fields_of(layout.columns, as_text)
            return Contents(fields, _blocks(self.file, layout, fields))

        sheet = load_sheet(self.file, [layout.model_dump(), list(as_text)], read)
        sheet.facts.update(header=True, encoding=layout.encoding.removesuffix("-sig"))
        return sheet


def _detect_column(name: str, sample: list[Any]) -> TypedColumn:
    first = next((value for value in sample if value is not None), None)
    if isinstance(first, list) and set(map(type, first)) <= _NUMBER_TYPES:
        return TypedColumn(name=name, length=len(first))
    return TypedColumn.of_values(name, _as_array(sample))


def _blocks(file: DatasetFile, layout: JsonTableLayout, fields: list[Field]) -> Iterator[Block]:
    objects = read_objects(file, layout.encoding, layout.is_array)
    if layout.is_array:  # It may all be on one line.
        objects = enumerate((row for _, row in objects), 1)
    while run := list(islice(objects, max(1, _BLOCK_CELLS // max(1, len(fields))))):
        numbers = np.array([number for number, _ in run])
        columns = [(_values(column, [row for _, row in run], numbers), column.width) for column in layout.columns]
        yield block_of(columns, fields, numbers)


def _values(column: TypedColumn, rows: list[dict[str, Any]], row_numbers: Array) -> pa.Array:
    values = [row.get(column.name) for row in rows]
    if column.length is None:
        return _as_array(values)
    lists = [value if isinstance(value, list) else [] if value is None else [value] for value in values]
    column.check_lengths(np.array(list(map(len, lists))), row_numbers)
    return _as_array(list(chain.from_iterable(lists)))


def _as_array(values: Sequence[Any]) -> pa.Array:
    """Values of mixed types become text, from which numbers are read as in CSV."""
    types = set(map(type, values)) - {type(None)}
    if types <= {int, float} or types == {bool}:
        with suppress(pa.ArrowInvalid, OverflowError):  # A whole number may be too large.
            return pa.array(values, None if types else pa.float64())
    return pa.array(map(_as_text, values), pa.string())


def _as_text(value: Any) -> str | None:
    if isinstance(value, list | dict):
        return "(a list)" if isinstance(value, list) else "(an object)"
    if isinstance(value, bool):
        return str(value).lower()
    return None if value is None else str(value)
