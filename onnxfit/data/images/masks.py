"""Guesses how an archive's masks hold their classes: as numbers, in black and white, or by a table."""

import math
from dataclasses import dataclass, field

import numpy as np

from onnxfit.config.loss import AMOUNT_LOSSES
from onnxfit.core.arrays import Array
from onnxfit.core.errors import Notice, Refusal
from onnxfit.data.dataset import Needs
from onnxfit.data.examples import chunks
from onnxfit.data.images.album import Album
from onnxfit.data.images.legend import Legend
from onnxfit.data.images.legend_guess import LegendGuess
from onnxfit.data.images.parts import Part
from onnxfit.data.images.pictures import Outline

_ASPECT_TOLERANCE = 0.02
_SMOOTHED_FROM = 12
"""So many light greys are no classes."""
_MOST_EDGE = 0.2
"""Middle greys, as a share of the black or the white pixels. With more, they mean something."""


@dataclass(frozen=True)
class MaskForm:
    is_binary: bool = False
    legend: Legend | None = None


@dataclass(frozen=True)
class MaskForms:
    training: MaskForm = MaskForm()
    validation: MaskForm = MaskForm()
    notices: list[Notice] = field(default_factory=list)
    explained: set[str] = field(default_factory=set)
    """The tables that were read."""


def choose_mask_forms(album: Album, needs: Needs, size: tuple[int, int], training: Part, validation: Part) -> MaskForms:
    for part in (training, validation):
        for image, mask in zip(part.images, part.masks or (), strict=False):
            _check_proportions(image, album.outlines[image], album.outlines[mask])
    if not training.masks:
        return MaskForms()
    guess = LegendGuess(album, needs, size)
    numbers = guess.as_numbers(training.masks)
    # Where the training masks have other values too, 255 is a class or means unlabelled.
    may_be_binary = needs.like is None or needs.like.choices.get("binary_masks", False)
    greys = _greys(album, Part([]) if numbers is None else training, size)
    is_binary = may_be_binary and _are_binary(training, greys, needs)
    if is_binary:
        numbers = album.masks(training.masks, size, binary=True)
    lie_beside_images = training.masks[0].rpartition("/")[0] == training.images[0].rpartition("/")[0]
    if legend := guess.for_training(training.masks, None if lie_beside_images and not is_binary else numbers):
        held_out = guess.for_validation(validation.masks, legend) if validation.masks else None
        return MaskForms(MaskForm(legend=legend), MaskForm(legend=held_out), guess.notices, guess.used)

    is_also_binary = _are_binary(validation, _greys(album, validation, size), needs)
    is_also_binary &= may_be_binary if needs.like else is_binary
    notices = [_about_binary(greys)] if is_binary else []
    return MaskForms(MaskForm(is_binary), MaskForm(is_also_binary), notices + guess.notices, guess.used)


def _greys(album: Album, part: Part, size: tuple[int, int]) -> Array:
    """Count the pixels of the part's masks by their value. The last count is of all that are not from 0 to 255."""
    counts = np.zeros(257, int)
    for _, chunk in chunks(album.masks(part.masks, size, binary=False)) if part.masks else ():
        values = chunk if chunk.dtype == np.uint8 else np.where(chunk < 0, 256, chunk.clip(max=256))
        counts += np.bincount(values.ravel(), minlength=257)
    return counts


def _are_binary(part: Part, greys: Array, needs: Needs) -> bool:
    """Tell whether masks are black and white. JPEG and smoothing give those many greys, but only along their edges."""
    if greys[256]:
        return False
    if not greys[1:255].any():
        return bool(greys[255])
    if any(loss.name in AMOUNT_LOSSES for loss in needs.losses):
        return False
    dark, middle, light = (int(counts.sum()) for counts in np.split(greys, [64, 192]))
    are_jpegs = all(name.lower().endswith((".jpg", ".jpeg")) for name in part.masks or ())
    are_blurred = int(np.count_nonzero(greys[192:255])) >= (1 if are_jpegs else _SMOOTHED_FROM)
    return are_blurred and middle <= _MOST_EDGE * min(dark, light)


def _about_binary(greys: Array) -> Notice:
    detail = "In the masks, black is class 0 and white is class 1."
    if greys[1:255].any():
        detail += " Each grey, as JPEG or smoothing leaves it along an edge, counts as the nearer one."
    return Notice("masks_binary", detail)


def _check_proportions(name: str, image: Outline, mask: Outline) -> None:
    if abs(math.log(image.height * mask.width / (image.width * mask.height))) > _ASPECT_TOLERANCE:
        detail = (
            f"Image {name!r} is {image.height} by {image.width} pixels, but its mask {mask.height} by {mask.width}."
        )
        raise Refusal("shape_mismatch", detail)
