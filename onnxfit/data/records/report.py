"""Describes a file of texts, and tells it from a table of numbers, which another reader describes."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np

from onnxfit.config.data import DataConfig
from onnxfit.core.errors import Refusal
from onnxfit.core.uploads import DatasetFile
from onnxfit.data.cache import check_size, converted
from onnxfit.data.reader import Reader
from onnxfit.data.records.reader import decide_records, open_records
from onnxfit.data.records.record import Record, Records
from onnxfit.data.tables.cells import MISSING, TEXT_SHARE, are_numbers, trimmed
from onnxfit.data.tables.delimited import DelimitedReader
from onnxfit.data.tables.dialect import first_lines
from onnxfit.data.tables.encoding import encoding_of
from onnxfit.data.tables.reader import LISTED_LABELS, TableReader

_SAMPLE_ROWS = 64
_BLOCK_ROWS = 512
_LEAST_PROSE_SHARE = 2 / 3
_LEAST_WORDS = 3
_LEAST_UNSPACED_LETTERS = 6
_LABEL_CHARACTERS = 100
_WORD_AND_SPACE = re.compile(r"[A-Za-z][.,:;!?]? ")


def may_hold_prose(reader: Reader, config: DataConfig) -> bool:
    """Tell at a glance, which spares most tables of numbers a second detection."""
    if not isinstance(reader, DelimitedReader):
        return isinstance(reader, TableReader)
    lines = first_lines(reader.file, config.encoding or encoding_of(reader.file))
    return any(not line.isascii() or _WORD_AND_SPACE.search(line) for line in lines)


@dataclass(frozen=True)
class Texts:
    """A file whose first records hold some prose."""

    file: DatasetFile
    records: Records
    format: str
    key: object
    """Identifies the reading in the cache."""
    sample: list[Record]
    prose_share: float
    """Of the sample's characters."""

    @classmethod
    def find(cls, file: DatasetFile, config: DataConfig) -> "Texts | None":
        try:
            reading, _ = decide_records(file, config)
            records = open_records(file, reading)
        except Refusal:  # The table's reader has its own words for that.
            return None
        sample: list[Record] = []
        with suppress(Refusal):
            sample.extend(islice(records.rows(), _SAMPLE_ROWS))
        values = [value for record in sample for value in record.values.values()]
        is_plain = not records.has_header and len(records.columns) == 1
        prose = sum(len(str(value)) for value in values if _is_prose(value))
        if not prose or (is_plain and _is_spaced_table(values)):
            return None
        share = prose / sum(len(str(value)) for value in values)
        return cls(file, records, "text" if is_plain else reading.format, reading.model_dump(), sample, share)

    @property
    def is_mostly_prose(self) -> bool:
        return self.prose_share > _LEAST_PROSE_SHARE

    @property
    def number_columns(self) -> int:
        return sum(column.type == "number" for column in self._columns())

    def describe(self) -> dict[str, Any]:
        """Read every record, so that a bad line is refused now."""
        _, report = converted(self.file, ["records report", self.key], lambda _: self._report())
        return {"format": self.format, **report}

    def _columns(self) -> list["_Column"]:
        return [_Column(name, _type_of([row.values[name] for row in self.sample])) for name in self.records.columns]

    def _report(self) -> dict[str, Any]:
        columns = self._columns()
        rows = size = 0
        for block in _blocks(self.records.rows()):
            rows += len(block)
            for column in columns:
                size += column.note(block)
            check_size(self.file, size)
        return {"rows": rows, "columns": [column.describe() for column in columns]}


@dataclass
class _Column:
    name: str
    type: str
    labels: set[str] | None = field(default_factory=set)
    first_bad_row: int | None = None

    def note(self, block: list[Record]) -> int:
        """Take some records in, and return about how many bytes their values have."""
        texts = [_text(record.values[self.name]) for record in block]
        if self.type == "number" and self.first_bad_row is None and len(bad := np.flatnonzero(~are_numbers(texts))):
            self.first_bad_row = block[bad[0]].number
        if self.type == "text" and self.labels is not None:
            self.labels |= set(texts)
            if len(self.labels) > LISTED_LABELS or max(map(len, texts)) > _LABEL_CHARACTERS:
                self.labels = None
        return sum(map(len, texts)) + 8 * len(texts)

    def describe(self) -> dict[str, Any]:
        labels = sorted(self.labels) if self.labels else None
        return {"name": self.name, "type": self.type, "labels": labels, "first_bad_row": self.first_bad_row}


def _blocks(records: Iterator[Record]) -> Iterator[list[Record]]:
    while block := list(islice(records, _BLOCK_ROWS)):
        yield block


def _text(value: Any) -> str:
    return "" if value is None else trimmed(str(value))


def _type_of(values: list[Any]) -> str:
    if any(isinstance(value, list) for value in values):
        return "list"
    texts = [text for text in map(_text, values) if text.lower() not in MISSING]
    return "number" if texts and (~are_numbers(texts)).mean() <= TEXT_SHARE else "text"


def _is_prose(value: Any) -> bool:
    """Words in a list and chat messages count too."""
    if isinstance(value, list):
        return any(isinstance(item, str | dict) for item in value)
    if not isinstance(value, str):
        return False
    start = value[:200]
    letters = sum(map(str.isalpha, start))
    is_long = len(start.split()) >= _LEAST_WORDS or (not start.isascii() and letters >= _LEAST_UNSPACED_LETTERS)
    return is_long and 5 * letters > 2 * len(start)


def _is_spaced_table(lines: list[str]) -> bool:
    """Tell whether plain text has as many words in each line, and is no sentences."""
    widths = {len(line.split()) for line in lines}
    return len(lines) > 1 and len(widths) == 1 and widths != {1} and not any(line[-1] in ".!?" for line in lines)
