"""A table as a dataset."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from onnxfit.arrays import Array
from onnxfit.data.cache import check_room, converted, mapped
from onnxfit.data.config import DataConfig
from onnxfit.data.dataset import Dataset, Needs
from onnxfit.data.table import chunks, first_offender
from onnxfit.data.tables.cells import MISSING, are_numbers
from onnxfit.data.tables.delimited import read_delimited
from onnxfit.data.tables.parquet import read_parquet
from onnxfit.data.tables.roles import Roles
from onnxfit.data.tables.sheet import MAX_LABELS, Field, Sheet, load_sheet
from onnxfit.errors import Notice, Refusal, listing
from onnxfit.spec import DatasetFile

_LISTED_LABELS = 100
_RARE_BESIDE = 5


@dataclass
class TableSource:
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
        sheet = self._sheet()
        if (
            needs.like
            and not sheet.facts["header"]
            and len(names := needs.like.choices.get("columns", ())) == len(sheet.fields)
        ):
            for item, name in zip(sheet.fields, names, strict=True):
                item.name = name
            sheet.facts["header"] = needs.like.choices["header"]
        roles = Roles(sheet, needs).assign()
        if needs.class_names and (mixed := self._mixed_labels(roles)):
            roles = Roles(sheet := self._sheet(as_text=mixed), needs).assign()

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
                remedy = " If the column holds the names of classes, list them in `data.classes`."
                dataset.arrays[key] = self._numbers(sheet, indices, remedy)
        dataset.choices = sheet.facts | {
            "columns": [item.name for item in sheet.fields],
            "features": roles.names(next(iter(roles.inputs.values()))) if len(roles.inputs) == 1 else None,
            "target": roles.names(roles.targets[roles.main_target]) if roles.main_target in roles.targets else None,
        }
        if skipped := sheet.facts.get("skipped_rows"):
            detail = f"The rows {listing(skipped)} are taken for a title, units, totals or notes, and left out."
            dataset.notices.append(Notice("rows_skipped", detail))
        return dataset

    def _sheet(self, as_text: Collection[int] = ()) -> Sheet:
        config = self.config
        if self.format == "parquet":
            return load_sheet(self.file, ["sheet", list(as_text)], lambda: read_parquet(self.file, as_text))
        given = [*(config.target if isinstance(config.target, list) else [config.target]), *(config.features or ())]
        names = [name for name in given if isinstance(name, str)]
        return read_delimited(self.file, config, names, as_text)

    @staticmethod
    def _mixed_labels(roles: Roles) -> list[int]:
        """The target's position, if it seemed to hold numbers, but some are the names of classes."""
        fields = [roles.sheet.fields[indices[0]] for indices in roles.targets.values() if len(indices) == 1]
        return [item.position for item in fields if item.labels is None and item.fault and item.fault[1]]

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
    with_mark = f" with the decimal mark {mark!r}" if mark and {".", ","} & set(text) and are_numbers([text])[0] else ""
    return Refusal("invalid_value", f"{place} holds {text!r}, which is not a usable number{with_mark}.{remedy}")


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
    if not sheet.facts["header"] and header is None and len(labels) > 2 and labels[0] not in known:
        counts = np.bincount(codes)
        if counts[0] == 1 and counts[1:].min() >= _RARE_BESIDE and labels[0].lower() not in map(str.lower, labels[1:]):
            detail = f"Row {sheet.row_numbers[0]} alone has the label {labels[0]!r}, so it may name the columns."
            raise Refusal("ambiguous_header", f"{detail} Set `data.header` to true or false.")
