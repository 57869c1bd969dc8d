"""Converts columns that have types, as Parquet's and JSON's do.

A column of lists of one length becomes the columns NAME[0], NAME[1] and so on.
"""

from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa

from onnxfit.core.arrays import Array
from onnxfit.core.decided import Decided
from onnxfit.core.errors import Refusal
from onnxfit.data.tables.cells import TEXT_SHARE, parse_numbers, trimmed
from onnxfit.data.tables.sheet import Block, Field

SAMPLE_ROWS = 64


class TypedColumn(Decided):
    name: str
    length: int | None = None
    """The number of values in each row, if the column holds lists."""
    is_text: bool = False

    @classmethod
    def of_values(cls, name: str, sample: pa.Array) -> "TypedColumn":
        is_text = not is_number(sample.type) and np.isnan(_numbers(sample)).mean() > TEXT_SHARE
        return cls(name=name, is_text=bool(is_text))

    @property
    def width(self) -> int:
        return 1 if self.length is None else self.length

    def check_lengths(self, lengths: Array, row_numbers: Array) -> None:
        if (lengths != self.length).any():
            row = int((lengths != self.length).argmax())
            found = f"holds {lengths[row]} values, but the first row {self.length}"
            raise Refusal("invalid_dataset", f"Row {row_numbers[row]} of column {self.name!r} {found}.")


def fields_of(columns: Sequence[TypedColumn], as_text: Collection[int]) -> list[Field]:
    fields: list[Field] = []
    for column in columns:
        position = len(fields)
        if column.length is None:
            holds_labels = column.is_text or position in as_text
            fields.append(Field(column.name, position, [] if holds_labels else None))
        else:
            fields += [Field(f"{column.name}[{i}]", position + i) for i in range(column.length)]
    return fields


def block_of(columns: Sequence[tuple[pa.Array, int]], fields: list[Field], row_numbers: Array) -> Block:
    """`columns` holds each column's values in one run, and how many of them each row has."""
    numbers = np.hstack([_numbers(values).reshape(len(row_numbers), width) for values, width in columns])
    places = [(values, width, offset) for values, width in columns for offset in range(width)]
    texts = {
        i: list(map(trimmed, _texts(places[i][0]).to_pylist()))
        for i, item in enumerate(fields)
        if item.labels is not None
    }

    def cell(row: int, index: int) -> str:
        values, width, offset = places[index]
        return str(_texts(values.slice(row * width + offset, 1))[0].as_py())

    typed = {index for index, (values, _, _) in enumerate(places) if is_number(values.type)}
    return Block(numbers, texts, row_numbers, cell, typed)


def is_number(kind: pa.DataType) -> bool:
    return any(
        test(kind) for test in (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    )


def _numbers(values: pa.Array) -> Array:
    if is_number(values.type):
        return np.asarray(values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))
    return parse_numbers(_texts(values), ".")


def _texts(values: pa.Array) -> pa.Array:
    try:
        return values.cast(pa.string()).fill_null("")
    except pa.ArrowException:  # The column holds bytes or nested values.
        return pa.array([f"({values.type})"] * len(values), pa.string())
