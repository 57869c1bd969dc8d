"""Guesses how an archive's masks hold their classes: as numbers, in black and white, or by a table."""

import math
from dataclasses import dataclass, field

from onnxfit.core.errors import Notice, Refusal
from onnxfit.data.dataset import Needs
from onnxfit.data.examples import first_offender
from onnxfit.data.images.album import Album
from onnxfit.data.images.legend import Legend
from onnxfit.data.images.legend_guess import LegendGuess
from onnxfit.data.images.parts import Part
from onnxfit.data.images.pictures import Outline

_ASPECT_TOLERANCE = 0.02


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
    is_binary = numbers is not None and may_be_binary and _are_binary(album, training, size)
    if is_binary:
        numbers = album.masks(training.masks, size, binary=True)
    lie_beside_images = training.masks[0].rpartition("/")[0] == training.images[0].rpartition("/")[0]
    if legend := guess.for_training(training.masks, None if lie_beside_images and not is_binary else numbers):
        held_out = guess.for_validation(validation.masks, legend) if validation.masks else None
        return MaskForms(MaskForm(legend=legend), MaskForm(legend=held_out), guess.notices, guess.used)

    is_also_binary = _are_binary(album, validation, size) and (may_be_binary if needs.like else is_binary)
    notices = [Notice("masks_binary", "In the masks, black is class 0 and white is class 1.")] if is_binary else []
    return MaskForms(MaskForm(is_binary), MaskForm(is_also_binary), notices + guess.notices, guess.used)


def _are_binary(album: Album, part: Part, size: tuple[int, int]) -> bool:
    """Tell whether the part has masks of only black and white."""
    if not part.masks:
        return False
    masks = album.masks(part.masks, size, binary=False)
    if first_offender(masks, lambda chunk: (chunk != 0) & (chunk != 255)):
        return False
    return first_offender(masks, lambda chunk: chunk == 255) is not None


def _check_proportions(name: str, image: Outline, mask: Outline) -> None:
    if abs(math.log(image.height * mask.width / (image.width * mask.height))) > _ASPECT_TOLERANCE:
        detail = (
            f"Image {name!r} is {image.height} by {image.width} pixels, but its mask {mask.height} by {mask.width}."
        )
        raise Refusal("shape_mismatch", detail)
