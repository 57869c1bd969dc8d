"""The files of a prediction. Each is written batch by batch, so memory does not grow with the dataset."""

import csv
import json
import math
import re
import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Literal, Protocol

import numpy as np

from onnxfit.core.arrays import Array, Shape
from onnxfit.core.decided import Decided
from onnxfit.core.errors import Problem
from onnxfit.core.json_safe import json_safe
from onnxfit.objectives.own_label import label_texts

Meaning = Literal["label", "class", "binary", "labels", "amounts"]
"""The model's own label; one score a class; one score for two classes; one score for each of several labels; values."""
Results = dict[str, Any]

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


class Prediction(Decided):
    """Where the column `prediction` comes from."""

    output: str
    meaning: Meaning
    scores: str | None
    """The output whose columns are named after the classes."""
    class_names: list[str]
    renamed: dict[str, str] = {}
    """The class name of each of the model's own labels."""
    threshold: float = 0

    def texts(self, values: Array) -> list[str]:
        """Return each row's class. `values` has one flat row for each."""
        names = self.class_names
        match self.meaning:
            case "label":
                return [self.renamed.get(label, label) for label in label_texts(values)]
            case "binary":
                return [names[int(is_positive)] for is_positive in values[:, 0] > self.threshold]
            case "labels":
                return [";".join(names[index] for index in np.flatnonzero(row)) for row in values > self.threshold]
        return [names[index] for index in values.argmax(axis=1)]


class Layout(Decided):
    shapes: dict[str, Shape]
    """Of one row, for the outputs that have one shape for all rows."""
    prediction: Prediction | None
    columns: list[str]
    """The outputs in predictions.csv."""
    arrays: list[str]
    """Those in predictions.npz."""
    lists: list[str]
    """Those in predictions.json."""

    @property
    def outputs(self) -> list[str]:
        return [*self.columns, *self.arrays, *self.lists]

    def check(self, results: Results) -> None:
        for name, shape in self.shapes.items():
            if results[name].shape[1:] != shape:
                shapes = f"{list(shape)} for the first rows, and {list(results[name].shape[1:])} for a later one"
                raise Problem("model_does_not_run", f"Output {name!r} has the shape {shapes}.")

    def undefined_rows(self, results: Results) -> Array:
        """Return for each row whether one of its outputs holds a NaN."""
        return np.asarray(np.any([_has_nan(results[name]) for name in self.shapes], axis=0))


class Writer(Protocol):
    path: Path

    def write(self, rows: range, results: Results) -> None: ...

    def close(self) -> None: ...


def open_writers(layout: Layout, folder: Path, total: int, row_names: Sequence[str] | None) -> list[Writer]:
    writers: list[Writer] = []
    if layout.columns or layout.prediction:
        writers.append(_CsvWriter(layout, folder, row_names))
    if layout.arrays:
        writers.append(_NpzWriter(layout, folder, total, row_names))
    if layout.lists:
        writers.append(_JsonWriter(layout, folder, row_names))
    return writers


def as_text(name: str) -> str:
    """A spreadsheet would run a cell that starts like a formula. An apostrophe in front makes it text."""
    return f"'{name}" if _FORMULA.match(name) and not _NUMBER.fullmatch(name) else name


def write_texts(folder: Path, texts: Iterable[str]) -> Path:
    """Write a table of one text a row. They may be in any script, so it has the byte order mark that Excel needs."""
    path = folder / "predictions.csv"
    with path.open("w", encoding="utf-8-sig", errors="replace", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["row", "prediction"])
        writer.writerows(enumerate(map(as_text, texts)))
    return path


