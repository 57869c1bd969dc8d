"""What is done to an input's values before the model sees them. Inference must do the same."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from pydantic import ValidationError

from onnxfit.config.data import DataConfig
from onnxfit.core.arrays import Array, Shape
from onnxfit.core.errors import Notice, Refusal
from onnxfit.core.ports import InputSpec
from onnxfit.data.dataset import Dataset
from onnxfit.data.examples import chunks
from onnxfit.data.images.pictures import DEEP_STEP, resize_plane

_DARKEST_PIXELS = 32
"""Whole numbers that all stay below this may as well be counts or categories."""
_PIXEL_MEAN = 2
"""A larger mean or deviation is in the units of the raw pixels."""


@dataclass(frozen=True)
class Preparation:
    """In the order of the steps. The axes count the batch's."""

    entry: InputSpec
    size: tuple[int, int] | None = None
    to_bgr: bool = False
    divide_by: float = 1
    mean: list[float] | None = None
    std: list[float] | None = None
    are_pixels: bool = False

    @property
    def scales(self) -> bool:
        return self.divide_by != 1 or bool(self.mean or self.std)

    def apply(self, batch: Array) -> Array:
        axis = self.entry.channel_axis or batch.ndim - 1
        if self.size:
            batch = self._resized(batch, self.size)
        if self.to_bgr:
            batch = np.flip(batch, axis)
        if not self.scales:
            return batch
        batch = np.array(batch, np.float64 if batch.dtype.itemsize == 8 else np.float32, order="C")
        for operation, values in ((np.divide, [self.divide_by]), (np.subtract, self.mean), (np.divide, self.std)):
            if values:
                operation(batch, np.array(values, batch.dtype).reshape(-1, *[1] * (batch.ndim - 1 - axis)), out=batch)
        return batch

    def _resized(self, batch: Array, size: tuple[int, int]) -> Array:
        axes = self.entry.image_axes
        assert axes is not None
        planes = np.moveaxis(batch, axes, (-2, -1))
        resized = np.stack([resize_plane(plane, size) for plane in planes.reshape(-1, *planes.shape[-2:])])
        return np.moveaxis(resized.reshape(*planes.shape[:-2], *size), (-2, -1), axes)

    def describe(self, row_shape: Shape) -> dict[str, Any]:
        entry = self.entry
        described: dict[str, Any] = {"shape": list(row_shape)}
        if entry.channel_axis:
            described["layout"] = "channels_first" if entry.channel_axis == 1 else "channels_last"
        if entry.image_axes and (self.are_pixels or self.size or self.to_bgr):
            described["size"] = [row_shape[axis - 1] for axis in entry.image_axes]
            described["channel_order"] = ("bgr" if self.to_bgr else "rgb") if entry.channels == 3 else None
        return described | {"pixels": self.are_pixels, "divide_by": self.divide_by, "mean": self.mean, "std": self.std}


def choose_preparation(
    entry: InputSpec, subject: str, array: Array, row_shape: Shape, config: DataConfig, dataset: Dataset
) -> tuple[Preparation, list[Notice]]:
    takes_floats = entry.port.dtype is not None and entry.port.dtype.is_floating_point()
    highest, from_pictures = _highest_pixel(array, row_shape), dataset.format == "images"
    are_pixels = from_pictures or (array.dtype in (np.uint8, np.uint16) and highest > 1)
    config, inherited = _with_earlier(
        entry, config, are_pixels if entry.earlier.get("pixels") else dataset.is_table, array
    )
    preparation = Preparation(entry, None, config.channel_order == "bgr", 1, config.mean, config.std, are_pixels)
    _check_fit(preparation, row_shape)
    notices = []
    if config.divide_by:
        preparation = replace(preparation, divide_by=config.divide_by)
    elif are_pixels and takes_floats:
        preparation = replace(preparation, divide_by=_pixel_divisor(entry, array, config))
        if highest < _DARKEST_PIXELS and not from_pictures and preparation.divide_by != 1:
            detail = f"{subject} holds whole numbers up to {highest:g}, which may or may not be dark pixels."
            raise Refusal("ambiguous_scaling", f"{detail} Set `data.divide_by`: 255 for pixels, 1 to leave them.")
    elif takes_floats and 127 < highest <= 255 and not (entry.takes_raw_pixels or preparation.scales):
        detail = f"{subject} is used as it is, with values up to {highest:g}. For pixels, set `data.divide_by` to 255."
        notices.append(Notice("unscaled_pixels", detail))
    if entry.takes_raw_pixels and entry.image_axes and 0 < highest <= 1 and not (are_pixels or preparation.scales):
        detail = f"{subject} has values up to {highest:g}, but the model scales pixels from 0 to 255 down itself."
        notices.append(Notice("pixels_scaled_twice", f"{detail} Save the images as uint8."))
    if preparation.scales and not takes_floats:
        detail = f"Input {entry.port.name!r} takes whole numbers, so `data.divide_by`, `mean` and `std` cannot apply."
        raise Refusal("invalid_config", detail)
    if takes_floats and (inherited or (are_pixels and not (config.divide_by and config.mean))):
        notices.append(Notice("inputs_scaled", _explain(subject, preparation, inherited)))
    return preparation, notices


