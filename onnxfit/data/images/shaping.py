"""Guesses the channels and the size that the images are converted to, and how they get that size."""

import math

from onnxfit.config.data import MAX_SIDE, DataConfig
from onnxfit.core.errors import Refusal
from onnxfit.core.ports import InputSpec
from onnxfit.data import remedies
from onnxfit.data.dataset import Needs
from onnxfit.data.images.pictures import Outline
from onnxfit.data.images.resizing import Resizing

_LARGEST_UNASKED_PIXELS = 1024 * 1024


def choose_channels(entry: InputSpec, config: DataConfig, outlines: list[Outline]) -> int:
    channels = entry.channels or max(item.channels for item in outlines)
    shape = entry.shape or ()
    if len(shape) == 2 and isinstance(shape[1], int):  # The length of a flat row tells grey from colour.
        pixels = math.prod(config.size or outlines[0].size)
        channels = {pixels: 1, 3 * pixels: 3}.get(shape[1], channels)
    if channels not in (1, 3, 4) or len(shape) > 4:
        raise Refusal("shape_mismatch", f"Input {entry.port.name!r} {entry.port.describe()} does not take images.")
    return channels


def choose_resizing(needs: Needs, size: tuple[int, int], has_masks: bool) -> Resizing:
    """Resize as the training data was, or else as the model's metadata says. A crop would drop labelled pixels."""
    entry = needs.inputs[0].earlier
    if needs.like and "recorded" in needs.like.choices:
        entry = needs.like.choices["recorded"] | {"size": size}
    resizing = Resizing.recorded_in(entry, size)
    if has_masks and needs.config.resize == "crop":
        detail = "Images with masks are always stretched whole, so `data.resize` cannot be `crop`."
        raise Refusal("invalid_config", detail, setting="data.resize")
    if has_masks or needs.config.resize == "stretch":
        return resizing.stretching()
    return resizing.cropping(size) if needs.config.resize == "crop" else resizing


def choose_size(needs: Needs, outlines: list[Outline]) -> tuple[int, int]:
    """Take the size of the config or the model, of the training data, of the metadata, or else of the images."""
    entry = needs.inputs[0]
    training_size = needs.like.choices.get("size") if needs.like else None
    match entry.image_size(needs.config.size) or training_size or entry.earlier.get("size"):
        case [int(height), int(width)] if 0 < height <= MAX_SIDE and 0 < width <= MAX_SIDE:
            return height, width
    sizes = {item.size for item in outlines}
    height, width = outlines[0].size
    if len(sizes) == 1 and height * width <= _LARGEST_UNASKED_PIXELS:
        return height, width
    have = f"{len(sizes)} different sizes" if len(sizes) > 1 else f"{height} by {width} pixels"
    detail = (
        f"The images have {have}, and the model does not say which size it wants. "
        "Set `data.size`; 224 is usual for photos."
    )
    raise Refusal("ambiguous_size", detail, remedies=[remedies.resize(224, 224)], setting="data.size")
