"""Puts an image's labels into the pixels of the upright picture, and checks them there."""

import io
import math
import sys
from collections import Counter
from dataclasses import dataclass, field

from PIL import ExifTags

from onnxfit.core.errors import Notice, Refusal
from onnxfit.data.boxes.labels import Corners, Label, LabelledImage, at, flaw
from onnxfit.data.images.album import Album
from onnxfit.data.images.pictures import opened

_TOLERATED_SHARE = 0.01
_TOLERATED_PIXELS = 2
_UNMENTIONED_PIXELS = 0.05
"""A box that ends on the edge may pass it by the rounding of its numbers."""
_ASPECT_TOLERANCE = 0.02
_DECIMALS = 3
"""Of a pixel. Finer digits are the noise of shares, and would set the layouts apart."""
_MIRRORED = {5: (False, False), 6: (True, False), 7: (True, True), 8: (False, True)}
"""The EXIF orientations that swap x and y, and whether each is then mirrored."""
_CHANGES = {
    "polygon": ("boxes_from_polygons", "Polygons are read as the boxes around them"),
    "rotated": ("boxes_from_polygons", "Rotated boxes are read as the upright boxes around them"),
    "clipped": ("boxes_clipped", "Boxes that pass their image's edge by a little are cut there"),
    "flat": ("boxes_dropped", "Boxes without an area are left out"),
    "repeated": ("boxes_dropped", "Boxes that repeat another exactly are left out"),
    "turned": ("boxes_turned", "Where labels state an image's size before its EXIF turn, its boxes are turned with it"),
    "scaled": ("boxes_scaled", "Where labels state another size than their image has, its boxes are scaled to it"),
}


@dataclass
class Placer:
    album: Album
    _counts: Counter[str] = field(default_factory=Counter)
    _firsts: dict[str, str] = field(default_factory=dict)

    def place(self, images: list[LabelledImage]) -> list[list[Label]]:
        _refuse_shares(images)
        orientations = self._orientations([image.name for image in images if self._may_be_unturned(image)])
        return [self._place(image, orientations.get(image.name)) for image in images]

    def notices(self) -> list[Notice]:
        return [
            Notice(code, f"{change}: {self._counts[kind]:,} in all, first {self._firsts[kind]}.")
            for kind, (code, change) in _CHANGES.items()
            if self._counts[kind]
        ]

    def _place(self, image: LabelledImage, orientation: int | None) -> list[Label]:
        if not image.labels:
            return []
        height, width = self.album.outlines[image.name].size
        mirrored = _MIRRORED.get(orientation or 0)
        stated_height, stated_width = (1, 1) if image.in_shares else self._stated_size(image, mirrored is not None)
        placed: dict[object, Label] = {}
        for label in image.labels:
            left, top, right, bottom = label.corners
            if right < left or bottom < top:
                raise flaw(image.file, label.spot, "the box has a negative width or height.")
            shares = left / stated_width, top / stated_height, right / stated_width, bottom / stated_height
            corners = self._in_pixels(image, label, _turned(shares, *mirrored) if mirrored else shares, height, width)
            key = corners, label.class_name, label.is_crowd
            if corners[0] == corners[2] or corners[1] == corners[3]:
                self._note("flat", image, label)
            elif key in placed:
                self._note("repeated", image, label)
            else:
                placed[key] = label._replace(corners=corners)
                if label.is_polygon or label.is_rotated:
                    self._note("polygon" if label.is_polygon else "rotated", image, label)
        return list(placed.values())

    def _in_pixels(self, image: LabelledImage, label: Label, shares: Corners, height: int, width: int) -> Corners:
        left, top, right, bottom = shares[0] * width, shares[1] * height, shares[2] * width, shares[3] * height
        beyond_x, beyond_y = max(-left, right - width), max(-top, bottom - height)
        is_centred_inside = 0 <= left + right <= 2 * width and 0 <= top + bottom <= 2 * height
        is_near = beyond_x <= _tolerance(width) and beyond_y <= _tolerance(height)
        if not (is_near or (label.is_rotated and is_centred_inside)):
            box = f"the box from ({left:.6g}, {top:.6g}) to ({right:.6g}, {bottom:.6g})"
            detail = f"{box} leaves {image.name!r}, which is {width} wide and {height} high."
            raise flaw(image.file, label.spot, f"{detail} Correct the box, or cut it at the image's edge.")
        if max(beyond_x, beyond_y) > _UNMENTIONED_PIXELS:
            self._note("clipped", image, label)
        return _within(left, width), _within(top, height), _within(right, width), _within(bottom, height)

    def _stated_size(self, image: LabelledImage, is_unturned: bool) -> tuple[float, float]:
        height, width = self.album.outlines[image.name].size
        stated = image.stated_size or (height, width)
        size = (width, height) if is_unturned else (height, width)
        if _misfit(stated, size) > _ASPECT_TOLERANCE + 1 / min(*stated, *size):
            detail = f"{image.file!r} says that {image.name!r} is {stated[1]:g} wide and {stated[0]:g} high"
            detail += f", but it is {width} wide and {height} high. Its boxes are for another version of it."
            raise Refusal("shape_mismatch", f"{detail} Pack the image that was labelled, or correct the size.")
        if is_unturned:
            self._note("turned", image)
        if stated != size:
            self._note("scaled", image)
        return stated

    def _may_be_unturned(self, image: LabelledImage) -> bool:
        height, width = self.album.outlines[image.name].size
        stated = image.stated_size
        return stated is not None and _misfit(stated, (width, height)) < _misfit(stated, (height, width))

    def _orientations(self, names: list[str]) -> dict[str, int]:
        found = {}

        def read(name: str, data: bytes) -> None:
            with opened(name, io.BytesIO(data), sys.maxsize) as picture:
                if isinstance(orientation := picture.getexif().get(ExifTags.Base.Orientation), int):
                    found[name] = orientation

        if names:
            self.album.for_each(set(names), read)
        return found

    def _note(self, kind: str, image: LabelledImage, label: Label | None = None) -> None:
        self._counts[kind] += 1
        if kind not in self._firsts:
            self._firsts[kind] = at(image.file, label.spot if label else f"for {image.name!r}")


def _refuse_shares(images: list[LabelledImage]) -> None:
    """Shares in place of pixels would pass as tiny boxes in the corner."""
    labels = [(image, label) for image in images if not image.in_shares for label in image.labels]
    if labels and 0 < max(max(label.corners) for _, label in labels) <= 1.5:
        image, label = labels[0]
        raise flaw(image.file, label.spot, "all boxes seem to be in shares of their image. This layout has pixels.")


def _tolerance(side: int) -> float:
    return max(_TOLERATED_PIXELS, _TOLERATED_SHARE * side)


def _within(value: float, side: int) -> float:
    return round(min(max(0.0, value), side), _DECIMALS)


def _misfit(one: tuple[float, float], other: tuple[float, float]) -> float:
    return abs(math.log(one[0] / one[1]) - math.log(other[0] / other[1]))


def _turned(shares: Corners, mirror_x: bool, mirror_y: bool) -> Corners:
    top, left, bottom, right = shares
    if mirror_x:
        left, right = 1 - right, 1 - left
    if mirror_y:
        top, bottom = 1 - bottom, 1 - top
    return left, top, right, bottom