def _highest_pixel(array: Array, row_shape: Shape) -> float:
    """0 if the rows cannot be images, of which flat ones have the length of a square."""
    size = math.prod(row_shape)
    is_square = size >= 64 and any(math.isqrt(size // n) ** 2 * n == size for n in (1, 3))
    if not (array.ndim > 2 or is_square) or array.dtype.kind == "b":
        return 0
    highest = 0.0
    for _, chunk in chunks(array):
        highest = max(highest, float(chunk.max()))
        if highest >= 255 or array.dtype.kind == "f":  # floats are looked at only for a hint
            break
    return highest


def _pixel_divisor(entry: InputSpec, array: Array, config: DataConfig) -> float:
    step = DEEP_STEP if array.dtype == np.uint16 else 1
    in_pixel_units = max(map(abs, [0, *(config.mean or ()), *(config.std or ())])) > _PIXEL_MEAN
    if in_pixel_units:
        return 1
    return step if entry.takes_raw_pixels else 255 * step


def _with_earlier(entry: InputSpec, config: DataConfig, is_raw: bool, array: Array) -> tuple[DataConfig, bool]:
    """Raw data is prepared as the model's metadata says, unless the config has its own scaling."""
    earlier = entry.earlier
    if not is_raw:
        return config, False
    if config.channel_order is None and earlier.get("channel_order") == "bgr":
        config = config.model_copy(update={"channel_order": "bgr"})
    if config.mean or config.std or config.divide_by:
        return config, False
    keys = {key: earlier.get(key) for key in ("mean", "std", "divide_by")} | {"channel_order": config.channel_order}
    if earlier.get("bits", 8 * array.dtype.itemsize) != 8 * array.dtype.itemsize:
        keys["divide_by"] = None
    try:
        inherited = DataConfig.model_validate(keys)
    except ValidationError:
        return config, False
    return inherited, bool(inherited.mean or inherited.std or inherited.divide_by not in (None, 1))


def _check_fit(preparation: Preparation, row_shape: Shape) -> None:
    entry = preparation.entry
    count = row_shape[(entry.channel_axis or 0) - 1] if row_shape else 1
    kind = "channels" if entry.channel_axis else "values on its last axis"
    for name, values in (("mean", preparation.mean), ("std", preparation.std)):
        if values and len(values) not in (1, count):
            detail = f"`data.{name}` has {len(values)} entries, but input {entry.port.name!r} has {count} {kind}."
            raise Refusal("invalid_config", detail)
    if preparation.to_bgr and not (entry.channel_axis and count == 3):
        raise Refusal(
            "invalid_config", f"`data.channel_order` needs 3 channels, which {entry.port.name!r} does not have."
        )


def _explain(subject: str, preparation: Preparation, inherited: bool) -> str:
    steps = [f"is divided by {preparation.divide_by:g}"] if preparation.divide_by != 1 else []
    steps += [f"has {preparation.mean} subtracted"] * bool(preparation.mean)
    steps += [f"is divided by {preparation.std}"] * bool(preparation.std)
    done = f"{subject} {', then '.join(steps) or 'is not scaled'}"
    if inherited:
        return f"{done}, as the model's metadata says."
    if preparation.entry.takes_raw_pixels:
        return f"{done}, since the model scales its pixels itself."
    return f"{done}. If the model was trained on other values, set `data.mean`, `data.std` or `data.divide_by`."
