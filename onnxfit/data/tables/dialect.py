"""Works out from a text table's first rows how it was saved: delimiter, title, header and decimal mark."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from itertools import chain, islice

import numpy as np

from onnxfit.config.data import DataConfig
from onnxfit.core.arrays import Array
from onnxfit.core.errors import Refusal
from onnxfit.core.uploads import DatasetFile
from onnxfit.data.dataset import Decision
from onnxfit.data.tables.cells import MISSING, TEXT_SHARE, are_numbers, detect_decimal, parse_numbers, trimmed
from onnxfit.data.tables.names import COLUMN_TARGETS, folded
from onnxfit.data.tables.rows import Row, is_comment, read_lines, split_rows

_DELIMITERS = "\t;,| "
_SAMPLE_LINES, _SAMPLE_CHARACTERS, _LEAST_LINES = 2000, 1 << 19, 20


class Dialect(Decision):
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
    """`usual_decimals`, by delimiter, decide where the cells leave the mark open."""
    lines = _first_lines(file, encoding)
    declared = re.match(r'"?sep=(.)', lines[0]) if lines else None
    if declared:  # Excel's hint
        lines[0] = "\n"
    choices = config.delimiter or (declared[1] if declared else _DELIMITERS)
    sample = max((_Sample(lines, delimiter) for delimiter in choices), key=_Sample.score)
    if not sample.rows:
        list(split_rows(lines, sample.delimiter))
        raise Refusal("empty_dataset", f"{file.filename!r} has no rows.")
    header, start = sample.find_header(config.header, {*COLUMN_TARGETS, *map(folded, known_names)})
    if start >= len(sample.rows):
        raise Refusal("empty_dataset", f"{file.filename!r} has a header, but no rows below it.")
    names = None if header is None else sample.names(header)
    body = sample.cells[start:][sample.regular[start:]]
    filled = (body != "").sum(axis=0)
    kept = [
        i for i in range(sample.width) if (names and names[i]) or filled[i] > min(len(body) - 1, max(1, len(body) / 10))
    ]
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


def _first_lines(file: DatasetFile, encoding: str) -> list[str]:
    lines, size = [], 0
    for line in islice(read_lines(file, encoding), _SAMPLE_LINES):
        lines.append(line)
        if (size := size + len(line)) > _SAMPLE_CHARACTERS * (1 if len(lines) > _LEAST_LINES else 64):
            break
    return lines


def _are_series(rows: Array) -> Array:
    """Whole numbers that rise evenly. pandas starts again from 0 for each frame that it has joined."""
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
        self.broken = True
        with suppress(Refusal):  # a wrong delimiter, or the sample's end, may cut a quoted cell
            for number, cells in split_rows(lines, delimiter):
                if not is_blank(cells):
                    self.rows.append((number, [trimmed(cell) for cell in cells]))
            self.broken = False
        self.size = len(lines)
        widths = Counter(len(cells) for _, cells in reversed(self.rows))
        several = Counter({width: count for width, count in widths.items() if width > 1 and count * 4 > len(self.rows)})
        self.width = (several or widths or Counter([1])).most_common(1)[0][0]
        self.regular = np.array([len(cells) == self.width or self._is_padded(cells) for _, cells in self.rows], bool)
        flat = list(chain.from_iterable((cells + [""] * self.width)[: self.width] for _, cells in self.rows))
        self.cells: Array = np.array(flat, object).reshape(-1, self.width)
        self.numeric = are_numbers(flat).reshape(self.cells.shape)
        self.missing = np.array([cell.lower() in MISSING for cell in flat], bool).reshape(self.cells.shape)

    def _is_padded(self, cells: list[str]) -> bool:
        return len(cells) > self.width and not any(cells[self.width :])

    def score(self) -> tuple[bool, float, float]:
        """The right delimiter gives even rows, and cells that are numbers."""
        if not self.rows:
            return False, -1, 0
        even = self.regular.mean() * (len(self.rows) / self.size if self.broken else 1)
        filled = max(1, (self.cells[self.regular] != "").sum())
        foreign = self.delimiter in ", " and any(mark in cell for cell in self.cells[-1] for mark in "\t;|")
        numbers = self.numeric[self.regular].sum() / filled
        return (
            self.width > 1,
            (numbers + 0.2) * even * (0.5 if foreign else 1) * (0.7 if self.delimiter == " " else 1),
            even,
        )

    def text_columns(self, start: int) -> Array:
        numeric, missing = (flags[start:][self.regular[start:]] for flags in (self.numeric, self.missing))
        return np.asarray((~numeric & ~missing).sum(axis=0) > TEXT_SHARE * np.maximum(1, (~missing).sum(axis=0)))

    def find_header(self, wanted: bool | None, known: set[str]) -> tuple[int | None, int]:
        """The positions of the header, if there is one, and of the first row of data."""
        lower_half = len(self.rows) // 2
        numeric = ~self.text_columns(lower_half) & self.numeric[lower_half:].any(axis=0)
        share = self.numeric[:, numeric].mean(axis=1) if numeric.any() else np.zeros(len(self.rows))
        comments = np.array([is_comment(cells, self.delimiter) for _, cells in self.rows])
        spans = self._spans_the_table()
        first = int(next(iter(np.flatnonzero((share >= 0.5) & spans & ~comments)), len(self.rows)))
        only_numbers = self.regular & (self.numeric | self.missing).all(axis=1)  # data with gaps, not a title
        top = int(((spans | only_numbers) & ~comments).argmax())
        if wanted is False:
            return None, top
        spans &= ~comments | np.array([len(cells) - (cells[0] == "#") == self.width for _, cells in self.rows])
        candidates = [i for i in range(first) if spans[i] and not self.missing[i, numeric].all()]
        candidates = candidates if numeric.any() else np.flatnonzero(spans)[:1].tolist()
        if first < len(self.rows) and self._has_a_usual_name(first, known, numeric, bool(candidates)):
            return first, first + 1
        if not candidates:
            if wanted or (first < len(self.rows) and self._numbers_its_columns(first, numeric)):
                return first, first + 1
            return None, min(first, top)
        header = max(candidates, key=lambda i: (self._has_known(i, known), (self.cells[i] != "").sum(), -i))
        start = header + 1
        while start < first and numeric.any() and not self.numeric[start, numeric].any():
            if self.missing[start, numeric].all():
                break  # data with its cells missing, not a row of units
            start += 1
        return header, start

    def _spans_the_table(self) -> Array:
        usual = np.median((self.cells != "").sum(axis=1))
        filled = np.array([sum(map(bool, cells)) for _, cells in self.rows])
        return np.asarray((filled > usual / 2) & (filled >= min(2, usual)))

    def _has_known(self, index: int, known: set[str]) -> bool:
        return any(folded(cell) in known for cell in self.rows[index][1] if cell)

    def _has_a_usual_name(self, index: int, known: set[str], numeric: Array, has_rival: bool) -> bool:
        """In a row that is otherwise numbers. Above text, `y` or `target` may be just a rare label."""
        for i, cell in enumerate(self.cells[index]):
            if folded(cell) in known and not self.numeric[index, i]:
                labels = set(map(folded, self.cells[index + 1 :, i]))
                if numeric[i] or not (has_rival or folded(cell) in labels or len(labels) == 1):
                    return True
        return False

    def _numbers_its_columns(self, index: int, numeric: Array) -> bool:
        """pandas counts unnamed columns, and other headers are years or wavelengths."""
        cells, is_number = self.cells[index], self.numeric[index]
        if is_number.sum() < 2 or not all(cell.isdigit() for cell in cells[is_number]):
            return False
        values = parse_numbers(self.cells[index:, is_number].ravel().tolist(), ".").reshape(-1, is_number.sum())
        is_series = _are_series(values)
        if not is_series[0] or is_series.all():
            return False
        if (numeric & ~is_number).any():  # a word or a blank above numbers
            return True
        is_count, comes_again = values[0, :3].tolist() == [0, 1, 2], is_series[1:].any()
        if is_count and not comes_again:
            return True
        has_whole_column = any(all(map(str.isdigit, column)) for column in self.cells[index:, is_number].T)
        if not is_count and (comes_again or (is_number.sum() == 2 and has_whole_column)):
            return False
        detail = f"Row {self.rows[index][0]} counts upwards ({', '.join(cells[:4])}), so it may name the columns."
        raise Refusal("ambiguous_header", f"{detail} Set `data.header` to true or false.")

    def names(self, index: int) -> list[str]:
        names = list(self.rows[index][1])
        if names[0].startswith("#") and len(names) == self.width + 1:  # numpy.savetxt, with spaces
            del names[0]
        elif len(names) == self.width - 1 and self.cells[-1, -1]:  # R gives its row names no heading
            names.insert(0, "")
        if any(names[self.width :]):
            detail = (
                f"Row {self.rows[index][0]} names {len(names)} columns, but the rows below have {self.width} cells."
            )
            raise Refusal("invalid_dataset", detail)
        names[0] = names[0].removeprefix("# ")
        return (names + [""] * self.width)[: self.width]
