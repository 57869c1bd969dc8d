"""Reads how images are prepared out of what a model's maker wrote down: Transformers, timm or Ultralytics.

Each function returns the input's entry as an earlier job would have recorded it, with its `origin` added.
Whoever reads that checks its values.
"""

import json
import math
from collections.abc import Mapping
from typing import Any

from onnxfit.core import model_folder as folder
from onnxfit.model.hub_configs import Config, Configs

IMAGE_INPUT = "pixel_values"
_OTHER_STEPS = ("rescale_offset", "include_top")
"""With one of these, the mean and the deviation alone would be wrong."""
_IMAGE_KEYS = ("image_mean", "image_processor_type", "size", "rescale_factor")
_FILTERS = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")
"""By Pillow's numbers, which Transformers saves."""
_BY_SHORT_SIDE = ("Bit", "ChineseCLIP", "CLIP", "Levit", "MobileNet", "MobileViT")
"""For these processors, a lone number as `size` is the short side. For the others it is both sides."""
_CONVNEXT_STRETCHES_FROM = 384
_USUAL_CROP = 224 / 256
_PIXELS = {"pixels": True, "bits": 8}

Entry = dict[str, Any]


def folder_preprocessing(configs: Configs) -> Entry | None:
    processor = configs[folder.PREPROCESSOR_CONFIG]
    config = configs[folder.CONFIG]
    if any(key in processor for key in _IMAGE_KEYS):
        return _of_processor(processor)
    # timm's older files have these settings at their top.
    settings = config.get("pretrained_cfg", config if "architecture" in config else None)
    return _of_timm(settings) if isinstance(settings, dict) else None


def ultralytics_preprocessing(metadata: Mapping[str, str]) -> Entry | None:
    try:
        size = json.loads(metadata.get("imgsz", ""))
    except (ValueError, RecursionError):
        return None
    match size:
        case [int(height), int(width)] | (int(height) as width):
            entry: Entry = _PIXELS | {"origin": "Ultralytics's metadata", "divide_by": 255, "size": [height, width]}
        case _:
            return None
    if metadata.get("task") == "classify" and height == width:
        entry |= {"resize": {"short_side": height}, "crop_rounding": "even"}
    return entry


def _of_timm(settings: Config) -> Entry | None:
    match settings:
        case {"input_size": [_, int(height), int(width)], "mean": mean, "std": std}:
            entry: Entry = {"origin": folder.CONFIG, "divide_by": 255, "mean": mean, "std": std}
        case _:
            return None
    entry |= _PIXELS | {"size": [height, width], "resample": settings.get("interpolation")}
    share = _share(settings.get("crop_pct"))
    mode = settings.get("crop_mode", "center")
    if mode == "squash":
        entry["resize"] = {"size": [_before_crop(height, share), _before_crop(width, share)]}
    elif mode == "center" and height == width:
        entry["resize"] = {"short_side": _before_crop(height, share)}
    return entry | {"crop_rounding": "even"}


def _of_processor(config: Config) -> Entry | None:
    if any(config.get(step) for step in _OTHER_STEPS):
        return None
    entry: Entry = {"origin": folder.PREPROCESSOR_CONFIG, "divide_by": _divisor(config), "size": _size(config)}
    if config.get("do_normalize", True):
        entry |= {"mean": config.get("image_mean"), "std": config.get("image_std")}
    if config.get("do_flip_channel_order"):
        entry["channel_order"] = "bgr"
    if config.get("resample") in range(len(_FILTERS)):
        entry["resample"] = _FILTERS[int(config["resample"])]
    return _PIXELS | entry | {"resize": _resize(config)}


def _divisor(config: Config) -> float:
    if not config.get("do_rescale", True):
        return 1
    factor = config.get("rescale_factor")
    return round(1 / factor, 6) if isinstance(factor, int | float) and factor > 0 else 255


def _is_cropped(config: Config) -> bool:
    return bool(config.get("do_center_crop", True) and config.get("crop_size"))


def _size(config: Config) -> list[Any] | None:
    """Return the height and width of what the model gets, unless they depend on the image."""
    match config.get("crop_size" if _is_cropped(config) else "size"):
        case {"height": height, "width": width}:
            return [height, width]
        case {"longest_edge": int()}:
            return None
        case int(side) | {"shortest_edge": int(side)} if "max_size" not in config:
            return [side, side]
    return None


def _resize(config: Config) -> Entry | None:
    """Return what an image is resized to, if its centre is then cut out."""
    kind = str(config.get("image_processor_type") or config.get("feature_extractor_type"))
    size = config.get("size")
    has_share = "crop_pct" in config or kind.startswith(("ConvNext", "Levit"))
    if isinstance(size, int):
        is_short_side = has_share or kind.startswith(_BY_SHORT_SIDE)
        size = {"shortest_edge": size} if is_short_side else {"height": size, "width": size}
    match size:
        case {"shortest_edge": int(side)} if kind.startswith("ConvNext") and side >= _CONVNEXT_STRETCHES_FROM:
            return None
        case {"shortest_edge": int(side)} if has_share:
            return {"short_side": _before_crop(side, _share(config.get("crop_pct")))}
        case {"shortest_edge": int(side)} if _is_cropped(config):
            return {"short_side": side}
        case {"height": int(height), "width": int(width)} if _is_cropped(config):
            return {"size": [height, width]}
    return None


def _share(value: object) -> float:
    return value if isinstance(value, int | float) and 0.1 <= value <= 10 else _USUAL_CROP


def _before_crop(side: int, share: float) -> int:
    return math.floor(side / share) if 0 < side < 2**31 else 0
