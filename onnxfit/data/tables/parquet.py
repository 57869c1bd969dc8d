"""Reads Parquet. A column of lists of one length becomes the columns NAME[0], NAME[1] and so on."""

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
from onnxfit.data.tables.cells import TEXT_SHARE, parse_numbers, trimmed
from onnxfit.data.tables.reader import TableReader
from onnxfit.data.tables.sheet import Block, Contents, Field, Sheet, load_sheet

_BLOCK_CELLS = 1 << 20
_SAMPLE_ROWS = 64


class ParquetColumn(Decided):
    name: str
    length: int | None = None
    """The number of values in each row, if the column holds lists."""
    is_text: bool = False


class ParquetLayout(Decided):
    columns: list[ParquetColumn]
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
    first = next(_batches(file, table, _SAMPLE_ROWS), None)
    if first is None:
        raise Refusal("empty_dataset", f"{file.filename!r} has no rows.")
    with damage_refused(file):
        index = _PandasMetadata.model_validate(table.schema_arrow.pandas_metadata or {}).index_columns
        names = [name for name in first.schema.names if name not in index]
    if len(set(names)) < len(names):
        raise Refusal("invalid_dataset", f"{file.filename!r} has two columns with the same name.")
    return ParquetLayout(columns=[_detect_column(name, first[name]) for name in names])


def _detect_column(name: str, sample: pa.Array) -> ParquetColumn:
    if _is_list(sample.type):
        return ParquetColumn(name=name, length=len(sample[0].values or ()))
    is_text = not _is_number(sample.type) and np.isnan(_numbers(sample)).mean() > TEXT_SHARE
    return ParquetColumn(name=name, is_text=bool(is_text))


def _contents(file: DatasetFile, layout: ParquetLayout, as_text: Collection[int]) -> Contents:
    fields: list[Field] = []
    for column in layout.columns:
        position = len(fields)
        if column.length is None:
            holds_labels = column.is_text or position in as_text
            fields.append(Field(column.name, position, [] if holds_labels else None))
        else:
            fields += [Field(f"{column.name}[{i}]", position + i) for i in range(column.length)]
    table = open_parquet(file)
    check_size(file, 8 * table.metadata.num_rows * len(fields))
    widths = {column.name: 1 if column.length is None else column.length for column in layout.columns}
    return Contents(fields, _blocks(file, table, widths, fields))


def _blocks(file: DatasetFile, table: pq.ParquetFile, widths: dict[str, int], fields: list[Field]) -> Iterator[Block]:
    start = 0
    for batch in _batches(file, table, max(1, _BLOCK_CELLS // max(1, len(fields)))):
        yield _block(batch, widths, fields, start)
        start += len(batch)


def _batches(file: DatasetFile, table: pq.ParquetFile, rows: int) -> Iterator[pa.RecordBatch]:
    with damage_refused(file):
        for batch in table.iter_batches(rows, use_threads=False):
            batch.validate(full=True)
            yield batch


def _block(batch: pa.RecordBatch, widths: dict[str, int], fields: list[Field], start: int) -> Block:
    columns = [(_values(name, batch[name], width, start), width) for name, width in widths.items()]
    numbers = np.hstack([_numbers(values).reshape(len(batch), width) for values, width in columns])
    places = [(values, width, offset) for values, width in columns for offset in range(width)]
    texts = {
        i: list(map(trimmed, _texts(places[i][0]).to_pylist()))
        for i, item in enumerate(fields)
        if item.labels is not None
    }

    def cell(row: int, index: int) -> str:
        values, width, offset = places[index]
        return str(_texts(values.slice(row * width + offset, 1))[0].as_py())

    typed = {index for index, (values, _, _) in enumerate(places) if _is_number(values.type)}
    return Block(numbers, texts, np.arange(len(batch)) + start + 1, cell, typed)


def _values(name: str, column: pa.Array, width: int, start: int) -> pa.Array:
    """Return the column's values in one run, `width` for each row."""
    if not _is_list(column.type):
        return column
    lengths = pc.list_value_length(column).fill_null(0).to_numpy()
    if (lengths != width).any():
        row = int((lengths != width).argmax())
        detail = f"Row {start + row + 1} of column {name!r} holds {lengths[row]} values, but the first row {width}."
        raise Refusal("invalid_dataset", detail)
    return column.flatten()


def _is_list(kind: pa.DataType) -> bool:
    is_list = pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)
    return bool(is_list and _is_number(kind.value_type))


def _is_number(kind: pa.DataType) -> bool:
    return any(
        test(kind) for test in (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    )


def _numbers(values: pa.Array) -> Array:
    if _is_number(values.type):
        return np.asarray(values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))
    return parse_numbers(_texts(values), ".")


def _texts(values: pa.Array) -> pa.Array:
    try:
        return values.cast(pa.string()).fill_null("")
    except pa.ArrowException:  # The column holds bytes or nested values.
        return pa.array([f"({values.type})"] * len(values), pa.string())
