"""Tells whether quotation marks enclose cells, as pandas writes them, or are just text, as in GLUE's files.

Taken for the start of a cell, a bare mark swallows every line up to the next one. So the whole file is looked at.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from onnxfit.core.uploads import DatasetFile
from onnxfit.data.records.delimited import Line, Splitting, UnclosedQuoteError, split_lines
from onnxfit.data.tables.rows import read_lines


@dataclass
class _Trial:
    """How one way of splitting fares."""

    bad_line: float = math.inf
    rows: int = 0


def is_quoted(file: DatasetFile, encoding: str, splitting: Splitting, first_line: int, width: int) -> bool:
    def split(quoted: bool) -> Iterator[Line]:
        return split_lines(read_lines(file, encoding), splitting.model_copy(update={"is_quoted": quoted}), first_line)

    if not any('"' in line for line in read_lines(file, encoding)):  # This spares a table of numbers two slow passes.
        return True
    quoted = _try(split(True), width)
    if width == 1 and quoted.bad_line < math.inf:
        return False
    bare = _try(split(False), width)
    if quoted.bad_line != bare.bad_line:  # If both fail, the later fault is the true one.
        return quoted.bad_line > bare.bad_line
    if quoted.bad_line < math.inf:
        return True
    if width > 1 and quoted.rows != bare.rows:  # Each line that would be swallowed is a whole row.
        return False
    return _is_written_by_rule(file, encoding, split(True))


def _try(rows: Iterator[Line], width: int) -> _Trial:
    trial = _Trial()
    try:
        for number, cells in rows:
            if len(cells) != width:
                return _Trial(number)
            trial.rows += 1
    except UnclosedQuoteError as error:
        return _Trial(error.line)
    return trial


def _is_written_by_rule(file: DatasetFile, encoding: str, rows: Iterator[Line]) -> bool:
    """A program that quotes cells quotes each one that holds a quotation mark, and doubles the mark."""
    lines = enumerate(read_lines(file, encoding), 1)
    for number, cells in rows:
        if any('"' in cell for cell in cells):
            first = next(line for place, line in lines if place == number)
            if any('"' in cell and '"' + cell.partition("\n")[0].replace('"', '""') not in first for cell in cells):
                return False
    return True
