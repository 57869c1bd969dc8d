"""Reads the tables that say which class each colour of a mask means."""

import re
from dataclasses import dataclass

from onnxfit.config.data import Colour, DataConfig
from onnxfit.core.errors import Refusal, listing
from onnxfit.core.uploads import DatasetFile
from onnxfit.data.images.side_files import filename_of
from onnxfit.data.records.reader import Record, decide_records, open_records
from onnxfit.data.tables.encoding import encoding_of
from onnxfit.data.tables.names import folded
from onnxfit.data.tables.rows import bad_line, read_lines
from onnxfit.data.text.cells import as_label

_FILENAME = re.compile(r"(label_?map|label_colou?rs)\.txt|.*class_dict.*\.csv|_classes\.csv")
_LINES = (
    re.compile(r"(?P<name>[^:]+):\s*(?P<r>\d+)\s*,\s*(?P<g>\d+)\s*,\s*(?P<b>\d+)\s*(:.*)?"),
    re.compile(r"(?P<r>\d+)\s+(?P<g>\d+)\s+(?P<b>\d+)\s+(?P<name>.+)"),
)
"""CVAT's, and CamVid's."""
_CHANNELS = (("r", "red"), ("g", "green"), ("b", "blue"))
_NAME_COLUMNS = ("name", "class", "class name", "class_name", "class_names", "label")
_VALUE_COLUMNS = ("pixel value", "pixel_value", "value")
_MOST_CLASSES = 10_000


@dataclass(frozen=True)
class ColourTable:
    source: str
    """What messages call it."""
    entries: list[tuple[str, Colour]]
    """Each class with a colour, or with a grey value or palette index. A class may have several."""

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for name, _ in self.entries))

    @property
    def has_values(self) -> bool:
        return isinstance(self.entries[0][1], int)


def is_colour_table(member: str) -> bool:
    return _FILENAME.fullmatch(filename_of(member)) is not None


def read_colour_table(file: DatasetFile, config: DataConfig) -> ColourTable:
    is_list = file.filename.lower().endswith(".txt")
    entries = _listed(file, config) if is_list else _tabled(file, config)
    if not 0 < len(entries) <= _MOST_CLASSES:
        detail = f"{file.filename!r} lists {len(entries):,} colours. It may have 1 to {_MOST_CLASSES:,}."
        raise Refusal("invalid_dataset", detail)
    first: dict[Colour, tuple[int, str]] = {}
    for line, name, colour in entries:
        earlier_line, earlier_name = first.setdefault(colour, (line, name))
        if earlier_name != name:
            raise bad_line(file, line, f"gives {name!r} the colour of {earlier_name!r} in line {earlier_line}.")
    return ColourTable(repr(file.filename), [(name, colour) for _, name, colour in entries])


def _listed(file: DatasetFile, config: DataConfig) -> list[tuple[int, str, Colour]]:
    entries = []
    for number, line in enumerate(map(str.strip, read_lines(file, config.encoding or encoding_of(file))), 1):
        if not line or line.startswith("#"):
            continue
        found = next(filter(None, (form.fullmatch(line) for form in _LINES)), None)
        if found is None:
            raise bad_line(file, number, "is not a class with its colour, as `road:128,64,128` or `128 64 128 road`.")
        entries.append((number, found["name"].strip(), _colour(file, number, [found[key] for key in "rgb"])))
    return entries


def _tabled(file: DatasetFile, config: DataConfig) -> list[tuple[int, str, Colour]]:
    settings = DataConfig(header=True, delimiter=config.delimiter, encoding=config.encoding, target=["name", "class"])
    records = open_records(file, decide_records(file, settings)[0])

    def column(names: tuple[str, ...]) -> str | None:
        return next((found for found in records.columns if folded(found) in names), None)

    name = column(_NAME_COLUMNS)
    numbers = [found for names in _CHANNELS if (found := column(names))]
    if len(numbers) < 3:
        numbers = list(filter(None, [column(_VALUE_COLUMNS)]))
    if not (name and numbers):
        detail = f"{file.filename!r} has the columns {listing(records.columns)}."
        raise Refusal("invalid_dataset", f"{detail} A table of colours has `name`, and `r`, `g` and `b` or `value`.")

    def entry(record: Record) -> tuple[int, str, Colour]:
        if not (label := as_label(record.values[name] or "")):
            raise bad_line(file, record.number, "has no name for its class.")
        return record.number, label, _colour(file, record.number, [as_label(record.values[x]) for x in numbers])

    return [entry(record) for record in records.rows()]


def _colour(file: DatasetFile, line: int, texts: list[str]) -> Colour:
    highest = 255 if len(texts) == 3 else 65_535
    for text in texts:
        if not re.fullmatch(r"[0-9]{1,5}", text) or int(text) > highest:
            raise bad_line(file, line, f"has {text!r:.60}, and not a whole number from 0 to {highest:,}.")
    numbers = [int(text) for text in texts]
    return numbers[0] if len(numbers) == 1 else (numbers[0], numbers[1], numbers[2])
