"""Guesses which column of a table names the images, where those are, and how the rows are split."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import PurePosixPath

from onnxfit.config.data import DataConfig
from onnxfit.core.errors import Notice, Refusal, Remedy, listing
from onnxfit.core.uploads import DatasetFile
from onnxfit.data.dataset import Reading
from onnxfit.data.images.folders import split_named
from onnxfit.data.images.lookup import ImageIndex, Lookup, path_in, split_in
from onnxfit.data.images.side_files import folder_of
from onnxfit.data.images.table_rows import SplitColumn, TableRule
from onnxfit.data.records.reader import Record, Records, decide_records, open_records
from onnxfit.data.tables.names import folded

_SAMPLE_ROWS = 500
_DEEPEST = 8
_FILE_COLUMN = re.compile(r"(image|img|file|photo|picture)s?[ _]?(id|name|path|file(name)?)?|id|fname|path")
_SPLIT_COLUMN = re.compile(r"(data ?_?)?(split|set)|subset|usage|partition|phase|stage|mode|fold")
_VALIDATION_FLAG = re.compile(r"is[ _]?val(id(ation)?)?")
_FLAGS = {"true": "val", "1": "val", "false": "train", "0": "train"}
_FOLDERS_OF_SPLIT = {"train": ("train", None), "val": ("val", "train", None), "test": ("test", "val", "train", None)}


@dataclass(frozen=True)
class Table:
    """A table whose rows name images. Its label columns are still open."""

    rule: TableRule
    file: DatasetFile
    records: Records
    sample: list[Record]
    other_columns: list[str]
    """Those that neither name the images nor split them."""
    notices: list[Notice]


@dataclass(frozen=True)
class _Match:
    """How a column names images."""

    column: str
    lookup: Lookup
    images: list[list[str]]
    """The candidates of each row of the sample."""

    @property
    def count(self) -> int:
        """Labels such as 0 and 1 may name images too, but few different ones."""
        return len({tuple(found) for found in self.images if found})


def survey_table(file: DatasetFile, index: ImageIndex, config: DataConfig) -> Table | None:
    """Return None if no column names an image."""
    table = _survey(file, index, config)
    if table is None or config.header is not None or table.rule.reading.format != "csv":
        return table
    # The images tell a header from a first row better than the words in it do.
    rule = table.rule
    first = rule.file_column if table.records.has_header else table.sample[0].values[rule.file_column]
    names_an_image = bool(index.find(path_in(first), rule.member, rule.lookup))
    if table.records.has_header and names_an_image and not _is_numbered(table.records.columns):
        return _survey(file, index, config.model_copy(update={"header": False}))
    if not (table.records.has_header or names_an_image) and _FILE_COLUMN.fullmatch(folded(first)):
        return _survey(file, index, config.model_copy(update={"header": True}))
    if _FILE_COLUMN.fullmatch(folded(first)):
        return replace(table, notices=[notice for notice in table.notices if notice.code != "header_guessed"])
    return table


def column_called(wanted: str | int, columns: Sequence[str]) -> str | None:
    """A number is a position."""
    if isinstance(wanted, int):
        return columns[wanted] if -len(columns) <= wanted < len(columns) else None
    return wanted if wanted in columns else next((name for name in columns if folded(name) == folded(wanted)), None)


def split_of_table(member: str, index: ImageIndex) -> str | None:
    by_folder = index.split_of(member) if member.startswith(index.top) else None
    return split_in(PurePosixPath(member).stem) or by_folder


def _is_numbered(columns: list[str]) -> bool:
    return columns == [str(position) for position in range(len(columns))]


def _survey(file: DatasetFile, index: ImageIndex, config: DataConfig) -> Table | None:
    reading, notices = decide_records(file, config)
    records = open_records(file, reading)
    sample = list(islice(records.rows(), _SAMPLE_ROWS))
    matches = [_match(column, sample, file.filename, index) for column in records.columns]
    chosen = _choose_file_column([match for match in matches if match.count], records, config)
    if chosen is None:
        return None
    rule = _rule(reading, records, chosen, index)
    taken = [match.column for match in matches if 2 * match.count > chosen.count and _agree(match, chosen)]
    taken += [rule.split_column.name] if rule.split_column else []
    others = [column for column in records.columns if column not in taken]
    notices = [replace(notice, detail=f"In {file.filename!r}: {notice.detail}") for notice in notices]
    return Table(rule, file, records, sample, others, notices)


def _match(column: str, sample: list[Record], member: str, index: ImageIndex) -> _Match:
    """Take the narrowest way of looking that finds most of what the widest finds."""
    paths = [path_in(record.values[column]) for record in sample]

    def matched(folder: str, depth: int) -> _Match:
        lookup = Lookup(folder=folder, depth=depth)
        return _Match(column, lookup, [index.find(path, member, lookup) for path in paths])

    widest = matched("", 0)
    found = sum(map(bool, widest.images))
    deepest = min(_DEEPEST, max(map(len, paths), default=1) - 1) if found else -1
    narrower = (matched(folder, depth) for folder in (folder_of(member), "") for depth in range(deepest, -1, -1))
    return next((match for match in narrower if 2 * sum(map(bool, match.images)) > found), widest)


def _choose_file_column(matches: list[_Match], records: Records, config: DataConfig) -> _Match | None:
    member = records.file.filename
    if config.file_column is not None:
        wanted = column_called(config.file_column, records.columns)
        return next((match for match in matches if match.column == wanted), None)
    targets = [column_called(target, records.columns) for target in config.targets]
    matches = [match for match in matches if match.column not in targets]
    if not matches:
        return None
    # A counter may name images that are numbered, though they are others than the rows mean.
    best = max(matches, key=lambda match: (match.count, sum(len(found) == 1 for found in match.images)))
    rivals = [match for match in matches if match.count >= 0.9 * best.count and not _agree(match, best)]
    if not rivals:
        return best
    columns = [match.column for match in matches if match in (best, *rivals)]
    if len(usual := [name for name in columns if _FILE_COLUMN.fullmatch(folded(name))]) == 1:
        return next(match for match in matches if match.column == usual[0])
    detail = f"In {member!r}, the columns {listing(columns)} name different images. Set `data.file_column`."
    remedies = [Remedy.setting(f"{name} names the images", "data.file_column", name) for name in columns]
    raise Refusal("ambiguous_column", detail, remedies=remedies, setting="data.file_column")


def _agree(one: _Match, other: _Match) -> bool:
    pairs = zip(one.images, other.images, strict=True)
    return all(set(these) & set(those) for these, those in pairs if these and those)


def _rule(reading: Reading, records: Records, match: _Match, index: ImageIndex) -> TableRule:
    member = records.file.filename
    split = split_of_table(member, index)
    split_column = _split_column(records)
    lookup = match.lookup
    found = [index.find(path_in(row.values[match.column]), member, lookup) for row in records.rows([match.column])]
    if any(len({index.split_of(image) for image in images}) > 1 for images in found):
        present = {index.split_of(image) for image in index.names if image.startswith(lookup.folder)}
        folder_splits = {
            name: next((split for split in order if split in present), name)
            for name, order in _FOLDERS_OF_SPLIT.items()
        }
        lookup = lookup.model_copy(update={"folder_splits": folder_splits})
    is_unsplit = not (split or split_column or lookup.folder_splits)
    return TableRule(
        member=member,
        reading=reading,
        file_column=match.column,
        lookup=lookup,
        split=split,
        split_column=split_column,
        splits_by_folder=is_unsplit and _lie_in_splits([images[0] for images in found if images], index),
    )


def _lie_in_splits(images: list[str], index: ImageIndex) -> bool:
    splits = {index.split_of(image) for image in images}
    return len(splits) > 1 and None not in splits


def _split_column(records: Records) -> SplitColumn | None:
    for name in records.columns:
        if _VALIDATION_FLAG.fullmatch(folded(name)):
            return SplitColumn(name=name, splits=_FLAGS)
        if _SPLIT_COLUMN.fullmatch(folded(name)):
            counts = Counter(folded(str(record.values[name])) for record in records.rows([name]))
            splits = {value: split for value in counts if (split := split_named(value) or split_in(value))}
            if 2 * sum(counts[value] for value in splits) > counts.total():
                return SplitColumn(name=name, splits=splits)
    return None
