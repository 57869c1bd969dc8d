"""Chooses how an input's values are scaled and ordered before the model sees them."""

import json
import math

import numpy as np
from pydantic import ValidationError

from onnxfit.config.data import DataConfig
from onnxfit.core.arrays import Array, Shape
from onnxfit.core.errors import Notice, Refusal
from onnxfit.core.ports import InputSpec
from onnxfit.data import remedies
from onnxfit.data.binding import Preparation
from onnxfit.data.dataset import Dataset
from onnxfit.data.examples import chunks
from onnxfit.data.images.pictures import DEEP_STEP

_DARKEST_PIXELS = 32
"""Whole numbers that all stay below this may as well be counts or categories."""
_PIXEL_MEAN = 2
"""A larger mean or deviation is in the units of the raw pixels."""
_FEWEST_FLAT_PIXELS = 64
_METADATA = "the model's metadata"
_RECORDED = ("divide_by", "mean", "std", "channel_order")


def choose_preparation(
    entry: InputSpec, subject: str, array: Array, row_shape: Shape, config: DataConfig, dataset: Dataset
) -> tuple[Preparation, list[Notice]]:
    """`subject` names the array in messages, and `row_shape` is a row as the model gets it."""
    takes_floats = entry.port.dtype is not None and entry.port.dtype.is_floating_point()
    from_pictures = dataset.format == "images"
    highest = _highest_pixel(array, row_shape) if _may_take_pixels(entry) else 0
    are_pixels = from_pictures or (array.dtype in (np.uint8, np.uint16) and highest > 1)

    # The model's metadata describes raw data. Other arrays have been prepared by the user.
    is_raw = are_pixels if entry.earlier.get("pixels") else dataset.is_table
    follows_metadata = is_raw and not (config.mean or config.std or config.divide_by)
    inherited = False
    if is_raw:
        config, inherited = _with_metadata(entry, config, array)
    _check_fit(entry, config, row_shape)

    divide_by = config.divide_by or 1
    if are_pixels and takes_floats and not config.divide_by:
        divide_by = _pixel_divisor(entry, array, config)
        if divide_by != 1 and highest < _DARKEST_PIXELS and not from_pictures:
            detail = (
                f"{subject} holds whole numbers up to {highest:g}, which may or may not be dark pixels. "
                "Set `data.divide_by`: 255 for pixels, 1 to leave them."
            )
            raise Refusal("ambiguous_scaling", detail, remedies=remedies.SCALING, setting="data.divide_by")
    preparation = Preparation(
        channel_axis=entry.channel_axis,
        image_axes=entry.image_axes,
        takes_colours=entry.channels == 3,
        to_bgr=config.channel_order == "bgr",
        divide_by=divide_by,
        mean=config.mean,
        std=config.std,
        are_pixels=are_pixels,
    )
    if preparation.scales and not takes_floats:
        detail = f"Input {entry.port.name!r} takes whole numbers, so `data.divide_by`, `mean` and `std` cannot apply."
        raise Refusal("invalid_config", detail, remedies=[remedies.NO_SCALING], setting="data.divide_by")

    notices = []
    if not (are_pixels or preparation.scales):
        may_be_unscaled = takes_floats and not config.divide_by
        notices += _doubts(entry, subject, highest, may_be_unscaled)
    if takes_floats and (inherited or (are_pixels and not (config.divide_by and config.mean))):
        notices.append(Notice("inputs_scaled", _explain(entry, subject, preparation, inherited)))
    if takes_floats and are_pixels and not (inherited or config.divide_by or config.mean or config.std):
        notices += _imagenet_advice(entry)
    if dataset.as_deployed and takes_floats and not follows_metadata:
        notices += _unapplied(entry, subject, preparation)
    return preparation, notices


def _may_take_pixels(entry: InputSpec) -> bool:
    """Token ids are saved in small unsigned types too. An input of whole numbers takes pixels as bytes or as images."""
    dtype = entry.port.dtype
    if entry.intake.holds_ids or entry.port.takes_text:
        return False
    if dtype is None or dtype.is_floating_point():
        return True
    return dtype.numpy() in (np.uint8, np.uint16) or entry.channel_axis is not None


