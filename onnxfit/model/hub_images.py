"""Reads how images are prepared out of a Hub folder's preprocessor_config.json."""

from typing import Any

from onnxfit.model.hub_configs import Config

IMAGE_INPUT = "pixel_values"
_OTHER_STEPS = ("rescale_offset", "include_top")
"""With one of these, the mean and the deviation alone would be wrong."""


def image_preprocessing(config: Config) -> dict[str, Any] | None:
    """Return the input's entry as an earlier job would have recorded it. Whoever reads that checks its values."""
    if any(config.get(step) for step in _OTHER_STEPS):
        return None
    entry: dict[str, Any] = {"pixels": True, "bits": 8, "divide_by": _divisor(config), "size": _size(config)}
    if config.get("do_normalize", True):
        entry |= {"mean": config.get("image_mean"), "std": config.get("image_std")}
    if config.get("do_flip_channel_order"):
        entry["channel_order"] = "bgr"
    return entry


def _divisor(config: Config) -> float:
    if not config.get("do_rescale", True):
        return 1
    factor = config.get("rescale_factor")
    return round(1 / factor, 6) if isinstance(factor, int | float) and factor > 0 else 255


def _size(config: Config) -> list[Any] | None:
    """Return the height and width of what the model gets, unless they depend on the image."""
    is_cropped = config.get("do_center_crop", True) and config.get("crop_size")
    match config.get("crop_size" if is_cropped else "size"):
        case {"height": height, "width": width}:
            return [height, width]
        case {"longest_edge": int()}:
            return None
        case int(side) | {"shortest_edge": int(side)} if "max_size" not in config:
            return [side, side]
    return None
