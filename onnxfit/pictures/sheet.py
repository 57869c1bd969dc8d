"""A sheet of pictures as two files: a PNG to look at, and a JSON with its words and the place of each panel."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw, ImageFont

from onnxfit.pictures.annotation import Box, Picture
from onnxfit.pictures.panels import MOST_BOXES, Colour, Size, box_colour, box_shares, paint, panel_size
from onnxfit.pictures.wording import AS_GIVEN, IN_ASCII

FORMAT_VERSION = 1
_PANELS_ACROSS = 6
_NARROWEST = 160
"""Of a picture with its captions."""
_MARGIN = 12
_PANEL_GAP = 4
_LINE = 16
_SWATCH = 12
_MOST_LETTERS = 200
_INK = (25, 29, 38)
_WRONG_INK = (185, 40, 40)

Point = tuple[int, int]


@dataclass(frozen=True)
class _Grid:
    panel: Size
    cell: Size
    columns: int
    rows: int

    @classmethod
    def of(cls, pictures: Sequence[Picture]) -> "_Grid":
        width, height = panel_size(pictures[0].pixels)
        panels = len(pictures[0].annotation.panels)
        lines = 1 + max(len(picture.annotation.captions) for picture in pictures)
        cell_width = max(_NARROWEST, panels * (width + _PANEL_GAP) - _PANEL_GAP) + _MARGIN
        cell_height = height + _PANEL_GAP + lines * _LINE + _MARGIN
        columns = max(1, _PANELS_ACROSS // panels)
        return cls((width, height), (cell_width, cell_height), columns, math.ceil(len(pictures) / columns))

    @property
    def width(self) -> int:
        return _MARGIN + self.columns * self.cell[0]

    @property
    def bottom(self) -> int:
        return 2 * _MARGIN + _LINE + self.rows * self.cell[1]

    def corner(self, picture: int, panel: int = 0) -> Point:
        row, column = divmod(picture, self.columns)
        left = _MARGIN + column * self.cell[0] + panel * (self.panel[0] + _PANEL_GAP)
        return left, 2 * _MARGIN + _LINE + row * self.cell[1]


def write_sheet(stem: Path, pictures: list[Picture], about: str) -> dict[str, Path]:
    """Write STEM.png and STEM.json. `about` says which rows these are. All have one size, and the same panels."""
    grid = _Grid.of(pictures)
    image = _draw(grid, pictures, about)
    described = {
        "format": FORMAT_VERSION,
        "about": about,
        "size": image.size,
        "legend": [{"text": text, "colour": _hex(colour)} for text, colour in AS_GIVEN.legend(pictures)],
        "pictures": [_describe(picture, grid, position) for position, picture in enumerate(pictures)],
    }
    paths = [stem.with_suffix(".png"), stem.with_suffix(".json")]
    image.save(paths[0], compress_level=1)
    paths[1].write_text(json.dumps(described, ensure_ascii=False, allow_nan=False), "utf-8", errors="replace")
    return {path.name: path for path in paths}


def _describe(picture: Picture, grid: _Grid, position: int) -> dict[str, Any]:
    def describe_box(box: Box) -> dict[str, Any]:
        corners = box_shares(box, picture.pixels).round(4).tolist()
        return {
            "kind": box.kind,
            "text": AS_GIVEN.label(box.label),
            "corners": corners,
            "colour": _hex(box_colour(box)),
        }

    annotation = picture.annotation
    return {
        "row": picture.row,
        "name": picture.name,
        "is_wrong": annotation.is_wrong,
        "captions": [{"title": title, "text": text} for title, text in map(AS_GIVEN.caption, annotation.captions)],
        "panels": [
            {
                "title": panel.title,
                "place": [*grid.corner(position, index), *grid.panel],
                "boxes": [describe_box(box) for box in panel.boxes[:MOST_BOXES]],
            }
            for index, panel in enumerate(annotation.panels)
        ],
    }


def _hex(colour: Colour) -> str:
    return f"#{bytes(colour).hex()}"


def _draw(grid: _Grid, pictures: list[Picture], about: str) -> Image.Image:
    font = ImageFont.load_default(12)
    room = grid.cell[0] - _MARGIN
    legend = [(_fitted(text, font, _NARROWEST), colour) for text, colour in IN_ASCII.legend(pictures)]
    places = _legend_places([font.getlength(text) for text, _ in legend], grid)
    image = Image.new("RGB", (grid.width, places[-1][1] + _LINE + _MARGIN if places else grid.bottom), "white")
    pen = ImageDraw.Draw(image)

    titles = [panel.title for panel in pictures[0].annotation.panels]
    heading = f"{about} Left to right: {', '.join(titles).lower()}." if len(titles) > 1 else about
    pen.text((_MARGIN, _MARGIN), heading, _INK, font)
    for position, picture in enumerate(pictures):
        annotation = picture.annotation
        for index, panel in enumerate(annotation.panels):
            image.paste(paint(panel, picture.pixels), grid.corner(position, index))
        left, top = grid.corner(position)
        lines = [_fitted(IN_ASCII.name(picture), font, room, keeps_end=True)]
        lines += [_fitted(": ".join(IN_ASCII.caption(caption)), font, room) for caption in annotation.captions]
        for number, line in enumerate(lines):
            ink = _WRONG_INK if number and annotation.is_wrong else _INK
            pen.text((left, top + grid.panel[1] + _PANEL_GAP + number * _LINE), line, ink, font)
    for (text, colour), (left, top) in zip(legend, places, strict=True):
        pen.rectangle((left, top + 1, left + _SWATCH, top + 1 + _SWATCH), colour, _INK)
        pen.text((left + _SWATCH + _PANEL_GAP, top), text, _INK, font)
    return image


def _legend_places(text_widths: list[float], grid: _Grid) -> list[Point]:
    places = []
    left, top = _MARGIN, grid.bottom
    for text_width in text_widths:
        width = _SWATCH + _PANEL_GAP + math.ceil(text_width) + _MARGIN
        if left + width > grid.width:
            left, top = _MARGIN, top + _LINE + _PANEL_GAP
        places.append((left, top))
        left += width
    return places


def _fitted(text: str, font: ImageFont.FreeTypeFont | ImageFont.ImageFont, room: int, keeps_end: bool = False) -> str:
    """Cut a line that is too long. A path says most at its end."""
    kept = min(len(text), _MOST_LETTERS)
    line = text[-kept:] if keeps_end else text[:kept]
    while (width := font.getlength(line)) > room:
        kept = min(kept - 1, int(kept * room / width))
        line = f"...{text[len(text) - kept :]}" if keeps_end else f"{text[:kept]}..."
    return line
