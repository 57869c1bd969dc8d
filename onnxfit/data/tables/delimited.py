"""Reads CSV and its kin."""

from collections import deque
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pyarrow as pa

from onnxfit.config.data import DataConfig
from onnxfit.core.errors import Refusal
from onnxfit.core.uploads import DatasetFile
from onnxfit.data.cache import converted, draft_folder, keep
from onnxfit.data.dataset import Dataset
from onnxfit.data.foreign import foreign_format
from onnxfit.data.reader import Glimpse
from onnxfit.data.tables.cells import are_numbers, parse_numbers, trimmed
from onnxfit.data.tables.dialect import Dialect, detect_dialect, is_blank
from onnxfit.data.tables.encoding import encoding_of, is_text
from onnxfit.data.tables.footer import looks_like_footer, without_rows_of_data
from onnxfit.data.tables.reader import TableReader
from onnxfit.data.tables.rows import Row, is_comment, read_lines, split_rows
from onnxfit.data.tables.sheet import Block, Contents, Field, Sheet, load_sheet, write_sheet

_BLOCK_CELLS = 1 << 18
_FOOTER_ROWS = 20


class DelimitedReader(TableReader[Dialect]):
    layout_type = Dialect

    @staticmethod
    def recognises(glimpse: Glimpse) -> bool:
        return not glimpse.archive and not foreign_format(glimpse) and is_text(glimpse.head)

    def detect_layout(self, config: DataConfig, like: Dataset | None) -> Dialect:
        file = self.file
        encoding = config.encoding or encoding_of(file)
        usual_decimals = {}
        if like and like.choices.get("decimal") == ",":  # A point may be just the default, so it is not passed on.
            usual_decimals[like.choices["delimiter"]] = ","
        names = [name for name in (*config.targets, *(config.features or ())) if isinstance(name, str)]
        dialect = detect_dialect(file, encoding, config, names, usual_decimals)
        return dialect.model_copy(update={"footer_rows": _detect_footer(file, dialect)})

    def sheet(self, layout: Dialect, as_text: Collection[int]) -> Sheet:
        def read() -> Contents:
            rows = (row for row in _body(self.file, layout) if row[0] not in layout.footer_rows)
            return _contents(rows, layout, as_text)

        sheet = load_sheet(self.file, _key(layout, as_text), read)
        sheet.facts.update(
            encoding=layout.encoding.removesuffix("-sig"),
            delimiter=layout.delimiter,
            decimal=layout.decimal,
            header=layout.header is not None,
            skipped_rows=layout.title_rows + layout.footer_rows,
        )
        return sheet


def _key(dialect: Dialect, as_text: Collection[int]) -> object:
    return [dialect.model_dump(), list(as_text)]


def _contents(rows: Iterable[Row], dialect: Dialect, as_text: Collection[int]) -> Contents:
    fields = []
    for position in dialect.kept:
        name = dialect.header[position] if dialect.header else str(position)
        holds_labels = position in dialect.text or position in as_text
        fields.append(Field(name, position, [] if holds_labels else None))
    runs = _runs(iter(rows), max(1, _BLOCK_CELLS // dialect.width))
    return Contents(fields, (_block(run, dialect, fields) for run in runs))


def _runs(rows: Iterator[Row], length: int) -> Iterator[list[Row]]:
    while run := list(islice(rows, length)):
        yield run


def _detect_footer(file: DatasetFile, dialect: Dialect) -> list[int]:
    """Return the numbers of the footer's rows.

    That takes a pass over the whole file, so the same pass converts the table for the cache.
    """

    def convert(_: Path) -> list[int]:
        footer: list[Row] = []
        rows = _without_footer(_body(file, dialect), dialect, footer)
        with draft_folder(file) as draft:
            facts = write_sheet(file, _contents(rows, dialect, ()), draft)
            above = dialect.model_copy(update={"footer_rows": [number for number, _ in footer]})
            keep(file, _key(above, ()), draft, facts)
        sheet = DelimitedReader(file).sheet(above, ())
        return [number for number, _ in without_rows_of_data(footer, sheet, dialect)]

    found: list[int] = converted(file, ["footer", dialect.model_dump()], convert)[1]
    return found


def _without_footer(rows: Iterator[Row], dialect: Dialect, footer: list[Row]) -> Iterator[Row]:
    """Hold the last rows back until the end shows which look like a footer, and put those into `footer`."""
    held: deque[Row] = deque()
    for row in rows:
        held.append(row)
        if len(held) > _FOOTER_ROWS:
            yield held.popleft()
    last = list(held)
    while len(last) > 1 and looks_like_footer(last, dialect):
        footer.insert(0, last.pop())
    yield from last


def _body(file: DatasetFile, dialect: Dialect) -> Iterator[Row]:
    """Yield the rows from the first row of data on, without blank rows, comments and repeated headers."""
    heading = [name for name in dialect.header or () if name]
    has_words = not are_numbers(heading).all()
    for number, cells in split_rows(read_lines(file, dialect.encoding), dialect.delimiter):
        if number < dialect.first_row or not cells:
            continue
        if not trimmed(cells[0]) and is_blank(cells):  # The first test spares most rows the slower second.
            continue
        if is_comment(cells, dialect.delimiter) and (len(cells) != dialect.width or cells[0] == "#"):
            continue
        if has_words and heading[-1] in cells[-2:] and heading == [name for name in map(trimmed, cells) if name]:
            continue  # This is the header of a file that was appended.
        yield number, cells


def _block(rows: list[Row], dialect: Dialect, fields: list[Field]) -> Block:
    width = dialect.width
    table = [cells if len(cells) == width else _evened(number, cells, dialect) for number, cells in rows]
    flat = pa.array(list(chain.from_iterable(table)), pa.string())
    row_starts = np.arange(len(rows))[:, None] * width
    text_columns = [column for column, item in enumerate(fields) if item.labels is not None]
    number_columns = [column for column, item in enumerate(fields) if item.labels is None]

    numbers = np.empty((len(rows), len(fields)))
    for columns in (number_columns, text_columns):  # They go apart, so that words do not slow plain numbers down.
        if columns:
            cells = flat.take((row_starts + [fields[column].position for column in columns]).ravel())
            numbers[:, columns] = parse_numbers(cells, dialect.decimal).reshape(len(rows), -1)

    def cell(row: int, column: int) -> str:
        return trimmed(table[row][fields[column].position])

    texts = {column: [trimmed(row[fields[column].position]) for row in table] for column in text_columns}
    return Block(numbers, texts, np.array([number for number, _ in rows]), cell)


def _evened(number: int, cells: list[str], dialect: Dialect) -> list[str]:
    """Pad or cut a row to the table's width, or refuse it if that would add or lose a value."""
    end = dialect.kept[-1] + 1 if dialect.kept else 0
    detail = f"Row {number} has {len(cells)} cells, but the table has {end} columns."
    if len(cells) < end:
        raise Refusal("invalid_dataset", f"{detail} Complete it.")
    if not is_blank(cells[end:]):
        raise Refusal("invalid_dataset", f"{detail} A cell that holds {dialect.delimiter!r} needs quotation marks.")
    return (cells + [""] * dialect.width)[: dialect.width]
