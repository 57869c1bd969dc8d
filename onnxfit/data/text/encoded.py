"""A dataset's tokens. They are written to the cache once, and mapped from then on."""

from array import array
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np

from onnxfit.core.arrays import Array
from onnxfit.core.decided import Decided
from onnxfit.core.errors import Refusal
from onnxfit.core.uploads import DatasetFile
from onnxfit.data.cache import converted, mapped
from onnxfit.data.dataset import Reading
from onnxfit.data.records.reader import open_records
from onnxfit.data.sequences import Ragged
from onnxfit.data.text.encoders import Encoder
from onnxfit.data.text.tokenizer import Tokenizer

MAX_LABELS = 100_000
_TYPE_CODES = {"amounts": "f"}
"""All other fields are 32-bit integers."""


class Facts(Decided):
    rows: int
    cut: int
    """The rows that were longer than the limit."""
    first_cut: str | None
    labels: dict[str, str]
    """Each label with the place where it first stands. A label's code is its position here."""
    fields: list[str]


@dataclass(frozen=True)
class Encoded:
    """`Row` says what each field holds."""

    facts: Facts
    texts: list[Ragged]
    types: Ragged
    labels: Ragged
    amounts: Ragged
    positions: Ragged
    next_tokens: Ragged

    @property
    def lengths(self) -> Array:
        """Of each row's longest text."""
        return np.asarray(np.max([text.lengths for text in self.texts], axis=0))


def encode_dataset(file: DatasetFile, reading: Reading, encoder: Encoder, tokenizer: Tokenizer, limit: int) -> Encoded:
    def convert(folder: Path) -> object:
        return _write(folder, file, reading, encoder, tokenizer, limit).model_dump()

    key = ["tokens", reading.model_dump(mode="json"), encoder.model_dump(mode="json"), tokenizer.digest, limit]
    folder, stored = converted(file, key, convert)
    facts = Facts.model_validate(stored)
    fields = {name: _read(folder, name, facts.rows) for name in facts.fields}
    texts = [fields.pop(name) for name in facts.fields if name.startswith("text")]
    return Encoded(facts, texts, **fields)


def _write(
    folder: Path, file: DatasetFile, reading: Reading, encoder: Encoder, tokenizer: Tokenizer, limit: int
) -> Facts:
    codes: dict[str, int] = {}
    places: dict[str, str] = {}
    rows = cut = 0
    first_cut = None
    with ExitStack() as stack:
        writers: dict[str, _Writer] = {}
        for record in open_records(file, reading).rows([*encoder.text_columns, *encoder.target_columns]):
            row = encoder.encode(record, tokenizer, limit)
            for label in row.labels:
                codes.setdefault(label, len(codes))
                places.setdefault(label, record.place)
            if len(codes) > MAX_LABELS:
                detail = f"{encoder.target_columns[0]!r} has more than {MAX_LABELS:,} different labels."
                raise Refusal("label_out_of_range", detail, setting="data.target", upload="dataset")
            fields: dict[str, list[int] | list[float]] = {f"text{i}": tokens for i, tokens in enumerate(row.texts)}
            fields |= {"types": row.types if any(row.types) else [], "labels": [codes[label] for label in row.labels]}
            fields |= {"amounts": row.amounts, "positions": row.positions, "next_tokens": row.next_tokens}
            writers = writers or {name: _Writer.open(stack, folder, name) for name in fields}
            for name, values in fields.items():
                writers[name].add(values)
            rows += 1
            cut += row.is_cut
            first_cut = first_cut or (record.place if row.is_cut else None)
    if not rows:
        raise Refusal("too_few_rows", f"{file.filename!r} has no rows.", upload="dataset")
    return Facts(rows=rows, cut=cut, first_cut=first_cut, labels=places, fields=list(writers))


@dataclass
class _Writer:
    values: IO[bytes]
    offsets: IO[bytes]
    type_code: str
    count: int = 0

    @classmethod
    def open(cls, stack: ExitStack, folder: Path, name: str) -> "_Writer":
        values, offsets = (stack.enter_context(path.open("wb")) for path in _paths(folder, name))
        offsets.write(array("q", [0]))
        return cls(values, offsets, _TYPE_CODES.get(name, "i"))

    def add(self, row: list[int] | list[float]) -> None:
        self.count += len(row)
        self.values.write(array(self.type_code, row))
        self.offsets.write(array("q", [self.count]))


def _read(folder: Path, name: str, rows: int) -> Ragged:
    values, offsets = _paths(folder, name)
    ends = mapped(offsets, np.int64, (rows + 1,))
    return Ragged(mapped(values, _TYPE_CODES.get(name, "i"), (int(ends[-1]),)), ends)


def _paths(folder: Path, name: str) -> tuple[Path, Path]:
    return folder / name, folder / f"{name}.offsets"
