"""Images that are labelled by tables in their archive: which tables count, and which rows make up each part."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePosixPath

from onnxfit.core.decided import Decided
from onnxfit.core.errors import Notice, Refusal, Remedy, listing
from onnxfit.data.dataset import Needs
from onnxfit.data.images.album import Album
from onnxfit.data.images.label_columns import ROBOFLOW_TABLE, choose_columns, named_columns
from onnxfit.data.images.label_forms import LabelGuess
from onnxfit.data.images.lookup import ImageIndex
from onnxfit.data.images.parts import Part
from onnxfit.data.images.side_files import filename_of, files_called, folder_of, no_such_file, side_files
from onnxfit.data.images.table_labels import LabelRule, text_in
from onnxfit.data.images.table_rows import Row, TableRule, read_rows
from onnxfit.data.images.table_survey import Table, column_called, split_of_table, survey_table

_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".parquet")
_USUAL_STEM = re.compile(r"(train(ing)?|val(id(ation)?)?|dev|eval|test)?[ _-]?(labels?|metadata|_classes|set)?")
_MOST_UNUSUAL_TABLES = 50
_SPLITS = ("train", "val", "test")


class TablePart(Decided):
    tables: list[TableRule]
    split: str
    labels: LabelRule

    def select(self, album: Album) -> Part:
        rows = _read(self.tables, album, ImageIndex(album.outlines), self.split)
        return self.labels.part(list({row.image: row for row in rows}.values()))


@dataclass(frozen=True)
class TableLabels:
    training: TablePart
    validation: TablePart | None
    notices: list[Notice]
    explained: set[str]
    """The tables that are used, and the images that have no row."""


@dataclass
class TableSearch:
    album: Album
    needs: Needs
    unreadable: list[Refusal] = field(default_factory=list)
    _without_images: list[str] = field(default_factory=list)

    @cached_property
    def members(self) -> list[str]:
        """The files that may be tables of labels. A sample submission has made-up ones."""
        others = sorted(self.album.other_files())
        tables = [name for name in others if name.lower().endswith(_SUFFIXES) and "submission" not in filename_of(name)]
        if len(tables) > _MOST_UNUSUAL_TABLES:
            tables = list(filter(_has_usual_name, tables))
        wanted = self.needs.config.table
        if not wanted:
            return tables
        if not (named := files_called(wanted, others)) and not self.needs.like:
            raise no_such_file(wanted, others)
        is_training = any(self._split(name) in ("train", None) for name in named)
        held_out = [name for name in tables if self._split(name) in ("val", "test") and name not in named]
        return named + held_out * is_training or tables

    @cached_property
    def tables(self) -> list[Table]:
        """Those whose rows name images, and say something about them."""
        found = []
        for file in side_files(self.album.archive, self.members).values():
            try:
                table = survey_table(file, self._index, self.needs.config)
            except Refusal as refusal:
                if refusal.setting == "data.file_column" or self._is_needed(file.filename):
                    raise
                self.unreadable.append(refusal)
                continue
            if table and table.other_columns:
                found.append(table)
            elif table is None:
                self._without_images.append(file.filename)
        return found

    def labels(self) -> TableLabels:
        for member in self._without_images:
            if self._split(member) in ("train", "val") and _has_usual_name(member):
                raise Refusal("invalid_dataset", f"No column of {member!r} names an image in the archive.")
        training = self._training_tables()
        first = training[0]
        columns, notices = choose_columns(first, self.needs)
        if filename_of(first.rule.member) == ROBOFLOW_TABLE and not named_columns(first, self.needs):
            columns = list(dict.fromkeys(name for table in self.tables for name in table.other_columns))
        tables = training + self._held_out_tables(training, columns)
        rules = [_with_columns(table, columns) for table in tables]
        parts = self._parts(rules)
        guess = LabelGuess(first, columns, [row for rows in parts.values() for row in rows], self.needs)
        labels = guess.rule()
        notices += guess.notices + _repeats(parts, labels)
        used = list(dict.fromkeys(row.table for row in guess.rows))
        if alone := self._without_rows(guess.rows):
            detail = f"The images {listing(alone, 3)} have no label in {listing(used, 3)}, so they are left out."
            notices.append(Notice("images_without_labels", detail))
        notices += [notice for table in tables for notice in table.notices]
        chosen = [
            TablePart(tables=[rule for rule in rules if _may_hold(rule, split)], split=split, labels=labels)
            for split in parts
        ]
        return TableLabels(chosen[0], chosen[1] if len(chosen) > 1 else None, notices, {*used, *alone})

    @cached_property
    def _index(self) -> ImageIndex:
        return ImageIndex(self.album.outlines)

    def _split(self, member: str) -> str | None:
        return split_of_table(member, self._index)

    def _is_needed(self, member: str) -> bool:
        """Without such a table, the job would go on with other rows than the user meant."""
        split = self._split(member)
        return split == "val" or (_has_usual_name(member) and split != "test")

    def _training_tables(self) -> list[Table]:
        """Tables of one name in several folders belong together."""
        tables = self.tables
        for splits in (("train", None), ("val",), ("test",)):
            if found := [table for table in tables if table.rule.split in splits]:
                tables = found
                break
        tables = [table for table in tables if named_columns(table, self.needs)] or tables
        if len({filename_of(table.rule.member) for table in tables}) > 1:
            tables = [table for table in tables if _has_usual_name(table.rule.member)] or tables
        if len({filename_of(table.rule.member) for table in tables}) > 1:
            members = [table.rule.member for table in tables]
            offers = [Remedy.setting(f"Read {member}", "data.table", member) for member in members[:8]]
            detail = f"The labels could be in {listing(members)}. Set `data.table`."
            raise Refusal("ambiguous_target", detail, remedies=offers, setting="data.table")
        return tables

    def _held_out_tables(self, training: list[Table], columns: list[str]) -> list[Table]:
        """A test table often has no labels, and is then left out."""
        used = {table.rule.split for table in training}
        others = [table for table in self.tables if table.rule.split not in (*used, "train", None)]
        tables = [table for table in others if table.rule.split == "val"] or [
            table for table in others if all(column_called(name, table.records.columns) for name in columns)
        ]
        return [table for table in tables if _has_usual_name(table.rule.member)] or tables

    def _parts(self, rules: list[TableRule]) -> dict[str, list[Row]]:
        """Return the rows of the first two splits that have any."""
        parts: dict[str, list[Row]] = {}
        for split in _SPLITS:
            holding = [rule for rule in rules if _may_hold(rule, split)]
            rows = _read(holding, self.album, self._index, split)
            if split == "test" and parts and len({tuple(map(text_in, row.cells)) for row in rows}) < 2:
                break  # Its labels are withheld: all empty, or all -1.
            if rows:
                parts[split] = rows
            if len(parts) == 2:
                break
        if not parts:
            raise Refusal("empty_dataset", f"{rules[0].member!r} has no rows.")
        return parts

    def _without_rows(self, rows: Sequence[Row]) -> list[str]:
        """Return the images that lie among the labelled ones, and have no row."""
        named = {row.image for row in rows}
        folders = set(map(folder_of, named))
        return sorted(name for name in self.album.outlines.keys() - named if folder_of(name) in folders)


def _has_usual_name(member: str) -> bool:
    return _USUAL_STEM.fullmatch(PurePosixPath(member).stem.lower()) is not None


def _may_hold(rule: TableRule, split: str) -> bool:
    return bool(rule.split_column) or rule.splits_by_folder or (rule.split or "train") == split


def _with_columns(table: Table, columns: list[str]) -> TableRule:
    """Roboflow leaves out the column of a class that a split does not have."""
    member = table.rule.member
    own = [column_called(name, table.records.columns) for name in columns]
    if None in own and filename_of(member) != ROBOFLOW_TABLE:
        absent = [name for name, found in zip(columns, own, strict=True) if found is None]
        detail = f"{member!r} has no column {listing(absent)}. It has {listing(table.records.columns)}."
        raise Refusal("missing_target", detail)
    return table.rule.model_copy(update={"label_columns": own})


def _read(rules: Sequence[TableRule], album: Album, index: ImageIndex, split: str) -> list[Row]:
    files = side_files(album.archive, [rule.member for rule in rules])
    return [row for rule in rules for row in read_rows(rule, files[rule.member], index, split)]


def _repeats(parts: dict[str, list[Row]], labels: LabelRule) -> list[Notice]:
    """Refuse an image with two rows that differ, and warn of one whose rows agree."""
    rows = [row for rows in parts.values() for row in rows]
    first: dict[str, tuple[Row, object]] = {}
    repeats = []
    for row, value in zip(rows, labels.values_of(rows), strict=True):
        earlier, earlier_value = first.setdefault(row.image, (row, value))
        if earlier_value != value:
            fault = f"{row.image!r} has other labels than in {earlier.where}."
            raise row.refusal(f"{fault} Give each image one row, with all its labels.")
        if earlier is not row:
            repeats.append((earlier, row))
    twice = [pair for pair in repeats if pair[0].split == pair[1].split]
    leaked = [pair for pair in repeats if pair[0].split != pair[1].split]
    return [
        *_about_repeats("rows_repeated", twice, "repeat an image, which counts once"),
        *_about_repeats("validation_trained_on", leaked, "for validation name an image that is also trained on"),
    ]


def _about_repeats(code: str, pairs: list[tuple[Row, Row]], what: str) -> list[Notice]:
    if not pairs:
        return []
    earlier, row = pairs[0]
    return [Notice(code, f"Rows {what}: {row.image!r} is in {earlier.where} and {row.where} ({len(pairs):,} in all).")]
