"""Works out how a table of text was saved, or that it is plain text.

`tables/dialect.py` goes by where the numbers are. Here there may be none, and the cells are full of delimiters.
"""

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

from onnxfit.config.data import DataConfig
from onnxfit.core.errors import Notice, Refusal, listing
from onnxfit.core.uploads import DatasetFile
from onnxfit.data import remedies
from onnxfit.data.cache import converted
from onnxfit.data.records.delimited import Line, Splitting, TextLayout, UnclosedQuoteError, split_lines
from onnxfit.data.records.header import USUAL_NAMES, are_names, has_known_name, heads_sentences, judge_header
from onnxfit.data.records.quoting import is_quoted
from onnxfit.data.tables.cells import are_numbers, trimmed
from onnxfit.data.tables.dialect import first_lines
from onnxfit.data.tables.names import folded

_DELIMITERS = "\t,;|"
_OFTEN_UNQUOTED = ("\t", "|", None)
_LEAST_EVEN_SHARE = 0.8
_MOST_TITLE_ROWS = 10
_PANDAS_INDEX = re.compile(r"|Unnamed: \d+(\.\d+)?")


@dataclass(frozen=True)
class _Table:
    """The first rows of a file, as one splitting gives them."""

    splitting: Splitting
    titles: list[int]
    rows: list[Line]
    """From the header on, if there is one."""

    @property
    def top(self) -> list[str]:
        return self.rows[0][1]

    @property
    def even_share(self) -> float:
        return sum(len(cells) == len(self.top) for _, cells in self.rows) / len(self.rows)

    @property
    def has_numbers(self) -> bool:
        """Whether a column holds only numbers below the first row."""
        body = [cells for _, cells in self.rows[1:] if len(cells) == len(self.top)]
        return any(are_numbers(column).all() for column in zip(*body, strict=True))

    @property
    def is_punctuated(self) -> bool:
        """Whether a space follows the delimiter, as in a sentence."""
        later_cells = [cell for _, cells in self.rows for cell in cells[1:]]
        spaced = sum(cell[:1] in ("", " ") for cell in later_cells)
        return self.splitting.delimiter != "\t" and 2 * spaced > len(later_cells)


def detect_text_layout(file: DatasetFile, encoding: str, config: DataConfig) -> tuple[TextLayout, list[Notice]]:
    lines = first_lines(file, encoding)
    delimiter = config.delimiter
    if lines and (hint := re.match(r'"?sep=(.)', lines[0])):  # Excel names the delimiter in a first line.
        delimiter = delimiter or hint[1]
        lines[0] = "\n"
    named = [name for name in (*config.targets, *(config.text or ())) if isinstance(name, str)]
    known = USUAL_NAMES | set(map(folded, named))
    table = _find_table(lines, delimiter, known)
    if table is None:
        raise Refusal("empty_dataset", f"{file.filename!r} has no rows.")
    verdict = judge_header(table.top, [cells for _, cells in table.rows[1:]], known)
    is_csv = ".csv" in file.filename.lower()
    if verdict == "no" and is_csv and len(table.top) == 1:
        verdict = "probably" if heads_sentences(table.top[0], [cells[0] for _, cells in table.rows[1:]]) else "no"
    has_header = verdict != "no" if config.header is None else config.header
    splitting = Splitting(delimiter=table.splitting.delimiter)
    if has_header and len(table.top) > 1 and all(cell.startswith(" ") for cell in table.top[1:]):
        splitting = splitting.model_copy(update={"is_padded": True})
    if splitting.delimiter is None and not has_header and not is_csv:
        splitting = Splitting(delimiter=None, is_quoted=False)  # A speech in prose may look just like a quoted cell.
    elif splitting.delimiter in _OFTEN_UNQUOTED:
        splitting = _with_quoting(file, encoding, splitting, table.rows[0][0], len(table.top))
    rows = _rows(lines, splitting, table.rows[0][0]) or table.rows
    header = rows[0][1] if has_header else None
    first_line = rows[0][0] + (1 + "".join(header).count("\n") if header else 0)
    if not "".join(lines[first_line - 1 :]).strip():
        raise Refusal("empty_dataset", f"{file.filename!r} has a header, but no rows below it.")
    layout = TextLayout(
        encoding=encoding,
        splitting=splitting,
        header=header,
        first_line=first_line,
        columns=_columns(header, [cells for _, cells in rows[has_header:]], len(table.top)),
    )
    notices = []
    if table.titles:
        notices.append(
            Notice("rows_skipped", f"The lines {listing(table.titles)} are taken for a title, and left out.")
        )
    if verdict == "probably" and config.header is None:
        detail = f"The first row is taken to name the columns: {listing(layout.columns)}. If not, set `data.header`."
        notices.append(Notice("header_guessed", detail, remedies.HEADER))
    return layout, notices


