"""The `data` part of a job's config."""

import io
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, StrictInt, field_validator

from onnxfit.config.settings import Settings

MAX_SIDE = 16_384


def _listed(given: Any) -> Any:
    return [given] if isinstance(given, str | int | float) else given


def _square(given: Any) -> Any:
    return [given, given] if isinstance(given, int) else given


def _switches(given: Any) -> Any:
    if isinstance(given, bool):
        return {"flip": given, "crop": given}
    if isinstance(given, str | list):
        return {str(name): True for name in _listed(given)}
    return given


ColumnName = str | StrictInt
Side = Annotated[int, Field(ge=1, le=MAX_SIDE)]
Offset = Annotated[float, Field(ge=-1e30, le=1e30)]
Divisor = Annotated[float, Field(ge=1e-30, le=1e30)]


class AugmentConfig(Settings):
    flip: bool = False
    """Mirror half of the training images from left to right."""
    crop: bool = False
    """Shift each training image by up to an eighth of its sides, as a crop from a mirror-padded copy."""


class DataConfig(Settings):
    target: ColumnName | Annotated[list[ColumnName], Field(min_length=1)] | None = None
    """The array or column that holds the targets, or several columns. A number is a position, from 0."""
    features: Annotated[Annotated[list[ColumnName], Field(min_length=1)] | None, BeforeValidator(_listed)] = None
    """The columns that the model takes, in its order; or the one array."""
    classes: Annotated[list[str | StrictInt], Field(min_length=2)] | None = None
    """The labels, in the order of the model's outputs."""
    divide_by: Divisor | None = None
    """What inputs are divided by first: 255 for 8-bit pixels, unless the model scales them itself."""
    mean: Annotated[Annotated[list[Offset], Field(min_length=1)] | None, BeforeValidator(_listed)] = None
    """Subtracted next: one number, or one for each channel or feature."""
    std: Annotated[Annotated[list[Divisor], Field(min_length=1)] | None, BeforeValidator(_listed)] = None
    """What the result is divided by."""
    size: Annotated[tuple[Side, Side] | None, BeforeValidator(_square)] = None
    """The height and width that images are resized to, or one number for both."""
    channel_order: Literal["rgb", "bgr"] | None = None
    """The order that the model takes. The data's is RGB."""
    layout: Literal["channels_first", "channels_last"] | None = None
    """Where the channels are in the dataset's arrays, if their shape leaves it open."""
    augment: Annotated[AugmentConfig, BeforeValidator(_switches)] = AugmentConfig()
    """Seeded changes to the training images: true for all, or a list of their names."""
    delimiter: Annotated[str, Field(pattern=r'^[^"\r\n\x00]$')] | None = None
    """What separates a text table's cells."""
    decimal: Literal[".", ","] | None = None
    """A text table's decimal mark."""
    header: bool | None = None
    """Whether a text table's first row names its columns."""
    encoding: str | None = None
    """A text table's encoding, if it is neither Unicode nor Windows-1252."""

    @property
    def targets(self) -> list[str | int]:
        """`target` as a list, which is empty if it is not set."""
        if self.target is None:
            return []
        return self.target if isinstance(self.target, list) else [self.target]

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            io.TextIOWrapper(io.BytesIO(b"text"), name or "utf-8", "replace").read()
        except (LookupError, ValueError):
            raise ValueError(f"{name!r} is not a known text encoding. One example is 'cp1250'.") from None
        return name

    @field_validator("classes")
    @classmethod
    def _distinct_classes(cls, names: list[str | int] | None) -> list[str | int] | None:
        if names and len(set(map(str, names))) < len(names):
            raise ValueError("a class is listed twice.")
        return names
