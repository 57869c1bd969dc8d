"""Reads the cells of a text table as they were written, and plain text as a table of one column."""

import csv
from collections.abc import Iterable, Iterator

from onnxfit.core.decided import Decided
from onnxfit.core.errors import Refusal
from onnxfit.core.uploads import DatasetFile
from onnxfit.data.records.record import Record, Records
from onnxfit.data.tables.dialect import is_blank
from onnxfit.data.tables.rows import bad_line, read_lines

Line = tuple[int, list[str]]
"""The line on which a row starts, and its cells."""


class Splitting(Decided):
    """How lines are cut into cells."""

    delimiter: str | None
    """None if there is one column."""
    is_quoted: bool = True
    """False if quotation marks are text like any other."""
    is_padded: bool = False
    """A space follows each delimiter."""


class TextLayout(Decided):
    encoding: str
    splitting: Splitting
    header: list[str] | None
    """The header's cells, as they are written."""
    first_line: int
    """The first line below the header, or else the first of data."""
    columns: dict[str, int]
    """Each column's position. An index and empty padding are left out."""


class UnclosedQuoteError(Exception):
    def __init__(self, line: int) -> None:
        self.line = line


class DelimitedRecords(Records):
    def __init__(self, file: DatasetFile, layout: TextLayout) -> None:
        super().__init__(file, list(layout.columns), has_header=layout.header is not None)
        self.layout = layout

    def read(self, columns: list[str]) -> Iterator[Record]:
        positions = [(name, self.layout.columns[name]) for name in columns]
        is_plain = self.layout.header is None and self.layout.splitting.delimiter is None
        for number, cells in self.lines():
            if is_plain:  # Nobody sees the spaces at a line's end, but a tokenizer does.
                cells[0] = cells[0].rstrip()
            yield Record(f"line {number}", {name: cells[position] for name, position in positions})

    def lines(self) -> Iterator[Line]:
        """Yield the rows of data, and refuse one that would lose or lack a value."""
        layout = self.layout
        end = max(layout.columns.values()) + 1
        # A file that was appended brings its header along. A lone word may be data.
        repeated_header = layout.header if len(layout.columns) > 1 else None
        try:
            for number, cells in split_lines(
                read_lines(self.file, layout.encoding), layout.splitting, layout.first_line
            ):
                if len(cells) < end or not is_blank(cells[end:]):
                    raise self._uneven(number, len(cells), end)
                if cells != repeated_header:
                    yield number, cells
        except UnclosedQuoteError as error:
            fault = 'has a quotation mark that is not closed at the end of its cell. Within a cell, write it as "".'
            raise bad_line(self.file, error.line, fault) from error

    def _uneven(self, number: int, cells: int, columns: int) -> Refusal:
        cause = "a line break" if cells < columns else repr(self.layout.splitting.delimiter)
        fault = f"has {cells} {'cell' if cells == 1 else 'cells'}, but the table has {columns} columns."
        return bad_line(self.file, number, f"{fault} A cell that holds {cause} needs quotation marks.")


def split_lines(lines: Iterable[str], splitting: Splitting, first_line: int = 1) -> Iterator[Line]:
    """Yield the rows from a line on, without the blank ones."""
    reader = csv.reader(
        (line if number >= first_line else "\n" for number, line in enumerate(lines, 1)),
        delimiter=splitting.delimiter or "\0",  # No line holds a zero byte.
        quoting=csv.QUOTE_MINIMAL if splitting.is_quoted else csv.QUOTE_NONE,
        skipinitialspace=splitting.is_padded,
        strict=True,
    )
    number = 1
    try:
        for cells in reader:
            if not is_blank(cells):
                yield number, cells
            number = reader.line_num + 1
    except csv.Error as error:
        raise UnclosedQuoteError(number) from error
