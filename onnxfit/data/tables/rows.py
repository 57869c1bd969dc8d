"""Splits a text table into rows. Arrow's reader cannot, as it refuses the uneven rows of titles and notes."""

import csv
import re
from collections.abc import Iterable, Iterator

from onnxfit.core.errors import Refusal
from onnxfit.core.uploads import DatasetFile

MAX_LINE_CHARACTERS = 1 << 25
csv.field_size_limit(MAX_LINE_CHARACTERS)  # The default would refuse a cell that holds a long article.
Row = tuple[int, list[str]]
"""A row's number, as a spreadsheet shows it, and its cells."""


def is_comment(cells: list[str], delimiter: str) -> bool:
    return cells[0].startswith("# ") or (cells[0], delimiter) == ("#", " ")


def bad_line(file: DatasetFile, number: int, fault: str) -> Refusal:
    return Refusal("invalid_dataset", f"In {file.filename!r}, line {number} {fault}")


def read_lines(file: DatasetFile, encoding: str) -> Iterator[str]:
    with file.path.open(encoding=encoding, errors="replace") as stream:
        for number, line in enumerate(iter(lambda: stream.readline(MAX_LINE_CHARACTERS), ""), 1):
            if len(line) == MAX_LINE_CHARACTERS or "\0" in line:
                detail = f"a zero byte, or a line of over {MAX_LINE_CHARACTERS >> 20} MiB, so it is not a text table"
                raise Refusal("invalid_dataset", f"{file.filename!r} holds {detail} (line {number}).")
            # Files that were joined keep their byte order marks, and DOS ends a file with Ctrl-Z.
            yield line.removeprefix("\ufeff").rstrip("\x1a")


def split_rows(lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    """Yield the numbered rows. A space as the delimiter stands for any run of spaces and tabs."""
    if delimiter == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    else:
        after_quote = re.compile(rf'" +(?={re.escape(delimiter)}|$)')
        lines = (after_quote.sub('"', line) if '" ' in line else line for line in lines)
    number = 0
    try:
        for number, cells in enumerate(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True), 1):
            yield number, cells
    except csv.Error as error:
        detail = f"Row {number + 1} has a quotation mark that is not closed at the end of its cell ({error})."
        raise Refusal("invalid_dataset", detail) from error
