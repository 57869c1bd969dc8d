"""A table as a dataset."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from onnxfit.config.data import DataConfig
from onnxfit.core.arrays import Array
from onnxfit.core.errors import Notice, Refusal, listing
from onnxfit.core.uploads import DatasetFile
from onnxfit.data.cache import check_room, converted, mapped
from onnxfit.data.dataset import Dataset, Needs
from onnxfit.data.examples import chunks, first_offender
from onnxfit.data.labels import are_numbers as are_indices
from onnxfit.data.tables.cells import MISSING, are_numbers, parse_numbers
from onnxfit.data.tables.delimited import read_delimited
from onnxfit.data.tables.names import folded
from onnxfit.data.tables.parquet import read_parquet
from onnxfit.data.tables.roles import Roles
from onnxfit.data.tables.sheet import MAX_LABELS, Field, Sheet, load_sheet

_CLASSES_REMEDY = " If the column holds the names of classes, list them in `data.classes`."
_LISTED_LABELS = 100
_RARE_BESIDE = 5
_LEAST_SUMMED_ROWS, _SAMPLE_ROWS = 4, 1000
_FEW_ROWS = 8
"""In a table this small, each row may be a class of its own."""


@dataclass
class TableReader:
    file: DatasetFile
    format: str
    config: DataConfig

    def describe(self, thorough: bool) -> dict[str, Any]:
        sheet = self._sheet()
        columns = [
            {
                "name": item.name,
                "type": "number" if item.labels is None else "text",
                "labels": sorted(item.labels) if item.labels and len(item.labels) <= _LISTED_LABELS else None,
                "first_bad_row": item.fault[0] if item.fault and item.labels is None else None,
            }
            for item in sheet.fields
        ]
        return {"format": self.format, "rows": len(sheet.numbers), "columns": columns}

    def read(self, needs: Needs) -> Dataset:
        roles = Roles(self._sheet_like(needs), needs).assign()
        if as_text := _unread_labels(roles):
            again = Roles(self._sheet_like(needs, as_text), needs).assign()
            if not all(are_indices(item.labels or ()) for item in again.sheet.fields if item.position in as_text):
                roles = again
        sheet = roles.sheet
        dataset = Dataset(self.format, {}, target=roles.main_target, notices=roles.notices)
        for name, indices in roles.inputs.items():
            dataset.arrays[name] = self._numbers(sheet, indices, _feature_remedy(roles))
        for name, indices in roles.targets.items():
            key = f"{name} (target)" if name in roles.inputs else name
            dataset.target = key if name == roles.main_target else dataset.target
            if len(indices) == 1 and (labels := sheet.fields[indices[0]].labels) is not None:
                _check_labels(sheet, indices[0], needs.class_names or [], self.config.header)
                dataset.arrays[key], dataset.categories[key] = sheet.codes[indices[0]], labels
            else:
                dataset.arrays[key] = self._numbers(sheet, indices, _CLASSES_REMEDY)
        _check_for_totals(sheet, [index for indices in roles.inputs.values() for index in indices])
        dataset.choices = sheet.facts | {
            "columns": [item.name for item in sheet.fields],
            "features": roles.names(next(iter(roles.inputs.values()))) if len(roles.inputs) == 1 else None,
            "target": roles.names(roles.targets[roles.main_target]) if roles.main_target in roles.targets else None,
        }
        if skipped := sheet.facts.get("skipped_rows"):
            detail = f"The rows {listing(skipped)} are taken for a title, units, totals or notes, and left out."
            dataset.notices.append(Notice("rows_skipped", detail))
        foreign = [text for texts in dataset.categories.values() for text in texts if not text.isascii()]
        if foreign and sheet.facts.get("encoding") == "cp1252" and not self.config.encoding:
            detail = f"The file is taken to be Windows-1252. If {listing(foreign, 3)} look wrong, set `data.encoding`."
            dataset.notices.append(Notice("encoding_guessed", detail))
        return dataset

    def _sheet_like(self, needs: Needs, as_text: Collection[int] = ()) -> Sheet:
        """Validation data has the training data's columns, unless both name theirs."""
        like = needs.like.choices if needs.like else {}
        sheet = self._sheet(as_text, like)
        if not (sheet.facts["header"] and like.get("header")) and len(like.get("columns", ())) == len(sheet.fields):
            for item, name in zip(sheet.fields, like["columns"], strict=True):
                item.name = name
        return sheet

    def _sheet(self, as_text: Collection[int] = (), like: dict[str, Any] | None = None) -> Sheet:
        config = self.config
        if self.format == "parquet":
            return load_sheet(self.file, ["sheet", list(as_text)], lambda: read_parquet(self.file, as_text))
        given = [*(config.target if isinstance(config.target, list) else [config.target]), *(config.features or ())]
        names = [name for name in given if isinstance(name, str)]
        return read_delimited(self.file, config, names, as_text, like or {})

    def _numbers(self, sheet: Sheet, indices: list[int], remedy: str) -> Array:
        faulty = [(item.fault, item) for index in indices if (item := sheet.fields[index]).fault]
        if faulty:
            (row, text), item = min(faulty, key=lambda pair: pair[0])
            raise _bad_cell(sheet, item, row, text, remedy)
        if indices == list(range(indices[0], indices[0] + len(indices))):
            return sheet.numbers[:, indices[0] : indices[-1] + 1]

        def gather(folder: Path) -> None:
            check_room(self.file, 8 * len(sheet.numbers) * len(indices))
            with (folder / "numbers").open("wb") as target:
                for _, chunk in chunks(sheet.numbers):
                    target.write(chunk[:, indices].tobytes())

        folder, _ = converted(self.file, [sheet.key, indices], gather)
        return mapped(folder / "numbers", np.float64, (len(sheet.numbers), len(indices)))


