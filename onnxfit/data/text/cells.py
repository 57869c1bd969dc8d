"""Reads a record's value as a text, a list, a number or a label. A refusal names the line and the column."""

import ast
import math
import re
from contextlib import suppress
from typing import Any

from onnxfit.core.errors import Refusal
from onnxfit.core.unicode import valid_text
from onnxfit.data.records.reader import Record

_LIST_ITEM = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[^\s,]+""")
_WHOLE = re.compile(r"(-?\d+)\.0*")
_TRUTHS = {"false": 0.0, "true": 1.0}


def bad_cell(record: Record, column: str, problem: str) -> Refusal:
    return Refusal("invalid_value", f"In {record.place}, {column!r} {problem}.", upload="dataset")


def text_in(record: Record, column: str) -> str:
    value = _present(record, column)
    if isinstance(value, list | dict | bytes):
        raise bad_cell(record, column, f"is not a text: {value!r:.60}")
    return str(value)


def number_in(record: Record, column: str) -> float:
    value = _present(record, column)
    if (number := as_number(value)) is None:
        raise bad_cell(record, column, f"is not a plain number: {value!r:.60}")
    return number


def label_in(record: Record, column: str) -> str:
    if label := as_label(text_in(record, column)):
        return label
    raise bad_cell(record, column, "is empty")


def list_in(record: Record, column: str, separator: str | None = None) -> list[Any]:
    """A text that is not written as a list is split at the separator, or else at white space."""
    value = _present(record, column)
    if (items := as_list(value)) is not None:
        return items
    return [item for item in text_in(record, column).split(separator) if item.strip()]


def as_number(value: object) -> float | None:
    """A spreadsheet may have written a decimal comma, and a report a true minus sign."""
    if isinstance(value, str) and value.lower() in _TRUTHS:
        return _TRUTHS[value.lower()]
    if isinstance(value, str | int | float):
        with suppress(ValueError, OverflowError):
            number = float(value.replace(",", ".").replace("\u2212", "-") if isinstance(value, str) else value)
            return number if math.isfinite(number) else None
    return None


def as_label(value: object) -> str:
    """pandas writes the label 1 as 1.0, once its column has had a gap."""
    text = str(value).strip()
    return whole[1] if (whole := _WHOLE.fullmatch(text)) else text


def as_list(value: object) -> list[Any] | None:
    """A table's cell holds a list as JSON, Python or NumPy prints it."""
    if isinstance(value, list):
        return value
    if not (isinstance(value, str) and value.startswith("[") and value.endswith("]")):
        return None
    try:
        items = _LIST_ITEM.findall(value[1:-1])
        return [_unquoted(item) if item[0] in "'\"" else item for item in items]
    except (SyntaxError, ValueError):
        return None


def _unquoted(item: str) -> str:
    # JSON writes a rare character as two surrogates, which UTF-16 joins again.
    text: str = ast.literal_eval(item)
    return valid_text(text.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))


def _present(record: Record, column: str) -> Any:
    value = record.values.get(column)
    if value is None or (isinstance(value, float) and math.isnan(value)):
        raise bad_cell(record, column, "is missing")
    return value