def _with_quoting(file: DatasetFile, encoding: str, splitting: Splitting, first_line: int, width: int) -> Splitting:
    key = ["quoting", encoding, splitting.model_dump(), first_line, width]
    _, found = converted(file, key, lambda _: is_quoted(file, encoding, splitting, first_line, width))
    return splitting.model_copy(update={"is_quoted": found})


def _rows(lines: list[str], splitting: Splitting, first_line: int = 1) -> list[Line]:
    rows: list[Line] = []
    with suppress(UnclosedQuoteError):  # A wrong delimiter, or the sample's end, may cut a quoted cell.
        rows.extend(split_lines(lines, splitting, first_line))
    return rows


def _find_table(lines: list[str], delimiter: str | None, known: Collection[str]) -> _Table | None:
    """Return the likeliest table of several columns, or else the one column."""
    splittings = [Splitting(delimiter=each) for each in delimiter or _DELIMITERS]
    splittings += [Splitting(delimiter=each, is_quoted=False) for each in delimiter or "\t|"]
    found = [_below_titles(each, rows, known) for each in splittings if (rows := _rows(lines, each))]
    tables = [table for table in found if len(table.top) > 1 and (delimiter or _is_table(table, known))]
    if tables:
        return max(tables, key=lambda table: (has_known_name(table.top, known), table.even_share))
    lone = Splitting(delimiter=None)
    rows = _rows(lines, lone) or _rows(lines, Splitting(delimiter=None, is_quoted=False))
    return _Table(lone, [], rows) if rows else None


def _below_titles(splitting: Splitting, rows: list[Line], known: Collection[str]) -> _Table:
    """Leave out rows of one cell, and headings that group the columns, if a header with even rows follows them."""
    filled = [sum(bool(trimmed(cell)) for cell in cells) for _, cells in rows[:_MOST_TITLE_ROWS]]
    start = next((index for index, count in enumerate(filled) if count > 1), 0)
    known_names = [len(set(map(folded, cells)).intersection(known)) for _, cells in rows[start : start + 2]]
    if known_names[0] == 0 and known_names[-1] > 1:
        start += 1
    table = _Table(splitting, [number for number, _ in rows[:start]], rows[start:])
    is_headed = are_names(table.top) and (has_known_name(table.top, known) or not table.is_punctuated)
    if start and len(table.rows) > 1 and is_headed and table.even_share >= _LEAST_EVEN_SHARE:
        below = [cells for _, cells in table.rows[1:]]
        if judge_header(table.top, below, known) != "no":
            return table
    return _Table(splitting, [], rows)


def _is_table(table: _Table, known: Collection[str]) -> bool:
    """A header makes a table even if its rows are uneven, so that those are refused and not read as prose."""
    is_named = has_known_name(table.top, known)
    if are_names(table.top) and (is_named or not any(cell[:1] in ("", " ") for cell in table.top[1:])):
        return True
    return table.even_share >= _LEAST_EVEN_SHARE and (is_named or table.has_numbers or not table.is_punctuated)


def _columns(header: list[str] | None, body: list[list[str]], width: int) -> dict[str, int]:
    """Name the columns, and leave out pandas's index and a spreadsheet's empty ones."""
    if width == 1 and not header:
        return {"text": 0}
    columns: dict[str, int] = {}
    for position, name in enumerate(map(trimmed, header or [""] * width)):
        cells = [trimmed(row[position]) for row in body if position < len(row)]
        is_index = bool(header and _PANDAS_INDEX.fullmatch(name)) and not columns
        if (is_index and all(map(str.isdigit, cells))) or not (name or any(cells)):
            continue
        name = name or str(position)
        while name in columns:
            name = f"{name}.1"
        columns[name] = position
    return columns or {"0": 0}
