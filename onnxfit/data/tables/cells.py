"""Reads numbers as people and spreadsheets write them: 1,234.5 and 1.234,5, (12), 45%, $3 and TRUE."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from onnxfit.core.arrays import Array

MISSING = frozenset(("", "-", "?", "na", "n/a", "#n/a", "nan", "null", "\\n", "#div/0!", "#value!", "#ref!", "#num!"))
TEXT_SHARE = 0.3
"""With a larger share of words among its cells, a column holds labels, and not numbers with slips."""
_SPACES = " \t\u00a0\u2009\u202f\u200b\ufeff"
_REWRITES = (
    (r"^='?\"?(.*?)\"?$|^'(.*)$", r"\1\2"),  # These keep a spreadsheet from changing a cell.
    ("[\u2212\u2013]", "-"),
    (f"^[$€£¥₹][{_SPACES}]*-$|^-[{_SPACES}]*[$€£¥₹]$", "0"),  # Excel's accounting format writes zero so.
    (f"[{_SPACES}]*[$€£¥₹][{_SPACES}]*", ""),
    (r"^\((.*)\)$|^([^-]+)-$", r"-\1\2"),
    ("(?i)^true$", "1"),
    ("(?i)^false$", "0"),
)
_GROUPING = f"{_SPACES}'\u2019"
_PLAIN = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"


def _pattern(decimal: str | None) -> str:
    """Return the pattern of a number with this decimal mark, and with any grouping of its digits."""
    mark, group = {".": (r"\.", ","), ",": (",", "."), None: (None, "")}[decimal]
    lakhs = r"|[1-9]\d?(,\d\d)+,\d{3}" if decimal == "." else ""
    whole = rf"(\d+|[1-9]\d{{0,2}}([{group}{_GROUPING}]\d{{3}})+{lakhs})"
    digits = rf"({whole}({mark}\d*)?|{mark}\d+)" if mark else whole
    return rf"^[+-]?{digits}([eE][+-]?\d+)?[{_SPACES}]*%?$"


def trimmed(cell: str) -> str:
    return cell.strip().strip(_SPACES)


def parse_numbers(cells: "pa.Array | Sequence[str]", decimal: str | None) -> Array:
    """Return the cells' values, with NaN for what is no number. Without a `decimal`, only whole numbers count."""
    texts = cells if isinstance(cells, pa.Array) else pa.array(cells, pa.string())
    if decimal == ".":
        with suppress(pa.ArrowInvalid):
            return np.asarray(texts.cast(pa.float64()).to_numpy(zero_copy_only=False))
    encoded = texts.dictionary_encode()  # The slow way is taken once for each different text.
    return np.asarray(_parse_spelled(encoded.dictionary, decimal)[encoded.indices.to_numpy()])


def _parse_spelled(texts: pa.Array, decimal: str | None) -> Array:
    texts = pc.utf8_trim(texts, f"{_SPACES}\r\n")
    for pattern, replacement in _REWRITES:
        texts = pc.replace_substring_regex(texts, pattern, replacement)
    valid = pc.match_substring_regex(texts, _pattern(decimal))
    percent = pc.ends_with(texts, "%")
    thousands_mark = "." if decimal == "," else ","
    texts = pc.replace_substring_regex(texts, f"[{thousands_mark}{_GROUPING}%]", "")
    texts = pc.replace_substring(texts, ",", ".")
    valid = pc.and_(valid, pc.match_substring_regex(texts, _PLAIN))
    numbers = pc.if_else(valid, texts, None).cast(pa.float64()).to_numpy(zero_copy_only=False)
    return np.asarray(numbers / np.where(percent.to_numpy(zero_copy_only=False), 100, 1))


def are_numbers(cells: Sequence[str]) -> Array:
    """Tell for each cell whether it is a number with either decimal mark."""
    return np.asarray(~np.isnan(parse_numbers(cells, ".")) | ~np.isnan(parse_numbers(cells, ",")))


def detect_decimal(cells: Array, delimiter: str, usual: str | None) -> str | None:
    """Return the decimal mark of a matrix of cells. `usual` decides where the cells do not.

    Return None if it stays open: 1.234 is a little over one in one country, and over a thousand in another.
    """
    flat = cells.ravel().tolist()

    def reads_with(mark: str) -> Array:
        return ~np.isnan(parse_numbers(flat, mark)).reshape(cells.shape)

    def contains(mark: str) -> Array:
        return np.array([mark in cell for cell in flat], bool).reshape(cells.shape)

    with_dot = reads_with(".")
    with_comma = reads_with(",")
    votes = {".": int((with_dot & ~with_comma).sum()), ",": int((with_comma & ~with_dot).sum())}
    if any(votes.values()):
        return max(votes, key=votes.__getitem__)
    if usual:
        return usual
    either_way = with_dot & with_comma
    dots = either_way & contains(".")
    commas = either_way & contains(",")
    is_mixed = (dots.any(axis=0) & (either_way & ~dots).any(axis=0)).any()  # A column has 950 beside 1.050.
    if commas.any() or (dots.any() and delimiter == ";") or (is_mixed and delimiter != ","):
        return None
    return "."