def _unread_labels(roles: Roles) -> list[int]:
    """The targets' positions, if they seemed to hold numbers, but may hold the names of known classes."""
    names = roles.needs.class_names or []
    are_truths = {"true", "false"} & set(map(folded, names))
    fields = [roles.sheet.fields[indices[0]] for indices in roles.targets.values() if len(indices) == 1 and names]
    return [item.position for item in fields if item.labels is None and (are_truths or (item.fault and item.fault[1]))]


def _check_for_totals(sheet: Sheet, features: list[int]) -> None:
    """A spreadsheet's row of sums need not have a caption."""
    above, last = sheet.numbers[:-1], sheet.numbers[-1, features]
    if len(above) < _LEAST_SUMMED_ROWS or np.count_nonzero(last) < 2:
        return
    stands_out = (np.abs(last) > np.abs(above[:_SAMPLE_ROWS, features]).max(axis=0)).any()
    if stands_out and np.allclose(last, sum(chunk[:, features].sum(axis=0) for _, chunk in chunks(above)), rtol=1e-3):
        raise Refusal("invalid_value", f"Row {sheet.row_numbers[-1]} holds the sums of the rows above it. Remove it.")


def _feature_remedy(roles: Roles) -> str:
    target = f" The target was taken to be {roles.main_target!r}; `data.target` sets it." if roles.is_guessed else ""
    return f" Correct it, or leave the column out of `data.features`.{target}"


def _bad_cell(sheet: Sheet, item: Field, row: int, text: str, remedy: str) -> Refusal:
    place = f"Row {row}, {item.title}"
    if text.lower() in MISSING:
        what = f"holds {text!r}" if text else "is empty"
        return Refusal("invalid_value", f"{place} {what}. Fill in the value, or remove the row.")
    if sheet.facts.get("decimal", ".") is None and are_numbers([text])[0]:
        detail = f"{place} holds {text!r}, and the file does not show whether that mark is the decimal one."
        return Refusal("ambiguous_number", f'{detail} Set `data.decimal` to "." or ",".')
    if row == sheet.row_numbers[0] and not sheet.facts["header"]:
        remedy += " If this row names the columns, set `data.header` to true."
    mark = sheet.facts.get("decimal")
    if mark and {".", ","} & set(text) and are_numbers([text])[0] and np.isnan(parse_numbers([text], mark)[0]):
        detail = f"{place} holds {text!r}, which is not a number with the decimal mark {mark!r}."
        return Refusal("invalid_value", f"{detail} Correct it, or set `data.decimal`.")
    return Refusal("invalid_value", f"{place} holds {text!r}, which is not a usable number.{remedy}")


def _check_labels(sheet: Sheet, index: int, known: list[str], header: bool | None) -> None:
    item, codes = sheet.fields[index], sheet.codes[index]
    labels = item.labels or []
    if len(labels) >= MAX_LABELS:
        raise Refusal(
            "invalid_value", f"The target, {item.title}, holds over {MAX_LABELS:,} labels. Set `data.target`."
        )
    bad = [code for code, text in enumerate(labels) if (text.lower() in MISSING and text not in known) or "\n" in text]
    if bad and (found := first_offender(codes, lambda chunk: np.isin(chunk, bad))):
        text = labels[int(found[1])]
        what = f"holds {text[:60]!r}. If that is a class, list it in `data.classes`" if text else "is empty"
        raise Refusal(
            "invalid_value", f"Row {sheet.row_numbers[found[0]]}, {item.title} {what}. Each row needs a label."
        )
    fractions = [text for text in labels if {".", ","} & set(text)]
    if not known and item.fault and 2 * are_numbers(fractions).sum() >= len(labels):
        raise _bad_cell(sheet, item, *item.fault, _CLASSES_REMEDY)
    if not known and len(labels) == len(codes) > _FEW_ROWS:
        detail = f"The target, {item.title}, has another text in every row, such as {labels[0][:60]!r}."
        raise Refusal(
            "invalid_value", f"{detail} Save amounts as plain numbers, or set `data.target`.{_CLASSES_REMEDY}"
        )
    if not sheet.facts["header"] and header is None and len(labels) > 2 and labels[0] not in known:
        counts = np.bincount(codes)
        if counts[0] == 1 and counts[1:].min() >= _RARE_BESIDE and labels[0].lower() not in map(str.lower, labels[1:]):
            detail = f"Row {sheet.row_numbers[0]} alone has the label {labels[0]!r}, so it may name the columns."
            raise Refusal("ambiguous_header", f"{detail} Set `data.header` to true or false.")
