"""Reads the rows of a table of labels as it was decided, each with its image and its split."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from onnxfit.core.decided import Decided
from onnxfit.core.errors import Refusal, listing
from onnxfit.core.uploads import DatasetFile
from onnxfit.data.dataset import Reading
from onnxfit.data.images.lookup import ImageIndex, Lookup, path_in
from onnxfit.data.records.reader import Record, open_records
from onnxfit.data.tables.names import folded


class SplitColumn(Decided):
    name: str
    splits: dict[str, str]
    """The split that each folded value means."""


class TableRule(Decided):
    member: str
    """The table's path in the archive."""
    reading: Reading
    file_column: str
    lookup: Lookup
    split: str | None
    """That of all rows, if the table's name or folder gives one."""
    split_column: SplitColumn | None = None
    splits_by_folder: bool = False
    """A row belongs to the split that its image lies in."""
    label_columns: list[str | None] = []
    """As this table spells them. None stands for a class that it has no column for."""

    def split_of(self, record: Record) -> str:
        if self.split_column is None:
            return self.split or "train"
        value = record.values[self.split_column.name]
        if (split := self.split_column.splits.get(folded(str(value)))) is None:
            fault = f"{self.split_column.name!r} holds {value!r:.60}, and not `train`, `val` or `test`."
            raise Refusal("invalid_value", f"In {self.member!r}, {record.place}, {fault}")
        return split


@dataclass(frozen=True, slots=True)
class Row:
    table: str
    place: str
    image: str
    split: str
    cells: list[Any]
    """Those of the label columns."""

    @property
    def where(self) -> str:
        return f"{self.table!r}, {self.place}"

    def refusal(self, fault: str, **fields: Any) -> Refusal:
        return Refusal("invalid_value", f"In {self.where}, {fault}", **fields)


def read_rows(rule: TableRule, file: DatasetFile, index: ImageIndex, wanted: str) -> Iterator[Row]:
    """Yield the rows of one split. Refuse those that do not name exactly one image."""
    columns = [rule.file_column, *filter(None, rule.label_columns)]
    if rule.split_column:
        columns.append(rule.split_column.name)
    lost: list[Record] = []
    for record in open_records(file, rule.reading).rows(columns):
        split = rule.split_of(record)
        if split != wanted and not rule.splits_by_folder:
            continue
        cell = record.values[rule.file_column]
        images = index.find(path_in(cell), rule.member, rule.lookup, split)
        if not images:
            lost.append(record)
            continue
        if len(images) > 1:
            fault = f"{cell!r:.200} could be any of {listing(images, 3)}. Write the folder and the suffix too."
            raise Refusal("invalid_dataset", f"In {rule.member!r}, {record.place}, {fault}")
        if rule.splits_by_folder:
            split = index.split_of(images[0]) or split
        if split == wanted:
            cells = [record.values[name] if name else 0 for name in rule.label_columns]
            yield Row(rule.member, record.place, images[0], split, cells)
    if lost:
        raise _without_images(rule, lost)


def _without_images(rule: TableRule, lost: Sequence[Record]) -> Refusal:
    first = lost[0]
    cell = first.values[rule.file_column]
    scope = f"below {rule.lookup.folder!r}" if rule.lookup.folder else "in the archive"
    if rule.lookup.folder_splits:
        scope = f"in the folders of the split {rule.split_of(first)!r}"
    fault = f"there is no image {cell!r:.200} {scope}" if path_in(cell) else f"{rule.file_column!r} is empty"
    detail = f"In {rule.member!r}, {first.place}, {fault}."
    if len(lost) > 1:
        detail += f" In all, {len(lost):,} rows have no image; the next is {lost[1].place}."
    return Refusal("invalid_dataset", f"{detail} Add the images, or remove the rows.")
