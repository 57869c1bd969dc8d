"""Tells whether a dataset holds records, decides how to read them, and reads them."""

from typing import Literal

from onnxfit.config.data import DataConfig
from onnxfit.core.decided import Decided
from onnxfit.core.errors import Notice, Refusal, Remedy
from onnxfit.core.uploads import DatasetFile
from onnxfit.data.arrays.safetensors import SafetensorsReader
from onnxfit.data.damage import dataset_blamed
from onnxfit.data.dataset import Reading
from onnxfit.data.foreign import foreign_format
from onnxfit.data.packing import find_contents, unpacked
from onnxfit.data.reader import Glimpse
from onnxfit.data.records.delimited import DelimitedRecords, TextLayout
from onnxfit.data.records.json_lines import JsonRecords
from onnxfit.data.records.layout import detect_text_layout
from onnxfit.data.records.parquet import ParquetRecords
from onnxfit.data.records.record import Record, Records
from onnxfit.data.tables.delimited import DelimitedReader
from onnxfit.data.tables.encoding import encoding_of
from onnxfit.data.tables.json_objects import JsonLayout, detect_json_layout, is_json
from onnxfit.data.tables.parquet import ParquetReader
from onnxfit.data.tables.rows import read_lines

__all__ = ["Record", "Records", "decide_records", "holds_records", "open_records"]

_QUOTED_CHARACTERS = 30


def holds_records(file: DatasetFile) -> bool:
    """Tell by a file's first bytes whether it is a text table, plain text, JSON Lines or Parquet."""
    with dataset_blamed():
        return _format(find_contents(file)[1]) is not None


def decide_records(file: DatasetFile, config: DataConfig) -> tuple[Reading, list[Notice]]:
    """Make every guess about a file, and warn of the doubtful ones. A bad line may show only when it is read."""
    with dataset_blamed():
        packing, glimpse = find_contents(file)
        name = _format(glimpse)
        if name is None:
            what = foreign_format(glimpse) or "not a file of texts. Those are CSV, JSON Lines, Parquet or plain text"
            raise Refusal("invalid_dataset", f"{file.filename!r} is {what}.")
        layout, notices = _layout(unpacked(file, packing), name, config)
    return Reading(format=name, packing=packing, decided=layout.model_dump(mode="json")), notices


def open_records(file: DatasetFile, reading: Reading) -> Records:
    """Open a file as `decide_records` decided, without guessing anything."""
    with dataset_blamed():
        file = unpacked(file, reading.packing)
        if reading.format == "parquet":
            return ParquetRecords(file)
        if reading.format == "jsonl":
            return JsonRecords(file, reading.decided_as(JsonLayout))
        return DelimitedRecords(file, reading.decided_as(TextLayout))


def _format(glimpse: Glimpse) -> Literal["parquet", "jsonl", "csv"] | None:
    if ParquetReader.recognises(glimpse):
        return "parquet"
    if is_json(glimpse):
        return "jsonl"
    return "csv" if DelimitedReader.recognises(glimpse) and not SafetensorsReader.recognises(glimpse) else None


def _layout(file: DatasetFile, name: str, config: DataConfig) -> tuple[Decided, list[Notice]]:
    if name == "parquet":
        ParquetRecords(file)  # It refuses a file that is damaged or empty.
        return Decided(), []
    encoding = config.encoding or encoding_of(file)
    notices = [_encoding_notice(file)] if encoding == "cp1252" and not config.encoding else []
    if name == "jsonl":
        return detect_json_layout(file, encoding), notices
    layout, guesses = detect_text_layout(file, encoding, config)
    return layout, notices + guesses


def _encoding_notice(file: DatasetFile) -> Notice:
    words = (word for line in read_lines(file, "cp1252") if not line.isascii() for word in line.split(" "))
    example = next((word for word in words if not word.isascii()), "").strip()[:_QUOTED_CHARACTERS]
    detail = f"The file is taken to be Windows-1252. If {example!r} looks wrong, set `data.encoding`."
    return Notice("encoding_guessed", detail, (Remedy.setting("It is UTF-8", "data.encoding", "utf-8"),))
