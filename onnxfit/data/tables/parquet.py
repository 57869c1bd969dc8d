"""Reads Parquet. A column of lists of one length becomes the columns NAME[0], NAME[1] and so on."""

from collections.abc import Collection, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from onnxfit.core.arrays import Array
from onnxfit.core.errors import Refusal
from onnxfit.core.uploads import DatasetFile
from onnxfit.data.cache import check_size
from onnxfit.data.damage import damage_refused
from onnxfit.data.tables.cells import TEXT_SHARE, parse_numbers, trimmed
from onnxfit.data.tables.sheet import Block, Contents, Field

_BLOCK_CELLS = 1 << 20


def read_parquet(file: DatasetFile, as_text: Collection[int]) -> Contents:
    with damage_refused(file):
        table = pq.ParquetFile(file.path, page_checksum_verification=True, pre_buffer=False, buffer_size=1 << 16)
        first = next(table.iter_batches(64, use_threads=False), None)
        if first is None:
            raise Refusal("empty_dataset", f"{file.filename!r} has no rows.")
        first.validate(full=True)
        index = (table.schema_arrow.pandas_metadata or {}).get("index_columns", [])
        names = [name for name in first.schema.names if name not in index]
    if len(set(names)) < len(names):
        raise Refusal("invalid_dataset", f"{file.filename!r} has two columns with the same name.")
    widths = {name: _values(name, first[name], None, 0)[1] for name in names}
    fields: list[Field] = []
    for name, width in widths.items():
        if _is_list(first[name].type):
            fields += [Field(f"{name}[{i}]", len(fields) + i) for i in range(width)]
        else:
            is_text = len(fields) in as_text or (
                not _is_number(first[name].type) and np.isnan(_numbers(first[name])).mean() > TEXT_SHARE
            )
            fields.append(Field(name, len(fields), [] if is_text else None))
    check_size(file, 8 * table.metadata.num_rows * len(fields))
    return Contents(fields, _blocks(file, table, widths, fields), {"header": True})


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
    columns = [(_values(name, batch[name], width, start)[0], width) for name, width in widths.items()]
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

    return Block(numbers, dict(texts), np.arange(len(batch)) + start + 1, cell)


def _values(name: str, column: pa.Array, width: int | None, start: int) -> tuple[pa.Array, int]:
    """The column's values in one run, and how many each row has."""
    if not _is_list(column.type):
        return column, 1
    lengths = pc.list_value_length(column).fill_null(0).to_numpy()
    width = int(lengths[0]) if width is None else width
    if (lengths != width).any():
        row = int((lengths != width).argmax())
        detail = f"Row {start + row + 1} of column {name!r} holds {lengths[row]} values, but the first row {width}."
        raise Refusal("invalid_dataset", detail)
    return column.flatten(), width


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
    except pa.ArrowException:  # bytes, or a nested value
        return pa.array([f"({values.type})"] * len(values), pa.string())
