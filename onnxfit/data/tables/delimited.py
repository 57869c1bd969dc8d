"""Reads CSV and its kin."""

import re
from collections.abc import Collection, Iterator
from dataclasses import asdict
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa

from onnxfit.config.data import DataConfig
from onnxfit.core.errors import Refusal
from onnxfit.core.uploads import DatasetFile
from onnxfit.data.cache import converted
from onnxfit.data.tables.cells import are_numbers, parse_numbers, trimmed
from onnxfit.data.tables.dialect import Dialect, detect_dialect, is_blank
from onnxfit.data.tables.encoding import detect_encoding
from onnxfit.data.tables.names import folded
from onnxfit.data.tables.rows import Row, is_comment, read_lines, split_rows
from onnxfit.data.tables.sheet import Block, Contents, Field, Sheet, load_sheet

_BLOCK_CELLS = 1 << 18
_FOOTER_ROWS = 20
_TOTAL = re.compile(
    r"((grand |sub)?totals?( result| général| general)?|totale|totaal|sum|summe|suma|somme|gesamt(ergebnis|summe)?"
    r"|итого|合计|合計|average|avg|mean|mittelwert|moyenne|median|std|stdev|min|max|count)( ?\(.*\))?:?"
)


def read_delimited(
    file: DatasetFile, config: DataConfig, names: Collection[str], as_text: Collection[int], like: dict[str, Any]
) -> Sheet:
    """`names` help to tell the header. `as_text` are the positions of labels. `like` tells how its sibling was read."""
    encoding = config.encoding or converted(file, "encoding", lambda _: detect_encoding(file.path))[1]
    usual_decimals = {like["delimiter"]: ","} if like.get("decimal") == "," else {}  # a point may be just the default
    dialect = detect_dialect(file, encoding, config, names, usual_decimals)
    return load_sheet(file, [asdict(dialect), list(as_text)], lambda: _contents(file, dialect, as_text))


def _contents(file: DatasetFile, dialect: Dialect, as_text: Collection[int]) -> Contents:
    fields = [
        Field(dialect.header[i] if dialect.header else str(i), i, [] if i in (*dialect.text, *as_text) else None)
        for i in dialect.kept
    ]
    skipped = list(dialect.skipped_rows)
    facts = {
        "encoding": dialect.encoding.removesuffix("-sig"),
        "delimiter": dialect.delimiter,
        "decimal": dialect.decimal,
        "header": dialect.header is not None,
        "skipped_rows": skipped,
    }
    return Contents(fields, (_block(rows, dialect, fields) for rows in _runs(file, dialect, skipped)), facts)


def _runs(file: DatasetFile, dialect: Dialect, skipped: list[int]) -> Iterator[list[Row]]:
    """The rows of data. The last few are held back until it is known whether they are a footer."""
    rows = _body(file, dialect)
    held: list[Row] = []
    while run := list(islice(rows, max(1, _BLOCK_CELLS // dialect.width))):
        run, held = (held + run)[:-_FOOTER_ROWS], (held + run)[-_FOOTER_ROWS:]
        if run:
            yield run
    while len(held) > 1 and _is_footer(held, dialect):
        skipped.append(held.pop()[0])
    skipped.sort()
    if held:
        yield held


def _body(file: DatasetFile, dialect: Dialect) -> Iterator[Row]:
    heading = [name for name in dialect.header or () if name]
    is_wordy = not are_numbers(heading).all()
    for number, cells in split_rows(read_lines(file, dialect.encoding), dialect.delimiter):
        if number < dialect.first_row or not cells or (not trimmed(cells[0]) and is_blank(cells)):
            continue
        if is_comment(cells, dialect.delimiter) and (len(cells) != dialect.width or cells[0] == "#"):
            continue
        if is_wordy and heading[-1] in cells[-2:] and heading == [name for name in map(trimmed, cells) if name]:
            continue  # the header of a file that was appended
        yield number, cells


def _is_footer(rows: list[Row], dialect: Dialect) -> bool:
    """A note below the table, or its totals."""
    cells = [trimmed(cell) for cell in rows[-1][1]]
    filled = [index for index, cell in enumerate(cells) if cell]
    first = cells[filled[0]]
    if _TOTAL.fullmatch(folded(first)):
        return not any(first in others for _, others in rows[:-1])
    after_gap = rows[-1][0] > rows[-2][0] + 1
    is_sparse = len(filled) == 1 or (after_gap and len(filled) <= len(dialect.kept) / 2)
    return is_sparse and len(dialect.kept) > 1 and filled[0] <= dialect.kept[0] and not are_numbers([first])[0]


def _block(rows: list[Row], dialect: Dialect, fields: list[Field]) -> Block:
    width = dialect.width
    table = [cells if len(cells) == width else _evened(number, cells, dialect) for number, cells in rows]
    flat, starts = pa.array(list(chain.from_iterable(table)), pa.string()), np.arange(len(rows))[:, None] * width
    numbers = np.empty((len(rows), len(fields)))
    for is_text in (False, True):  # apart, so that words do not slow the plain numbers down
        if indices := [index for index, item in enumerate(fields) if (item.labels is not None) == is_text]:
            cells = flat.take((starts + [fields[index].position for index in indices]).ravel())
            numbers[:, indices] = parse_numbers(cells, dialect.decimal).reshape(len(rows), -1)
    texts = {
        i: [trimmed(row[item.position]) for row in table] for i, item in enumerate(fields) if item.labels is not None
    }
    row_numbers = np.array([number for number, _ in rows])
    return Block(numbers, dict(texts), row_numbers, lambda row, index: trimmed(table[row][fields[index].position]))


def _evened(number: int, cells: list[str], dialect: Dialect) -> list[str]:
    end = dialect.kept[-1] + 1 if dialect.kept else 0
    if len(cells) < end or not is_blank(cells[end:]):
        remedy = (
            f"A cell that holds {dialect.delimiter!r} needs quotation marks." if len(cells) > end else "Complete it."
        )
        raise Refusal(
            "invalid_dataset", f"Row {number} has {len(cells)} cells, but the table has {end} columns. {remedy}"
        )
    return (cells + [""] * dialect.width)[: dialect.width]
