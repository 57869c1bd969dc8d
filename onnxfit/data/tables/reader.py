"""A table as a dataset."""

from abc import abstractmethod
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any, Generic

import numpy as np
from pydantic import JsonValue

from onnxfit.config.data import DataConfig
from onnxfit.core.arrays import Array
from onnxfit.core.decided import Decided
from onnxfit.core.errors import Notice, Refusal, listing
from onnxfit.data import labels
from onnxfit.data.cache import check_room, converted, mapped
from onnxfit.data.dataset import Dataset, DecidedT, Needs, Reading
from onnxfit.data.examples import chunks
from onnxfit.data.reader import Reader
from onnxfit.data.tables.checks import check_for_totals, check_target
from onnxfit.data.tables.features import Spellings, check_header, check_input, coded_texts, spellings_for
from onnxfit.data.tables.names import folded
from onnxfit.data.tables.roles import Roles, assign_roles
from onnxfit.data.tables.sheet import Sheet

LISTED_LABELS = 100


class Selection(Decided):
    """The columns that make up one of the dataset's arrays."""

    name: str
    columns: list[int]
    """Indices among the sheet's fields."""
    spellings: Spellings | None = None
    """Set for an input that takes text."""


class TableDecision(Decided):
    layout: dict[str, JsonValue]
    """The JSON of the format's `layout_type`."""
    as_text: list[int]
    """The positions of columns that look like numbers, but hold the names of classes or categories."""
    names: list[str]
    """The name of each field."""
    inputs: list[Selection]
    targets: list[Selection]
    main_target: str | None


class TableReader(Reader, Generic[DecidedT]):
    """The base of every format of tables. A format finds its file's layout, and converts the file to a sheet."""

    layout_type: type[DecidedT]

    @abstractmethod
    def detect_layout(self, config: DataConfig, like: Dataset | None) -> DecidedT:
        """Work out where the table is in the file. `like` is the training data, if this is validation data."""

    @abstractmethod
    def sheet(self, layout: DecidedT, as_text: Collection[int]) -> Sheet:
        """Convert the table. The columns at the positions `as_text` hold labels, whatever they look like."""

    def describe(self, config: DataConfig, thorough: bool) -> dict[str, Any]:
        sheet = self.sheet(self.detect_layout(config, None), ())
        columns = [
            {
                "name": item.name,
                "type": "number" if item.labels is None else "text",
                "labels": sorted(item.labels) if item.labels and len(item.labels) <= LISTED_LABELS else None,
                "first_bad_row": item.fault[0] if item.fault and item.labels is None else None,
            }
            for item in sheet.fields
        ]
        return {"rows": len(sheet.numbers), "columns": columns}

    def decide(self, needs: Needs) -> tuple[TableDecision, list[Notice]]:
        layout = self.detect_layout(needs.config, needs.like)
        roles, as_text = self._assign_roles(layout, needs)
        if unread := _unread_texts(roles, needs):
            as_text = [*as_text, *unread]
            roles = replace(roles, sheet=_named_like(self.sheet(layout, as_text), needs.like))
        sheet = roles.sheet
        guessed_target = roles.main_target if roles.is_guessed else None
        inputs = []
        for entry in needs.inputs:
            columns = roles.inputs[entry.port.name]
            if len(needs.inputs) == 1 and "delimiter" in sheet.facts and needs.config.header is None:
                check_header(sheet, columns, entry)
            check_input(sheet, columns, entry, guessed_target, needs.as_deployed)
            inputs.append(Selection(name=entry.port.name, columns=columns, spellings=spellings_for(entry, columns)))
        _check_targets(roles, needs)
        check_for_totals(sheet, [column for columns in roles.inputs.values() for column in columns])

        # A target may have an input's name, and each array needs its own.
        keys = {name: f"{name} (target)" if name in roles.inputs else name for name in roles.targets}
        main_target = roles.main_target
        decision = TableDecision(
            layout=layout.model_dump(mode="json"),
            as_text=as_text,
            names=[item.name for item in sheet.fields],
            inputs=inputs,
            targets=[Selection(name=keys[name], columns=columns) for name, columns in roles.targets.items()],
            main_target=None if main_target is None else keys.get(main_target, main_target),
        )
        return decision, roles.notices + _notices(roles, needs.config)

    def read(self, reading: Reading) -> Dataset:
        decision = reading.decided_as(TableDecision)
        sheet = self.sheet(self.layout_type.model_validate(decision.layout), decision.as_text)
        dataset = Dataset(reading, {}, target=decision.main_target, choices=sheet.facts | _column_names(decision))
        for selection in decision.inputs:
            if selection.spellings is None:
                dataset.arrays[selection.name] = self._numbers(sheet, selection.columns)
            else:
                coded = coded_texts(sheet, selection.columns, selection.spellings)
                dataset.arrays[selection.name], dataset.categories[selection.name] = coded
        for selection in decision.targets:
            texts = sheet.labels_of(selection.columns)
            if texts is None:
                dataset.arrays[selection.name] = self._numbers(sheet, selection.columns)
            else:
                dataset.arrays[selection.name] = sheet.codes[selection.columns[0]]
                dataset.categories[selection.name] = texts
        return dataset

    def _assign_roles(self, layout: DecidedT, needs: Needs) -> tuple[Roles, list[int]]:
        """Return the roles, and the positions of the targets that had to be converted again as text."""
        roles = assign_roles(_named_like(self.sheet(layout, ()), needs.like), needs)
        class_names = needs.class_names or []
        if needs.as_deployed and labels.has_spelled_numerals(class_names):
            positions = [roles.sheet.fields[columns[0]].position for columns in roles.targets.values()]
            if len(positions) == 1:
                sheet = _named_like(self.sheet(layout, positions), needs.like)
                (texts,) = (item.labels or () for item in sheet.fields if item.position in positions)
                if set(texts) <= set(class_names):
                    return replace(roles, sheet=sheet), positions
        as_text = _unread_labels(roles, class_names)
        if not as_text:
            return roles, []
        again = assign_roles(_named_like(self.sheet(layout, as_text), needs.like), needs)
        if all(labels.are_numbers(item.labels or ()) for item in again.sheet.fields if item.position in as_text):
            return roles, []
        return again, as_text

    def _numbers(self, sheet: Sheet, columns: list[int]) -> Array:
        """Return a view of adjacent columns, or else a cached copy."""
        first = columns[0]
        if columns == list(range(first, first + len(columns))):
            return sheet.numbers[:, first : first + len(columns)]

        def gather(folder: Path) -> None:
            check_room(self.file, 8 * len(sheet.numbers) * len(columns))
            with (folder / "numbers").open("wb") as target:
                for _, chunk in chunks(sheet.numbers):
                    target.write(chunk[:, columns].tobytes())

        folder, _ = converted(self.file, [sheet.key, columns], gather)
        return mapped(folder / "numbers", np.float64, (len(sheet.numbers), len(columns)))


