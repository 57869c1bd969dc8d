"""The changes to a config that settle the questions a dataset can leave open."""

from collections.abc import Iterable

from onnxfit.core.errors import Remedy

NO_AUGMENTING = Remedy.setting("Do not augment", "data.augment", False)
NO_RESIZING = Remedy.setting("Do not resize", "data.size", None)
NO_REORDERING = Remedy.setting("Keep the channels' order", "data.channel_order", "rgb")
NO_SCALING = Remedy("Do not scale", {"data": {"divide_by": 1, "mean": None, "std": None}})
IMAGENET_SCALING = Remedy(
    "Scale as for ImageNet", {"data": {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}}
)
NEW_HEAD = Remedy.setting("Replace the head", "replace_head", True)
HAS_HEADER = Remedy.setting("It names the columns", "data.header", True)
HEADER = (HAS_HEADER, Remedy.setting("It is data", "data.header", False))
DECIMAL = (
    Remedy.setting("1.5 is one and a half", "data.decimal", "."),
    Remedy.setting("1,5 is one and a half", "data.decimal", ","),
)
SCALING = (
    Remedy.setting("They are pixels", "data.divide_by", 255),
    Remedy.setting("Leave them as they are", "data.divide_by", 1),
)
LAYOUT = (
    Remedy.setting("Channels come first", "data.layout", "channels_first"),
    Remedy.setting("Channels come last", "data.layout", "channels_last"),
)


def resize(height: int, width: int) -> Remedy:
    size = height if height == width else [height, width]
    return Remedy.setting(f"Resize to {height} \N{MULTIPLICATION SIGN} {width}", "data.size", size)


def targets(columns: Iterable[str | int]) -> list[Remedy]:
    """Offer each column, by its name or its position, as the target."""
    return [Remedy.setting(f"Predict {column}", "data.target", column) for column in columns]
