"""Turns the label cells of a table's rows into targets, as it was decided."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from onnxfit.core.arrays import Array
from onnxfit.core.decided import Decided
from onnxfit.core.errors import listing
from onnxfit.data.images.parts import Part
from onnxfit.data.images.table_rows import Row
from onnxfit.data.tables.cells import parse_numbers, trimmed
from onnxfit.data.tables.names import folded
from onnxfit.data.text.cells import as_label, as_list

Kind = Literal["class", "labels", "amounts"]
"""What an image has: one class, any number of labels, or one or several numbers."""

FLAGS = {"0": False, "false": False, "no": False, "1": True, "true": True, "yes": True}


class RecordedLabels(Decided):
    """What a result's metadata says of its table, so that the next job reads one alike."""

    columns: list[str]
    kind: Kind
    separator: str | None = None


class LabelRule(RecordedLabels):
    form: Literal["name", "names", "flags", "numbers"]
    """What the cells hold. Flags and numbers are in several columns, or in a list."""
    decimal: str = "."
    are_signs: bool = False
    """The flags are -1 and 1."""
    numbered: list[str] = []
    """The class of each flag, or of each number that stands for one."""
    classes: list[str] | None = None
    """In the order of the outputs, where the table has an order or the images have several labels."""
    are_positions: bool = False
    """A class is a number, which counts the model's outputs."""

    def describe(self) -> dict[str, object]:
        return self.model_dump(include=set(RecordedLabels.model_fields), exclude_none=True)

    def names_in(self, row: Row) -> list[str]:
        if self.form == "flags":
            return self._flagged(row)
        (cell,) = row.cells
        items = items_in(cell, self.separator) if self.form == "names" else [text_in(cell)]
        names = [self._named(item) for item in items if item]
        if self.form == "name" and not names:
            cure = "Fill it in, or remove the row. If an image may have no label, set `data.label_separator`."
            raise row.refusal(f"{self.columns[0]!r} is empty. {cure}")
        return list(dict.fromkeys(names))

    def values_of(self, rows: Sequence[Row]) -> list[object]:
        """Return what each row says, in a form that shows whether two rows agree."""
        if self.form == "numbers":
            return list(self._numbers(rows).tolist())
        return [sorted(map(folded, self.names_in(row))) for row in rows]

    def part(self, rows: Sequence[Row]) -> Part:
        """The images come in the order that folders would give them."""
        rows = sorted(rows, key=lambda row: row.image)
        if self.kind == "amounts":
            return Part([row.image for row in rows], targets=self._numbers(rows))
        if self.kind == "labels":
            return Part([row.image for row in rows], targets=self._matrix(rows), class_names=self.classes)
        labelled = sorted((self._class_of(row), row.image) for row in rows)
        images = [image for _, image in labelled]
        labels = [label for label, _ in labelled]
        positions = np.array(list(map(int, labels))) if self.are_positions else None
        return Part(images, labels=labels, targets=positions, class_names=self.classes)

    def _named(self, label: str) -> str:
        is_numbered = label.isascii() and label.isdigit() and len(label) < 10 and int(label) < len(self.numbered)
        return self.numbered[int(label)] if is_numbered else label

    def _flagged(self, row: Row) -> list[str]:
        texts = ["0" if self.are_signs and text == "-1" else text for text in spread(row)]
        if len(texts) != len(self.numbered):
            raise row.refusal(f"{listing(self.columns)} has {len(texts)} values, and not {len(self.numbered)}.")
        for name, text in zip(self.numbered, texts, strict=True):
            if text.lower() not in FLAGS:
                raise row.refusal(f"{name!r} {_holds(text)}, and not 0 or 1.")
        return [name for name, text in zip(self.numbered, texts, strict=True) if FLAGS[text.lower()]]

    def _class_of(self, row: Row) -> str:
        names = self.names_in(row)
        if len(names) != 1:
            raise row.refusal(f"the image has {len(names)} labels, but the training images have one class each.")
        return names[0]

    def _matrix(self, rows: Sequence[Row]) -> Array:
        classes = self.classes or []
        columns = {folded(name): column for column, name in enumerate(classes)}
        columns |= {name: column for column, name in enumerate(classes)}
        matrix = np.zeros((len(rows), len(classes)), np.uint8)
        for position, row in enumerate(rows):
            for name in self.names_in(row):
                matrix[position, columns[name if name in columns else folded(name)]] = 1
        return matrix

    def _numbers(self, rows: Sequence[Row]) -> Array:
        texts = [spread(row) for row in rows]
        width = len(self.columns) if len(self.columns) > 1 else max(1, len(texts[0]))
        for row, values in zip(rows, texts, strict=True):
            if len(values) != width:
                raise row.refusal(f"{listing(self.columns)} has {len(values)} values, and not {width}.")
        numbers = parse_numbers([text for values in texts for text in values], self.decimal).reshape(-1, width)
        if len(bad := np.argwhere(~(np.abs(numbers) <= np.finfo(np.float32).max))):
            position, column = bad[0]
            name = self.columns[column if len(self.columns) > 1 else 0]
            raise rows[position].refusal(f"{name!r} {_holds(texts[position][column])}, and not a number.")
        return numbers[:, 0] if width == 1 else numbers


def text_in(cell: object) -> str:
    """A gap is the empty text. A no-break space, which nobody sees, must not make a class of its own."""
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return ""
    return as_label(trimmed(str(cell)).replace("\xa0", " "))


def list_in(cell: object) -> list[str] | None:
    items = as_list(trimmed(cell) if isinstance(cell, str) else cell)
    return None if items is None else [text_in(item) for item in items]


def items_in(cell: object, separator: str | None) -> list[str]:
    if (items := list_in(cell)) is not None:
        return items
    text = text_in(cell)
    parts = text.split(None if separator == " " else separator) if separator else [text]
    return [item for item in map(text_in, parts) if item]


def spread(row: Row) -> list[str]:
    """Return the values of several columns, or of the one list."""
    items = list_in(row.cells[0]) if len(row.cells) == 1 else None
    return [text_in(cell) for cell in row.cells] if items is None else items


def _holds(text: str) -> str:
    return f"holds {text!r:.60}" if text else "is empty"