def _named_like(sheet: Sheet, like: Dataset | None) -> Sheet:
    """Give validation data the training data's column names, unless both files name theirs."""
    if like is None or (sheet.facts["header"] and like.choices.get("header")):
        return sheet
    names = like.choices.get("columns", ())
    if len(names) == len(sheet.fields):
        for item, name in zip(sheet.fields, names, strict=True):
            item.name = name
    return sheet


def _unread_labels(roles: Roles, class_names: list[str]) -> list[int]:
    """Return the positions of the targets that seemed to hold numbers, but may hold the names of known classes."""
    if not class_names:
        return []
    are_truths = not {"true", "false"}.isdisjoint(map(folded, class_names))
    positions = []
    for columns in roles.targets.values():
        item = roles.sheet.fields[columns[0]]
        has_word = item.fault is not None and item.fault[1] != ""
        if len(columns) == 1 and item.labels is None and (are_truths or has_word):
            positions.append(item.position)
    return positions


def _unread_texts(roles: Roles, needs: Needs) -> list[int]:
    """Return the positions of the columns that seemed to hold numbers, but that the model takes as text."""
    columns = [column for entry in needs.inputs if entry.port.takes_text for column in roles.inputs[entry.port.name]]
    fields = [roles.sheet.fields[column] for column in columns]
    return [item.position for item in fields if item.labels is None]


def _check_targets(roles: Roles, needs: Needs) -> None:
    """Refuse unusable targets, or drop them from the roles if the job works without."""
    try:
        for columns in roles.targets.values():
            check_target(roles.sheet, columns, needs.class_names or [], needs.config.header)
    except Refusal as refusal:
        # A row that may be a header puts the features in doubt too.
        if needs.labelled or needs.like or refusal.code == "ambiguous_header":
            raise
        roles.targets = {}
        roles.main_target = None
        roles.notices.append(Notice("labels_unused", f"The job has no metrics. {refusal.detail}"))


def _notices(roles: Roles, config: DataConfig) -> list[Notice]:
    sheet = roles.sheet
    notices = []
    if skipped := sheet.facts.get("skipped_rows"):
        detail = f"The rows {listing(skipped)} are taken for a title, units, totals or notes, and left out."
        notices.append(Notice("rows_skipped", detail))
    texts = [text for columns in roles.targets.values() for text in sheet.labels_of(columns) or ()]
    foreign = [text for text in texts if not text.isascii()]
    if foreign and sheet.facts.get("encoding") == "cp1252" and not config.encoding:
        detail = f"The file is taken to be Windows-1252. If {listing(foreign, 3)} look wrong, set `data.encoding`."
        notices.append(Notice("encoding_guessed", detail))
    return notices


def _column_names(decision: TableDecision) -> dict[str, list[str] | None]:
    """Return the names of all columns, of a lone input's, and of the main target's."""
    found: dict[str, list[str] | None] = {"columns": decision.names, "features": None, "target": None}
    if len(decision.inputs) == 1:
        found["features"] = [decision.names[column] for column in decision.inputs[0].columns]
    for selection in decision.targets:
        if selection.name == decision.main_target:
            found["target"] = [decision.names[column] for column in selection.columns]
    return found
