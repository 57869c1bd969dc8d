"""The rows of YOLO's label files: a class and a box or a polygon, in shares of the image's sides."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from onnxfit.core.arrays import Array
from onnxfit.data.boxes.files import Files
from onnxfit.data.boxes.labels import MAX_CLASSES, Label, around, as_number, flaw, numbers

_FORM = "A row is `class x y width height`, with the box's centre and sides as shares of the image, from 0 to 1."
_KEYPOINTS = "Keypoints are not trained: keep the first five numbers of each row."
_SEPARATORS = re.compile(r"\s*[,;]\s+|\s*;\s*|\s+")
_LARGEST_SHARE = 2
"""A larger value is in pixels. A smaller one over 1 is a box that leaves its image."""
_SLACK = 0.02


class Row(NamedTuple):
    file: str
    spot: str
    class_number: int
    values: list[float]


def starts_with_row(files: Files, file: str) -> bool:
    _, cells = next(_cells(files, file), ("", []))
    return sum(as_number(cell) is not None for cell in cells[:9]) >= 4 and len(cells) >= 4


def read_rows(files: Files, file: str) -> list[Row]:
    rows = []
    for spot, cells in _cells(files, file):
        if len(cells) < 5:
            raise flaw(file, spot, f"the row has {len(cells)} of 5 values. {_FORM}")
        class_number, *values = numbers(cells, file, spot)
        if not (class_number.is_integer() and 0 <= class_number < MAX_CLASSES):
            raise flaw(file, spot, f"{class_number:g} is not a class number from 0 to {MAX_CLASSES - 1:,}. {_FORM}")
        if len(values) == 5:
            detail = "the row has a sixth value, such as a prediction's confidence or a track's id. Remove that column."
            raise flaw(file, spot, f"{detail} {_FORM}")
        if len(values) % 2:
            detail = f"the row's {len(cells)} values are neither a box nor a polygon. They may hold a confidence."
            raise flaw(file, spot, f"{detail} {_KEYPOINTS}")
        if max(values) > _LARGEST_SHARE:
            raise flaw(file, spot, f"{max(values):g} seems to be in pixels. {_FORM}")
        rows.append(Row(file, spot, int(class_number), values))
    return rows


def as_label(row: Row, class_name: str) -> Label:
    if len(row.values) > 4:
        return Label(around(row.values), class_name, row.spot, is_polygon=True)
    x, y, width, height = row.values
    return Label((x - width / 2, y - height / 2, x + width / 2, y + height / 2), class_name, row.spot)


def refuse_keypoints(rows: list[Row]) -> None:
    """A box with keypoints can have as many numbers as a polygon. Only all the rows together tell them apart."""
    long = [row for row in rows if len(row.values) > 4]
    if len({len(row.values) for row in long}) != 1:
        return
    values = np.array([row.values for row in long])
    if _has_visibilities(values) or _has_points_in_boxes(values):
        raise flaw(long[0].file, long[0].spot, f"the rows are boxes with keypoints. {_KEYPOINTS}")


def _has_visibilities(values: Array) -> bool:
    """Each keypoint may be `x y visibility`, with 0, 1 or 2 for the last."""
    flags = values[:, 6::3]
    return values.shape[1] % 3 == 1 and bool(
        np.isin(flags, (0, 1, 2)).all() and (flags == 2).any() | _boxes_fit(values)
    )


def _boxes_fit(values: Array) -> bool:
    return bool((np.abs(values[:, :2] - 0.5) + values[:, 2:4] / 2 <= 0.5 + _SLACK).all())


def _has_points_in_boxes(values: Array) -> bool:
    points = values.reshape(len(values), -1, 2)
    centres, sides, keypoints = points[:, :1], points[:, 1:2], points[:, 2:]
    is_inside = (np.abs(keypoints - centres) <= sides / 2 + _SLACK).all(axis=2) | (keypoints == 0).all(axis=2)
    return _boxes_fit(values) and bool(is_inside.mean() > 0.9) and not _are_convex(points)


def _are_convex(polygons: Array) -> bool:
    """Rotated boxes are, and a triangle says nothing."""
    edges = np.roll(polygons, -1, axis=1) - polygons
    following = np.roll(edges, -1, axis=1)
    turns = edges[..., 0] * following[..., 1] - edges[..., 1] * following[..., 0]
    return polygons.shape[1] > 3 and bool(((turns >= 0).all(axis=1) | (turns <= 0).all(axis=1)).all())


def _cells(files: Files, file: str) -> Iterator[tuple[str, list[str]]]:
    for number, line in files.lines(file):
        if row := line.partition("#")[0].strip(" \t,;"):
            cells = _SEPARATORS.split(row) if "," in row or ";" in row else row.split()
            yield f"line {number}", cells if len(cells) > 1 else row.split(",")