class _CsvWriter:
    def __init__(self, layout: Layout, folder: Path, row_names: Sequence[str] | None) -> None:
        self.path = folder / "predictions.csv"
        self._layout = layout
        self._row_names = row_names
        prediction = layout.prediction
        self._has_classes = prediction is not None and prediction.meaning != "amounts"
        first = (prediction.scores or prediction.output) if prediction else None
        shown = [name for name in layout.columns if not self._is_the_label(name)]
        self._columns = sorted(shown, key=lambda name: name != first)

        header = ["file" if row_names else "row"]
        if self._has_classes:
            header.append("prediction")
        header += [as_text(title) for name in self._columns for title in self._titles(name)]
        # Excel reads UTF-8 only behind a byte order mark, which other readers trip over. So plain ASCII gets none.
        names = [*header, *(row_names or ()), *(prediction.class_names if prediction else ())]
        encoding = "utf-8" if all(name.isascii() for name in names) else "utf-8-sig"
        self._file = self.path.open("w", encoding=encoding, errors="replace", newline="")
        self._writer = csv.writer(self._file)
        self._writer.writerow(header)

    def write(self, rows: range, results: Results) -> None:
        cells = [[as_text(self._row_names[row]) if self._row_names else str(row)] for row in rows]
        if self._has_classes and (prediction := self._layout.prediction):
            values = _flat(results[prediction.output])
            has_no_answer = _has_nan(values)
            for row, text, is_blank in zip(cells, prediction.texts(values), has_no_answer, strict=True):
                row.append("" if is_blank else as_text(text))
        for name in self._columns:
            values = _flat(results[name])
            for row, texts in zip(cells, values.astype(str).tolist(), strict=True):
                row += map(as_text, texts) if values.dtype.kind == "O" else texts
        self._writer.writerows(cells)

    def close(self) -> None:
        self._file.close()

    def _is_the_label(self, output: str) -> bool:
        prediction = self._layout.prediction
        is_single = math.prod(self._layout.shapes[output]) == 1
        return prediction is not None and prediction.meaning == "label" and prediction.output == output and is_single

    def _titles(self, output: str) -> list[str]:
        prediction = self._layout.prediction
        size = math.prod(self._layout.shapes[output])
        if prediction and output == prediction.scores:
            return ["score"] if size == 1 else [f"score_{name}" for name in prediction.class_names]
        title = f"output_{output}" if output in ("file", "row", "prediction") else output
        if prediction and output == prediction.output and not self._has_classes:
            title = "prediction"
        return [title] if size == 1 else [f"{title}_{index}" for index in range(size)]


class _NpzWriter:
    """A zip takes one member at a time, so each array grows in a file of its own until the end."""

    def __init__(self, layout: Layout, folder: Path, total: int, row_names: Sequence[str] | None) -> None:
        self.path = folder / "predictions.npz"
        self._total = total
        self._row_names = row_names
        self._parts = {name: folder / f"array{index}.npy" for index, name in enumerate(layout.arrays)}

    def write(self, rows: range, results: Results) -> None:
        for name, path in self._parts.items():
            values = results[name]
            with path.open("ab") as file:
                if rows.start == 0:
                    header = {"descr": values.dtype.str, "fortran_order": False}
                    np.lib.format.write_array_header_1_0(file, header | {"shape": (self._total, *values.shape[1:])})
                file.write(values.tobytes())
        if rows.stop == self._total:
            self._pack()

    def close(self) -> None:
        for path in self._parts.values():
            path.unlink(missing_ok=True)

    def _pack(self) -> None:
        with zipfile.ZipFile(self.path, "w") as archive:
            for name, path in self._parts.items():
                archive.write(path, f"{name}.npy")
            if self._row_names and "file" not in self._parts:
                with archive.open("file.npy", "w", force_zip64=True) as member:
                    np.save(member, np.array(self._row_names))


class _JsonWriter:
    """A list with an object for each row."""

    def __init__(self, layout: Layout, folder: Path, row_names: Sequence[str] | None) -> None:
        self.path = folder / "predictions.json"
        self._layout = layout
        self._row_names = row_names
        self._file = self.path.open("w")
        self._file.write("[")

    def write(self, rows: range, results: Results) -> None:
        for position, row in enumerate(rows):
            entry: dict[str, Any] = {"file": self._row_names[row]} if self._row_names else {"row": row}
            entry["outputs"] = {
                name: _plain(results[name][position] if name in self._layout.shapes else results[name])
                for name in self._layout.lists
            }
            self._file.write(("\n" if row == 0 else ",\n") + json.dumps(json_safe(entry)))

    def close(self) -> None:
        self._file.write("\n]\n")
        self._file.close()


def _flat(values: Array) -> Array:
    return values.reshape(len(values), -1)


def _has_nan(values: Array) -> Array:
    if values.dtype.kind != "f":
        return np.zeros(len(values), bool)
    return np.asarray(np.isnan(_flat(values)).any(axis=1))


def _plain(result: Any) -> Any:
    if isinstance(result, list):  # a sequence
        return [_plain(item) for item in result]
    return result.tolist() if isinstance(result, np.ndarray) else result
