"""Paints one panel: an image under its mask and its boxes."""

import colorsys
from functools import lru_cache

import numpy as np
from PIL import Image, ImageDraw

from onnxfit.core.arrays import Array
from onnxfit.pictures.annotation import UNLABELLED, Box, Mask, Panel

Colour = tuple[int, int, int]
Size = tuple[int, int]
"""Width and height."""

MOST_BOXES = 100
_SMALLEST_SIDE = 160
_LARGEST_SIDE = 320
_MASK_OPACITY = 0.55
_GOLDEN_TURN = 0.381966
OUTCOME_COLOURS: dict[str, Colour] = {"found": (40, 220, 120), "missed": (255, 190, 0), "false": (255, 70, 130)}


def panel_size(pixels: Array) -> Size:
    height, width = pixels.shape[:2]
    longest = max(height, width)
    zoom = min(max(longest, _SMALLEST_SIDE), _LARGEST_SIDE) / longest
    return max(1, round(width * zoom)), max(1, round(height * zoom))


def paint(panel: Panel, pixels: Array) -> Image.Image:
    size = panel_size(pixels)
    image = _resized(pixels if panel.pixels is None else panel.pixels, size)
    if panel.mask:
        grey = image.convert("L").convert("RGB")  # the image's own colours could be taken for classes
        image = Image.blend(grey, _coloured(panel.mask, size), _MASK_OPACITY)
    pen = ImageDraw.Draw(image)
    for box in reversed(panel.boxes[:MOST_BOXES]):  # the first ones matter most, so they lie on top
        left, top, right, bottom = np.round(box_shares(box, pixels) * np.tile(np.subtract(size, 1), 2))
        pen.rectangle((left, top, max(left, right), max(top, bottom)), outline=box_colour(box), width=2)
    return image


def box_shares(box: Box, pixels: Array) -> Array:
    """Return its corners as shares of the image's width and height."""
    height, width = pixels.shape[:2]
    return np.asarray(np.clip(np.nan_to_num(np.divide(box.corners, [width, height] * 2)), 0, 1))


def box_colour(box: Box) -> Colour:
    return OUTCOME_COLOURS.get(box.kind) or _bright_colour(box.label.index)


def mask_colour(index: int) -> Colour:
    """The first class is mostly the background, so it is dark."""
    return {UNLABELLED: (255, 255, 255), 0: (0, 0, 0)}.get(index) or _bright_colour(index - 1)


@lru_cache(maxsize=1024)
def _bright_colour(index: int) -> Colour:
    """Neighbouring classes get hues that lie far apart. Black text can be read on each."""
    red, green, blue = colorsys.hls_to_rgb(index * _GOLDEN_TURN % 1, (0.65, 0.75)[index // 8 % 2], 1)
    return round(255 * red), round(255 * green), round(255 * blue)


def _resized(pixels: Array, size: Size) -> Image.Image:
    """A small image keeps its sharp pixels, since they are all that the model has."""
    image = Image.fromarray(pixels)
    return image.resize(size, Image.Resampling.NEAREST if image.width <= size[0] else Image.Resampling.BOX)


def _coloured(mask: Mask, size: Size) -> Image.Image:
    indices = np.asarray(Image.fromarray(mask.indices.astype(np.int32)).resize(size, Image.Resampling.NEAREST))
    palette = np.zeros((indices.max() - UNLABELLED + 1, 3), np.uint8)
    for index in (UNLABELLED, *(label.index for label in mask.labels if label.index <= indices.max())):
        palette[index - UNLABELLED] = mask_colour(index)
    return Image.fromarray(palette.take(indices - UNLABELLED, axis=0))
