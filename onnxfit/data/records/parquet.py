"""Reads Parquet as records, with the class names that the Hugging Face `datasets` library stores in it."""

import json
from collections.abc import Iterator
from typing import Any

from onnxfit.core.errors import Refusal
from onnxfit.core.unicode import valid_text
from onnxfit.core.uploads import DatasetFile
from onnxfit.data.damage import damage_refused
from onnxfit.data.records.record import Record, Records
from onnxfit.data.tables.parquet import open_parquet

_BATCH_ROWS = 256


class ParquetRecords(Records):
    def __init__(self, file: DatasetFile) -> None:
        table = open_parquet(file)
        with damage_refused(file):
            schema = table.schema_arrow
            names = [name for name in schema.names if not name.startswith("__index_level_")]
            hub_metadata = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
        if not (table.metadata.num_rows and names):
            raise Refusal("empty_dataset", f"{file.filename!r} has no rows.")
        if len(set(names)) < len(names):
            raise Refusal("invalid_dataset", f"{file.filename!r} has two columns with the same name.")
        class_names = {}
        match hub_metadata:
            case {"info": {"features": dict(features)}}:
                class_names = {name: found for name in names if (found := _class_names(features.get(name)))}
        super().__init__(file, names, class_names=class_names)

    def read(self, columns: list[str]) -> Iterator[Record]:
        number = 0
        with damage_refused(self.file):
            for batch in open_parquet(self.file).iter_batches(_BATCH_ROWS, columns=columns, use_threads=False):
                batch.validate(full=True)
                for values in batch.to_pylist():
                    number += 1
                    yield Record(f"row {number}", values)


def _class_names(feature: Any) -> list[str]:
    """Return the names of a ClassLabel, or of one in a list."""
    match feature:
        case {"_type": "ClassLabel", "names": list(names)}:
            return [valid_text(str(name)) for name in names]
        case {"feature": inner} | [inner]:
            return _class_names(inner)
    return []
