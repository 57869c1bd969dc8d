"""What every format of records provides."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from onnxfit.core.errors import Refusal, listing
from onnxfit.core.uploads import DatasetFile
from onnxfit.data.damage import dataset_blamed


@dataclass(frozen=True)
class Record:
    place: str
    """Where it starts, for messages: "line 12" as an editor counts, or "row 12" in Parquet."""
    values: dict[str, Any]
    """A text table's cells are strings, as they were written. Other values are Python's, with None for a gap."""

    @property
    def number(self) -> int:
        return int(self.place.rpartition(" ")[2])


@dataclass
class Records(ABC):
    file: DatasetFile
    columns: list[str]
    has_header: bool = True
    class_names: dict[str, list[str]] = field(default_factory=dict)
    """What the numbers in a column mean, where the file says so."""

    def rows(self, columns: Sequence[str] | None = None) -> Iterator[Record]:
        """Stream the records in the file's order, with these columns or with all."""
        wanted = self.columns if columns is None else list(dict.fromkeys(columns))
        with dataset_blamed():
            if absent := set(wanted) - set(self.columns):
                detail = f"has no column {listing(sorted(absent))}. It has {listing(self.columns)}."
                raise Refusal("invalid_dataset", f"{self.file.filename!r} {detail}")
            yield from self.read(wanted)

    @abstractmethod
    def read(self, columns: list[str]) -> Iterator[Record]: ...
