"""Reads Parquet as a table."""

from collections.abc import Collection, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pydantic import BaseModel, JsonValue

from onnxfit.config.data import DataConfig
from onnxfit.core.arrays import Array
from onnxfit.core.decided import Decided
from onnxfit.core.errors import Refusal
from onnxfit.core.uploads import DatasetFile
from onnxfit.data.cache import check_size, converted
from onnxfit.data.damage import damage_refused
from onnxfit.data.dataset import Dataset
from onnxfit.data.reader import Glimpse
from onnxfit.data.tables.reader import TableReader
from onnxfit.data.tables.sheet import Block, Contents, Field, Sheet, load_sheet
from onnxfit.data.tables.typed import SAMPLE_ROWS, TypedColumn, block_of, fields_of, is_number

_BLOCK_CELLS = 1 << 20


class ParquetLayout(Decided):
    columns: list[TypedColumn]
    """Without pandas's index."""


class _PandasMetadata(BaseModel):
    index_columns: list[JsonValue] = []


class ParquetReader(TableReader[ParquetLayout]):
    layout_type = ParquetLayout

    @staticmethod
    def recognises(glimpse: Glimpse) -> bool:
        return glimpse.head.startswith(b"PAR1\x15")

    def detect_layout(self, config: DataConfig, like: Dataset | None) -> ParquetLayout:
        _, found = converted(self.file, "parquet layout", lambda _: _detect_layout(self.file).model_dump())
        return ParquetLayout.model_validate(found)

    def sheet(self, layout: ParquetLayout, as_text: Collection[int]) -> Sheet:
        key = [layout.model_dump(), list(as_text)]
        sheet = load_sheet(self.file, key, lambda: _contents(self.file, layout, as_text))
        sheet.facts["header"] = True
        return sheet


def open_parquet(file: DatasetFile) -> pq.ParquetFile:
    with damage_refused(file):
        return pq.ParquetFile(file.path, page_checksum_verification=True, pre_buffer=False, buffer_size=1 << 16)


def _detect_layout(file: DatasetFile) -> ParquetLayout:
    table = open_parquet(file)
    first = next(_batches(file, table, SAMPLE_ROWS), None)
    if first is None:
        raise Refusal("empty_dataset", f"{file.filename!r} has no rows.")
    with damage_refused(file):
        index = _PandasMetadata.model_validate(table.schema_arrow.pandas_metadata or {}).index_columns
        names = [name for name in first.schema.names if name not in index]
    if len(set(names)) < len(names):
        raise Refusal("invalid_dataset", f"{file.filename!r} has two columns with the same name.")
    return ParquetLayout(columns=[_detect_column(name, first[name]) for name in names])


def _detect_column(name: str, sample: pa.Array) -> TypedColumn:
    if _is_list(sample.type):
        return TypedColumn(name=name, length=len(sample[0].values or ()))
    return TypedColumn.of_values(name, sample)


def _contents(file: DatasetFile, layout: ParquetLayout, as_text: Collection[int]) -> Contents:
    fields = fields_of(layout.columns, as_text)
    table = open_parquet(file)
    check_size(file, 8 * table.metadata.num_rows * len(fields))
    return Contents(fields, _blocks(file, table, layout.columns, fields))


def _blocks(
    file: DatasetFile, table: pq.ParquetFile, columns: list[TypedColumn], fields: list[Field]
) -> Iterator[Block]:
    start = 0
    for batch in _batches(file, table, max(1, _BLOCK_CELLS // max(1, len(fields)))):
        numbers = np.arange(len(batch)) + start + 1
        values = [(_values(column, batch[column.name], numbers), column.width) for column in columns]
        yield block_of(values, fields, numbers)
        start += len(batch)


def _batches(file: DatasetFile, table: pq.ParquetFile, rows: int) -> Iterator[pa.RecordBatch]:
    with damage_refused(file):
        for batch in table.iter_batches(rows, use_threads=False):
            batch.validate(full=True)
            yield batch


def _values(column: TypedColumn, values: pa.Array, row_numbers: Array) -> pa.Array:
    """Return the column's values in one run."""
    if not _is_list(values.type):
        return values
    column.check_lengths(pc.list_value_length(values).fill_null(0).to_numpy(), row_numbers)
    return values.flatten()


def _is_list(kind: pa.DataType) -> bool:
    is_list = pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)
    return bool(is_list and is_number(kind.value_type))
