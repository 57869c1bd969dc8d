"""Reads JSON Lines, or one array of objects, as records."""

from collections.abc import Iterator

from onnxfit.core.uploads import DatasetFile
from onnxfit.data.records.record import Record, Records
from onnxfit.data.tables.json_objects import JsonLayout, read_objects


class JsonRecords(Records):
    def __init__(self, file: DatasetFile, layout: JsonLayout) -> None:
        super().__init__(file, layout.columns)
        self.layout = layout

    def read(self, columns: list[str]) -> Iterator[Record]:
        for number, values in read_objects(self.file, self.layout.encoding, self.layout.is_array):
            yield Record(f"line {number}", {name: values.get(name) for name in columns})