def _highest_pixel(array: Array, row_shape: Shape) -> float:
    """Return the highest value, or 0 if the rows cannot be images. A flat image has the length of a square."""
    size = math.prod(row_shape)
    is_square = any(math.isqrt(size // channels) ** 2 * channels == size for channels in (1, 3))
    may_be_images = array.ndim > 2 or (is_square and size >= _FEWEST_FLAT_PIXELS)
    if not may_be_images or array.dtype.kind == "b":
        return 0
    highest = 0.0
    for _, chunk in chunks(array):
        highest = max(highest, float(chunk.max()))
        if highest >= 255 or array.dtype.kind == "f":  # Floats only give a hint, so one chunk is enough.
            break
    return highest


def _pixel_divisor(entry: InputSpec, array: Array, config: DataConfig) -> int:
    statistics = [*(config.mean or ()), *(config.std or ())]
    if any(abs(value) > _PIXEL_MEAN for value in statistics):
        return 1
    step = DEEP_STEP if array.dtype == np.uint16 else 1
    return step if entry.takes_raw_pixels else 255 * step


def _with_metadata(entry: InputSpec, config: DataConfig, array: Array) -> tuple[DataConfig, bool]:
    """Fill the config from the model's metadata, and tell whether its scaling comes from there."""
    earlier = entry.earlier
    if config.channel_order is None and earlier.get("channel_order") == "bgr":
        config = config.model_copy(update={"channel_order": "bgr"})
    if config.mean or config.std or config.divide_by:
        return config, False
    scaling = {key: earlier.get(key) for key in ("mean", "std", "divide_by")}
    bits = 8 * array.dtype.itemsize
    if earlier.get("bits", bits) != bits:
        scaling["divide_by"] = None
    try:
        inherited = DataConfig.model_validate(scaling | {"channel_order": config.channel_order})
    except ValidationError:
        return config, False
    return inherited, bool(inherited.mean or inherited.std or inherited.divide_by not in (None, 1))


def _check_fit(entry: InputSpec, config: DataConfig, row_shape: Shape) -> None:
    if entry.channel_axis:
        count = row_shape[entry.channel_axis - 1]
        kind = "channels"
    else:
        count = row_shape[-1] if row_shape else 1
        kind = "values on its last axis"
    for setting, values in (("data.mean", config.mean), ("data.std", config.std)):
        if values and len(values) not in (1, count):
            detail = f"`{setting}` has {len(values)} entries, but input {entry.port.name!r} has {count} {kind}."
            raise Refusal("invalid_config", detail, setting=setting)
    if config.channel_order == "bgr" and not (entry.channel_axis and count == 3):
        detail = f"`data.channel_order` needs 3 channels, which {entry.port.name!r} does not have."
        raise Refusal("invalid_config", detail, remedies=[remedies.NO_REORDERING], setting="data.channel_order")


def _doubts(entry: InputSpec, subject: str, highest: float, may_be_unscaled: bool) -> list[Notice]:
    """Warn of values that are used as they are, but look like pixels on the wrong scale."""
    if entry.takes_raw_pixels:
        if entry.image_axes and 0 < highest <= 1:
            detail = f"{subject} has values up to {highest:g}, but the model scales pixels from 0 to 255 down itself."
            return [Notice("pixels_scaled_twice", f"{detail} Save the images as uint8.")]
    elif may_be_unscaled and 127 < highest <= 255:
        detail = f"{subject} is used as it is, with values up to {highest:g}. For pixels, set `data.divide_by` to 255."
        return [Notice("unscaled_pixels", detail)]
    return []


def _imagenet_advice(entry: InputSpec) -> list[Notice]:
    """Nothing says how the pixels are scaled, so warn if the model looks like one that wants ImageNet's mean."""
    is_known = entry.takes_raw_pixels or entry.centres_itself or entry.earlier.get("pixels")
    if is_known or entry.channels != 3 or not entry.has_imagenet_classes:
        return []
    values = remedies.IMAGENET_SCALING.config["data"]
    detail = (
        "The model looks like an ImageNet classifier, and nothing says how it wants its pixels. Most of those lose "
        f"accuracy without `data.mean` {values['mean']} and `data.std` {values['std']}; Inception and Google's ViT "
        "want 0.5 for both. Set them, or zip the model with its preprocessor_config.json or timm's config.json."
    )
    return [Notice("imagenet_mean_missing", detail, (remedies.IMAGENET_SCALING,))]


def _unapplied(entry: InputSpec, subject: str, preparation: Preparation) -> list[Notice]:
    """Warn if the model's metadata records a scaling or a channel order that these values do not get."""
    try:
        recorded = DataConfig.model_validate({key: entry.earlier.get(key) for key in _RECORDED})
    except ValidationError:
        return []
    wanted = (recorded.divide_by or 1, recorded.mean, recorded.std, recorded.channel_order == "bgr")
    applied = (preparation.divide_by, preparation.mean, preparation.std, preparation.to_bgr)
    if wanted in (applied, (1, None, None, False)):
        return []
    settings = [f"`data.{key}` to {json.dumps(entry.earlier[key])}" for key in _RECORDED if entry.earlier.get(key)]
    detail = (
        f"{subject} does not get the scaling that the model was trained with. "
        f"If its values are raw, set {', '.join(settings)}."
    )
    return [Notice("scaling_not_applied", detail)]


def _explain(entry: InputSpec, subject: str, preparation: Preparation, inherited: bool) -> str:
    steps = []
    if preparation.divide_by != 1:
        steps.append(f"is divided by {preparation.divide_by:g}")
    if preparation.mean:
        steps.append(f"has {preparation.mean} subtracted")
    if preparation.std:
        steps.append(f"is divided by {preparation.std}")
    done = f"{subject} {', then '.join(steps) or 'is not scaled'}"
    if inherited:
        origin = entry.earlier.get("origin")
        own_step = " The model subtracts a mean itself." if origin and entry.centres_itself else ""
        return f"{done}, as {origin or _METADATA} says.{own_step}"
    if entry.takes_raw_pixels:
        return f"{done}, since the model scales its pixels itself."
    return f"{done}. If the model was trained on other values, set `data.mean`, `data.std` or `data.divide_by`."
