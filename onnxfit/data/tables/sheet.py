"""A table once it is converted: a matrix of numbers, and a code for each cell of its text columns."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from onnxfit.core.arrays import Array
from onnxfit.core.errors import Refusal
from onnxfit.core.uploads import DatasetFile
from onnxfit.data.cache import check_size, converted, mapped
from onnxfit.data.tables.cells import MISSING
from onnxfit.data.tables.names import spreadsheet_letters

MAX_LABELS = 100_000
_QUOTED_CHARACTERS = 60


@dataclass
class Field:
    """One column of a table."""

    name: str
    position: int
    """Its place in the file, from 0."""
    labels: list[str] | None = None
    """The text of each code, if it is a text column. Past `MAX_LABELS`, the code is -1."""
    fault: tuple[int, str] | None = None
    """The row number and the text of its first cell that is no number."""
    fault_beside_gaps: tuple[int, str] | None = None
    """The same for its first such cell that does not stand for a missing value."""

    @property
    def title(self) -> str:
        return f"column {self.name!r} ({spreadsheet_letters(self.position)})"


@dataclass(frozen=True)
class Block:
    """A run of rows."""

    numbers: Array
    """NaN where a cell is no number."""
    texts: dict[int, list[str]]
    row_numbers: Array
    cell: Callable[[int, int], str]
    """Gives the text at a row of the block and a field, for messages."""
    typed: Collection[int] = ()
    """The fields that the file stores as numbers. NaN is a missing value there, and never a word."""


@dataclass
class Contents:
    """A table as a format's reader gives it, a block at a time."""

    fields: list[Field]
    blocks: Iterable[Block]


@dataclass(frozen=True)
class Sheet:
    fields: list[Field]
    numbers: Array
    codes: dict[int, Array]
    """The codes of each text column, by the index of its field."""
    row_numbers: Array
    key: object
    """Identifies this conversion in the cache."""
    facts: dict[str, Any] = field(default_factory=dict)
    """How the file was saved: `header`, and for text also the dialect."""

    def labels_of(self, columns: list[int]) -> list[str] | None:
        """Return the text of each code, if these columns are one column of text."""
        return self.fields[columns[0]].labels if len(columns) == 1 else None

    def reference(self, column: int) -> str | int:
        """Return how a config names a column: by its name, or by its position if another has the same name."""
        item = self.fields[column]
        is_unique = [other.name for other in self.fields].count(item.name) == 1
        return item.name if item.name and is_unique else item.position


def load_sheet(file: DatasetFile, key: object, read: Callable[[], Contents]) -> Sheet:
    """Map a converted table. `read` is called only if the cache lacks this key."""
    folder, stored = converted(file, key, lambda folder: write_sheet(file, read(), folder))
    fields = [Field(**item) for item in stored["fields"]]
    rows = stored["rows"]
    text_columns = [column for column, item in enumerate(fields) if item.labels is not None]
    codes = mapped(folder / "codes", np.int32, (rows, len(text_columns)))
    return Sheet(
        fields,
        numbers=mapped(folder / "numbers", np.float64, (rows, len(fields))),
        codes=dict(zip(text_columns, codes.T, strict=True)),
        row_numbers=mapped(folder / "rows", np.int64, (rows,)),
        key=key,
    )


def write_sheet(file: DatasetFile, contents: Contents, folder: Path) -> dict[str, Any]:
    """Write a table's arrays into a folder, and return the facts that `load_sheet` needs."""
    fields = contents.fields
    rows = 0
    known: dict[int, dict[str, int]] = {index: {} for index, item in enumerate(fields) if item.labels is not None}
    with (
        (folder / "numbers").open("wb") as numbers,
        (folder / "codes").open("wb") as codes,
        (folder / "rows").open("wb") as row_numbers,
    ):
        for block in contents.blocks:
            rows += len(block.numbers)
            check_size(file, rows * (8 + 8 * len(fields) + 4 * len(known)))
            _note_faults(fields, block)
            numbers.write(block.numbers.tobytes())
            row_numbers.write(block.row_numbers.astype(np.int64).tobytes())
            encoded = [_encode(block.texts[index], seen) for index, seen in known.items()]
            codes.write(np.array(encoded, np.int32).T.tobytes())
    if not (rows and fields):
        raise Refusal("empty_dataset", f"{file.filename!r} has no rows of data.")
    for index, seen in known.items():
        fields[index].labels = list(seen)
    return {"fields": [asdict(item) for item in fields], "rows": rows}


def _note_faults(fields: list[Field], block: Block) -> None:
    bad = ~(np.abs(block.numbers) <= np.finfo(np.float32).max)  # NaN fails the comparison too.
    for index in np.flatnonzero(bad.any(axis=0)).tolist():
        item = fields[index]
        rows = np.flatnonzero(bad[:, index])
        if item.fault is None:
            item.fault = next(_cells(block, rows, index))
        if item.fault_beside_gaps is None:
            if index in block.typed:
                rows = rows[~np.isnan(block.numbers[rows, index])]
            faults = (cell for cell in _cells(block, rows, index) if cell[1].lower() not in MISSING)
            item.fault_beside_gaps = next(faults, None)


def _cells(block: Block, rows: Array, index: int) -> Iterator[tuple[int, str]]:
    """Yield the row number and the text of these cells of a field."""
    for row in rows.tolist():
        yield int(block.row_numbers[row]), block.cell(row, index)[:_QUOTED_CHARACTERS]


def _encode(texts: Sequence[str], seen: dict[str, int]) -> list[int]:
    return [seen.setdefault(text, len(seen)) if len(seen) < MAX_LABELS else seen.get(text, -1) for text in texts]
