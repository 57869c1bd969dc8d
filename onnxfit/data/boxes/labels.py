"""An image's boxes as its file states them, before they are checked."""

import math
import unicodedata
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from onnxfit.core.errors import Refusal
from onnxfit.core.unicode import valid_text

Corners = tuple[float, float, float, float]
MAX_CLASSES = 100_000


class Label(NamedTuple):
    corners: Corners
    class_name: str
    spot: str
    """Where its file has it, such as `line 3`."""
    is_crowd: bool = False
    is_polygon: bool = False
    is_rotated: bool = False
    """Its corners are those of the box around it, which may well leave the image."""

    def rotated(self, degrees: float) -> "Label":
        """CVAT writes a rotated box as it was before its turn about its centre, and the angle beside it."""
        left, top, right, bottom = self.corners
        if degrees % 180 == 0 or right <= left or bottom <= top:
            return self
        cos, sin = abs(math.cos(math.radians(degrees))), abs(math.sin(math.radians(degrees)))
        x, y, across, down = (left + right) / 2, (top + bottom) / 2, (right - left) / 2, (bottom - top) / 2
        across, down = across * cos + down * sin, across * sin + down * cos
        return self._replace(corners=(x - across, y - down, x + across, y + down), is_rotated=True)


@dataclass
class LabelledImage:
    name: str
    file: str | None = None
    """The file with its labels, if it has one."""
    labels: list[Label] = field(default_factory=list)
    in_shares: bool = False
    """The corners are shares of the image's sides, not pixels."""
    stated_size: tuple[float, float] | None = None
    """The height and width that the file gives."""
    id: int | str | None = None


def at(file: str | None, spot: str) -> str:
    return f"{file!r}, {spot}"


def flaw(file: str | None, spot: str, detail: str) -> Refusal:
    return Refusal("invalid_dataset", f"{at(file, spot)}: {detail}")


def shown(value: object) -> str:
    """Quote a value from a file, which may be of any length and depth."""
    if isinstance(value, list | dict):
        return "a list" if isinstance(value, list) else "an object"
    text = repr(value)
    return text if len(text) <= 120 else f"{text[:120]}…"


def as_name(text: str) -> str:
    """Return a class's name with composed accents and plain spaces, so that what looks the same is the same."""
    return " ".join(unicodedata.normalize("NFC", valid_text(text)).split())


def as_number(value: object) -> float | None:
    """Return a finite number, also from a text, which may have a decimal comma."""
    if isinstance(value, str | int | float):
        with suppress(ValueError, OverflowError):
            number = float(value.replace(",", ".") if isinstance(value, str) else value)
            return number if math.isfinite(number) else None
    return None


def numbers(values: list[object] | list[str], file: str, spot: str) -> list[float]:
    found = []
    for value in values:
        if (number := as_number(value)) is None:
            raise flaw(file, spot, f"{shown(value)} is not a finite number.")
        found.append(number)
    return found


def size_from(height: object, width: object) -> tuple[float, float] | None:
    """Tools that do not know an image's size leave it out, or write 0."""
    rows, columns = as_number(height) or 0, as_number(width) or 0
    return (rows, columns) if rows >= 1 and columns >= 1 else None


def around(points: list[float]) -> Corners:
    """Return the box around a polygon, which is `x, y, x, y` and so on."""
    xs, ys = points[::2], points[1::2]
    return min(xs), min(ys), max(xs), max(ys)
