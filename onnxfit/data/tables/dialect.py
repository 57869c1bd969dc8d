"""Works out from a text table's first rows how it was saved: delimiter, title, header and decimal mark."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import chain, islice

import numpy as np

from onnxfit.config.data import DataConfig
from onnxfit.core.arrays import Array
from onnxfit.core.decided import Decided
from onnxfit.core.errors import Refusal
from onnxfit.core.uploads import DatasetFile
from onnxfit.data import remedies
from onnxfit.data.tables.cells import MISSING, TEXT_SHARE, are_numbers, detect_decimal, parse_numbers, trimmed
from onnxfit.data.tables.names import COLUMN_TARGETS, folded
from onnxfit.data.tables.rows import Row, is_comment, read_lines, split_rows

_DELIMITERS = "\t;,| "
_SAMPLE_LINES = 2000
_SAMPLE_CHARACTERS = 1 << 19
_LEAST_LINES = 20
"""A sample of fewer lines goes on past `_SAMPLE_CHARACTERS`, up to `_MOST_CHARACTERS`."""
_MOST_CHARACTERS = 1 << 25


class Dialect(Decided):
    """How a text table was saved. Rows count from 1, as in a spreadsheet, and columns from 0."""

    encoding: str
    delimiter: str
    decimal: str | None
    """None if the file does not show its decimal mark."""
    header: list[str] | None
    """As wide as the rows."""
    first_row: int
    title_rows: list[int]
    """The rows above the data that are neither blank nor the header."""
    footer_rows: list[int] = []
    """The totals and notes below the data."""
    width: int
    kept: list[int]
    """The columns that are not just padding."""
    text: list[int]
    """The columns that hold labels, and not numbers."""


def is_blank(cells: Sequence[str]) -> bool:
    return not trimmed("".join(cells))


def detect_dialect(
    file: DatasetFile, encoding: str, config: DataConfig, known_names: Collection[str], usual_decimals: dict[str, str]
) -> Dialect:
    """Detect all of a dialect but its footer.

    `known_names` help to tell the header. `usual_decimals`, by delimiter, decide where the cells leave the mark open.
    """
    lines = first_lines(file, encoding)
    delimiters = _DELIMITERS
    if lines and (hint := re.match(r'"?sep=(.)', lines[0])):  # Excel names the delimiter in a first line.
        delimiters = hint[1]
        lines[0] = "\n"
    sample = max((_Sample(lines, delimiter) for delimiter in config.delimiter or delimiters), key=_Sample.score)
    if not sample.rows:
        list(split_rows(lines, sample.delimiter))  # An unclosed quotation mark is refused as such.
        raise Refusal("empty_dataset", f"{file.filename!r} has no rows.")
    header, start = sample.find_header(config.header, {*COLUMN_TARGETS, *map(folded, known_names)})
    if start >= len(sample.rows):
        raise Refusal("empty_dataset", f"{file.filename!r} has a header, but no rows below it.")
    names = None if header is None else sample.names(header)
    body = sample.cells[start:][sample.regular[start:]]
    filled = (body != "").sum(axis=0)
    most_stray_cells = min(len(body) - 1, max(1, len(body) / 10))  # Notes beside the table make no column.
    kept = [i for i in range(sample.width) if (names and names[i]) or filled[i] > most_stray_cells]
    is_text = sample.text_columns(start)
    numbers = body[:, [i for i in kept if not is_text[i]]]
    decimal = config.decimal or detect_decimal(numbers, sample.delimiter, usual_decimals.get(sample.delimiter))
    return Dialect(
        encoding=encoding,
        delimiter=sample.delimiter,
        decimal=decimal,
        header=names,
        first_row=sample.rows[start][0],
        title_rows=[number for index, (number, _) in enumerate(sample.rows[:start]) if index != header],
        width=sample.width,
        kept=kept,
        text=[i for i in kept if is_text[i]],
    )


def first_lines(file: DatasetFile, encoding: str) -> list[str]:
    lines = []
    characters = 0
    for line in islice(read_lines(file, encoding), _SAMPLE_LINES):
        lines.append(line)
        characters += len(line)
        if characters > (_SAMPLE_CHARACTERS if len(lines) > _LEAST_LINES else _MOST_CHARACTERS):
            break
    return lines


def _are_series(rows: Array) -> Array:
    """Tell for each row whether it holds whole numbers that rise evenly.

    A count may start again from 0, as it does for each frame that pandas has joined.
    """
    with np.errstate(invalid="ignore"):
        steps = np.diff(rows)
        counts = (rows[:, 0] == 0) & ((steps == 1) | (rows[:, 1:] == 0)).all(axis=1)
        counts &= (steps[:, :2] == 1).all(axis=1)
        rises = (steps == steps[:, :1]).all(axis=1) & (steps[:, 0] > 0) & (rows % 1 == 0).all(axis=1)
    return np.asarray(counts | (rises & (rows.shape[1] > 2)))


class _Sample:
    """The first rows that are not blank, split by one delimiter, as a matrix of the commonest width."""

    def __init__(self, lines: list[str], delimiter: str) -> None:
        self.delimiter = delimiter
        self.rows: list[Row] = []
        self.parsed_share = 1.0
        try:
            for number, cells in split_rows(lines, delimiter):
                if not is_blank(cells):
                    self.rows.append((number, [trimmed(cell) for cell in cells]))
        except Refusal:  # A wrong delimiter, or the sample's end, may cut a quoted cell.
            self.parsed_share = len(self.rows) / len(lines)
        self.width = self._commonest_width()
        self.regular = np.array([len(cells) == self.width or self._is_padded(cells) for _, cells in self.rows], bool)
        flat = list(chain.from_iterable((cells + [""] * self.width)[: self.width] for _, cells in self.rows))
        self.cells: Array = np.array(flat, object).reshape(-1, self.width)
        self.numeric = are_numbers(flat).reshape(self.cells.shape)
        self.missing = np.array([cell.lower() in MISSING for cell in flat], bool).reshape(self.cells.shape)

    def _commonest_width(self) -> int:
        """Prefer several cells to one, since titles and notes may outnumber the rows of a small table."""
        widths = Counter(len(cells) for _, cells in reversed(self.rows)).most_common()
        for width, count in widths:
            if width > 1 and count * 4 > len(self.rows):
                return width
        return widths[0][0] if widths else 1

    def _is_padded(self, cells: list[str]) -> bool:
        return len(cells) > self.width and not any(cells[self.width :])

    def score(self) -> tuple[bool, float, float]:
        """Rate the delimiter. The right one gives even rows, and cells that are numbers."""
        if not self.rows:
            return False, -1, 0
        evenness = self.regular.mean() * self.parsed_share
        filled = max(1, (self.cells[self.regular] != "").sum())
        share_of_numbers = self.numeric[self.regular].sum() / filled
        fit = (share_of_numbers + 0.2) * evenness
        # Commas and spaces also occur within cells, which the other delimiters hardly do.
        if self.delimiter in ", " and any(mark in cell for cell in self.cells[-1] for mark in "\t;|"):
            fit *= 0.5
        if self.delimiter == " ":
            fit *= 0.7
        return self.width > 1, fit, evenness

    def text_columns(self, start: int) -> Array:
        """Tell for each column whether it holds labels, going by the rows from `start` on."""
        regular = self.regular[start:]
        numeric = self.numeric[start:][regular]
        present = ~self.missing[start:][regular]
        words = (present & ~numeric).sum(axis=0)
        return np.asarray(words > TEXT_SHARE * np.maximum(1, present.sum(axis=0)))

    def find_header(self, wanted: bool | None, known: set[str]) -> tuple[int | None, int]:
        """Return the indices of the header, if there is one, and of the first row of data.

        `wanted` is the config's setting, and `known` holds names that a header may have.
        """
        lower_half = len(self.rows) // 2
        numeric = ~self.text_columns(lower_half) & self.numeric[lower_half:].any(axis=0)
        comments = np.array([is_comment(cells, self.delimiter) for _, cells in self.rows])
        spans = self._spans_the_table()
        only_numbers = self.regular & (self.numeric | self.missing).all(axis=1)  # That is data with gaps, not a title.
        top = int(((spans | only_numbers) & ~comments).argmax())
        if wanted is False:
            return None, top

        first = self._first_row_of_numbers(numeric, spans & ~comments)
        has_numbers = first < len(self.rows)
        # A header may be written as a comment, as numpy.savetxt does.
        as_wide = np.array([len(cells[1:] if cells[0] == "#" else cells) == self.width for _, cells in self.rows])
        may_be_header = spans & (as_wide | ~comments)
        if numeric.any():
            candidates = [i for i in range(first) if may_be_header[i] and not self.missing[i, numeric].all()]
        else:
            candidates = np.flatnonzero(may_be_header)[:1].tolist()
        if has_numbers and self._has_a_usual_name(first, known, numeric, has_rival=bool(candidates)):
            return first, first + 1
        if not candidates:
            if wanted or (has_numbers and self._numbers_its_columns(first, numeric)):
                return first, first + 1
            return None, min(first, top)

        header = max(candidates, key=lambda i: (self._has_known(i, known), (self.cells[i] != "").sum(), -i))
        start = header + 1
        while start < first and self._holds_units(start, numeric):
            start += 1
        return header, start

    def _first_row_of_numbers(self, numeric: Array, eligible: Array) -> int:
        """Return the first eligible row with numbers in most `numeric` columns, or else the number of rows."""
        if not numeric.any():
            return len(self.rows)
        found = np.flatnonzero((self.numeric[:, numeric].mean(axis=1) >= 0.5) & eligible)
        return int(found[0]) if len(found) else len(self.rows)

    def _holds_units(self, index: int, numeric: Array) -> bool:
        """Tell whether a row has words, and no numbers, in the `numeric` columns."""
        return not (self.numeric[index, numeric].any() or self.missing[index, numeric].all())

    def _spans_the_table(self) -> Array:
        """Tell for each row whether it has about as many filled cells as most, which a title has not."""
        usual = np.median((self.cells != "").sum(axis=1))
        filled = np.array([sum(map(bool, cells)) for _, cells in self.rows])
        return np.asarray((filled > usual / 2) & (filled >= min(2, usual)))

    def _has_known(self, index: int, known: set[str]) -> bool:
        return any(folded(cell) in known for cell in self.rows[index][1] if cell)

    def _has_a_usual_name(self, index: int, known: set[str], numeric: Array, has_rival: bool) -> bool:
        """Tell whether a row of numbers has a known name. Above text, `y` or `target` may be just a rare label."""
        for i, cell in enumerate(self.cells[index]):
            if folded(cell) in known and not self.numeric[index, i]:
                labels = set(map(folded, self.cells[index + 1 :, i]))
                if numeric[i] or not (has_rival or folded(cell) in labels or len(labels) == 1):
                    return True
        return False

    def _numbers_its_columns(self, index: int, numeric: Array) -> bool:
        """Tell whether a row of whole numbers is a header, or refuse the table if that is open.

        pandas counts unnamed columns, and other headers are years or wavelengths.
        """
        cells = self.cells[index]
        is_number = self.numeric[index]
        if is_number.sum() < 2 or not all(cell.isdigit() for cell in cells[is_number]):
            return False
        values = parse_numbers(self.cells[index:, is_number].ravel().tolist(), ".").reshape(-1, is_number.sum())
        is_series = _are_series(values)
        if not is_series[0] or is_series.all():
            return False
        if (numeric & ~is_number).any():  # A word or a blank stands above numbers.
            return True
        is_count = values[0, :3].tolist() == [0, 1, 2]
        comes_again = is_series[1:].any()
        if is_count and not comes_again:
            return True
        has_whole_column = any(all(map(str.isdigit, column)) for column in self.cells[index:, is_number].T)
        if not is_count and (comes_again or (is_number.sum() == 2 and has_whole_column)):
            return False
        detail = f"Row {self.rows[index][0]} counts upwards ({', '.join(cells[:4])}), so it may name the columns."
        detail += " Set `data.header` to true or false."
        raise Refusal("ambiguous_header", detail, remedies=remedies.HEADER, setting="data.header")

    def names(self, index: int) -> list[str]:
        """Return a header's names, one for each column."""
        names = list(self.rows[index][1])
        if names[0].startswith("#") and len(names) == self.width + 1:  # numpy.savetxt writes this, with spaces.
            del names[0]
        elif len(names) == self.width - 1 and self.cells[-1, -1]:  # R gives its row names no heading.
            names.insert(0, "")
        if any(names[self.width :]):
            detail = (
                f"Row {self.rows[index][0]} names {len(names)} columns, but the rows below have {self.width} cells."
            )
            raise Refusal("invalid_dataset", detail)
        names[0] = names[0].removeprefix("# ")
        return (names + [""] * self.width)[: self.width]
