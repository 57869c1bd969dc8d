"""Decodes one image file to the pixels that a viewer shows."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePosixPath
from typing import IO, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from onnxfit.core.arrays import Array
from onnxfit.core.errors import Refusal, TooLarge, one_line
from onnxfit.data.damage import is_damage
from onnxfit.data.images.resizing import STRETCH, Resizing

FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM")
_SUFFIXES = frozenset(".jpg .jpeg .jpe .jfif .png .webp .bmp .tif .tiff .gif .pgm .ppm .heic .heif .avif".split())
_DEEP_MODES = ("I", "F", "I;16", "I;16L", "I;16B", "I;16N")
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_TURNED = (5, 6, 7, 8)
"""The EXIF orientations that swap the height and the width."""
UNLIMITED = 1 << 62
"""A picture's size is checked once, when its archive is listed."""
DEEP_STEP = 257
"""The 16-bit value of one 8-bit step: 65,535 / 255."""

Image.MAX_IMAGE_PIXELS = None  # `opened` has its own, configurable limit.


def has_image_suffix(name: str) -> bool:
    return PurePosixPath(name).suffix.lower() in _SUFFIXES


@contextmanager
def opened(name: str, stream: IO[bytes], max_pixels: int) -> Iterator[Image.Image]:
    """Open a picture, and refuse it by name if it is too large or fails to decode within the block."""
    try:
        with Image.open(stream, formats=FORMATS) as image:
            if image.width * image.height > max_pixels:
                detail = f"Image {name!r} has {image.width:,} by {image.height:,} pixels"
                limit = f"this service's limit of {max_pixels / 1e6:g} million"
                raise TooLarge("image_too_large", f"{detail}, over {limit}. Scale it down.")
            if image.format == "TIFF" and getattr(image, "is_animated", False):
                raise Refusal("invalid_image", f"Image {name!r} has several pages. Save each as a file of its own.")
            yield image
    except UnidentifiedImageError as error:
        detail = f"{name!r} is not a readable JPEG, PNG, WebP, BMP, TIFF, GIF or PPM image. Convert it, or remove it."
        raise NotAnImage("invalid_image", detail) from error
    except Exception as error:
        if not is_damage(error):
            raise
        raise Refusal("invalid_image", f"Image {name!r} is damaged ({one_line(error)}). Remove it.") from error


class NotAnImage(Refusal):
    """The file is in none of the picture formats."""


class ColouredMask(Refusal):
    """The mask has colours, and not class numbers."""


class Outline(NamedTuple):
    """What a picture's header says, once the picture is turned upright."""

    height: int
    width: int
    channels: int
    deep: bool
    """A value has more than 8 bits."""

    @property
    def size(self) -> tuple[int, int]:
        return self.height, self.width


def outline(image: Image.Image) -> Outline:
    width, height = image.size
    # Pillow already reports a TIFF's size as it is shown.
    if image.format != "TIFF" and image.getexif().get(ExifTags.Base.Orientation) in _TURNED:
        width, height = height, width
    is_grey = image.mode in ("1", "L", "LA", *_DEEP_MODES)
    return Outline(height, width, channels=1 if is_grey else 3, deep=image.mode in _DEEP_MODES)


def decode_picture(
    name: str, data: bytes, shape: tuple[int, int, int], deep: bool, resizing: Resizing = STRETCH
) -> Array:
    """Return a picture in this height, width and number of channels. With `deep`, its values have 16 bits."""
    height, width, channels = shape
    with opened(name, io.BytesIO(data), UNLIMITED) as image:
        image = upright(image)
        if image.mode in _DEEP_MODES:
            return _from_deep_grey(resize_plane(_sixteen_bits(name, image), (height, width), resizing), channels)
        resized = resizing.apply(_with_channels(image, channels), (height, width))
        pixels = np.asarray(resized).reshape(shape)
    return pixels.astype(np.uint16) * DEEP_STEP if deep else pixels


def _from_deep_grey(grey: Array, channels: int) -> Array:
    planes = [grey] * min(channels, 3)
    if channels == 4:
        planes.append(np.full_like(grey, 65_535))
    return np.dstack(planes)


def _with_channels(image: Image.Image, channels: int) -> Image.Image:
    if image.has_transparency_data:
        image = image.convert("RGBA")
        if channels != 4:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    if image.mode != "L":
        image = image.convert("RGBA" if channels == 4 else "RGB")
    return image.convert(_MODES[channels])


def decode_mask(name: str, data: bytes, size: tuple[int, int]) -> Array:
    """Return a palette's indices, or else the grey values. What is transparent is class 0."""
    with opened(name, io.BytesIO(data), UNLIMITED) as image:
        values = np.asarray(upright(image).resize(size[::-1], Image.Resampling.NEAREST))
    if values.ndim == 2:
        return values
    if values.shape[2] > 2 and (values[..., :3] != values[..., :1]).any():
        detail = f"Mask {name!r} has colours, and nothing says which class each means."
        cure = "Pack its labelmap.txt or class_dict.csv, set `data.colours`, or save grey or palette PNGs of classes."
        raise ColouredMask("invalid_image", f"{detail} {cure}", setting="data.colours")
    grey = values[..., 0]
    alpha = values[..., -1]
    if image.mode not in ("LA", "RGBA") or alpha.min() == 255:
        return grey
    if np.ptp(grey) == 0:  # One colour was painted on a transparent layer.
        return alpha
    return np.where(alpha == 0, 0, grey)


def resize_plane(plane: Array, size: tuple[int, int], resizing: Resizing = STRETCH) -> Array:
    """Resize one channel, and keep its type."""
    image = Image.fromarray(plane if plane.dtype == np.uint8 else plane.astype(np.float32))
    resized = np.asarray(resizing.apply(image, size))
    if plane.dtype == np.uint16:
        resized = resized.clip(0, 65_535)  # A bicubic filter overshoots.
    return resized if plane.dtype.kind == "f" else np.rint(resized).astype(plane.dtype)


def upright(image: Image.Image) -> Image.Image:
    with warnings.catch_warnings(action="ignore"):  # Pillow warns of damaged EXIF data.
        image.load()
        ImageOps.exif_transpose(image, in_place=True)
    return image


def _sixteen_bits(name: str, image: Image.Image) -> Array:
    values = np.asarray(image, np.float64) * (65_535 if image.mode == "F" else 1)
    if not (values.min() >= 0 and values.max() <= 65_535):
        detail = f"Image {name!r} has values outside {'0 to 1' if image.mode == 'F' else '0 to 65,535'}."
        raise Refusal("invalid_image", f"{detail} Save such images as a float32 array in an .npz.")
    return np.rint(values).astype(np.uint16)
