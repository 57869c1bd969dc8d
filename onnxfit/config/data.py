"""The `data` part of a job's config."""

import io
import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, StrictInt, field_validator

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


def _numeric(constants: dict[str, JsonValue]) -> dict[str, JsonValue]:
    for name, value in constants.items():
        if _shape(value) is None:
            raise ValueError(f"{name!r} must be a finite number, true, false, or lists of those of equal lengths.")
    return constants


def _shape(value: JsonValue) -> tuple[int, ...] | None:
    """Return None if the value is no array of numbers."""
    if not isinstance(value, list):
        return () if isinstance(value, int | float) and -(2**63) <= value < 2**63 else None
    inner, *others = {_shape(item) for item in value} or {None}
    return None if inner is None or others else (len(value), *inner)


def _from_hex(given: Any) -> Any:
    is_hex = isinstance(given, str) and re.fullmatch(r"#[0-9a-fA-F]{6}", given)
    return tuple(bytes.fromhex(given[1:])) if is_hex else given


def _of_one_kind(colours: dict[str, "Colour"]) -> dict[str, "Colour"]:
    if len({type(colour) for colour in colours.values()}) > 1:
        raise ValueError("give every class a colour, or else every class a number.")
    if len(set(colours.values())) < len(colours):
        raise ValueError("two classes have the same colour.")
    return colours


Byte = Annotated[StrictInt, Field(ge=0, le=255)]
Colour = Annotated[tuple[Byte, Byte, Byte] | Annotated[StrictInt, Field(ge=0, le=65_535)], BeforeValidator(_from_hex)]
"""Red, green and blue; or a grey value or a palette's index."""
Colours = Annotated[dict[str, Colour], Field(min_length=2, max_length=10_000), AfterValidator(_of_one_kind)]
ColumnName = str | StrictInt
TextColumns = Annotated[list[ColumnName], Field(min_length=1, max_length=3)]
Side = Annotated[int, Field(ge=1, le=MAX_SIDE)]
Offset = Annotated[float, Field(ge=-1e30, le=1e30)]
Divisor = Annotated[float, Field(ge=1e-30, le=1e30)]


class AugmentConfig(Settings):
    flip: bool = False
    """Mirror half of the training images from left to right."""
    crop: bool = False
    """Shift each training image by up to an eighth of its sides, as a crop from a mirror-padded copy."""
    scale: bool = False
    """Take a random part of each image, stretched to its size. A detector's images grow or shrink by up to half."""
    colour: bool = False
    """Change the brightness, the contrast, the saturation and a little of the hue."""
    mosaic: bool = False
    """Join half of a detector's images with three others each."""

    @property
    def is_on(self) -> bool:
        return self.moves or self.colour

    @property
    def moves(self) -> bool:
        """Whether pixels change their places."""
        return self.flip or self.crop or self.scale or self.mosaic


class DataConfig(Settings):
    target: ColumnName | Annotated[list[ColumnName], Field(min_length=1)] | None = None
    """The array or column that holds the targets, or several columns. A number is a position, from 0."""
    features: Annotated[Annotated[list[ColumnName], Field(min_length=1)] | None, BeforeValidator(_listed)] = None
    """The columns that the model takes, in its order; or the one array."""
    text: Annotated[TextColumns | None, BeforeValidator(_listed)] = None
    """The column that a text model reads, or two or three in its order."""
    max_length: int | None = Field(default=None, ge=4, le=10**7)
    """The tokens at which a text is cut. By default, the model's own limit."""
    classes: Annotated[list[str | StrictInt], Field(min_length=2)] | None = None
    """The labels, in the order of the model's outputs."""
    table: Annotated[str, Field(min_length=1)] | None = None
    """The file beside an archive's images that holds their labels, or the colours of their masks."""
    file_column: ColumnName | None = None
    """The column of that table which names the images."""
    label_separator: Annotated[str, Field(max_length=8)] | None = None
    """What separates an image's labels within a cell. With the empty text, a cell is one class."""
    colours: Colours | None = None
    """Each class of the masks with its colour: `[r, g, b]`, `#rrggbb`, or a grey value."""
    other_colours: Literal["refuse", "ignore", "nearest"] = "refuse"
    """What becomes of a mask's pixels whose colour is in no class."""
    divide_by: Divisor | None = None
    """What inputs are divided by first: 255 for 8-bit pixels, unless the model scales them itself."""
    mean: Annotated[Annotated[list[Offset], Field(min_length=1)] | None, BeforeValidator(_listed)] = None
    """Subtracted next: one number, or one for each channel or feature."""
    std: Annotated[Annotated[list[Divisor], Field(min_length=1)] | None, BeforeValidator(_listed)] = None
    """What the result is divided by."""
    size: Annotated[tuple[Side, Side] | None, BeforeValidator(_square)] = None
    """The height and width that images are resized to, or one number for both."""
    resize: Literal["stretch", "crop"] | None = None
    """Whether image files are stretched whole, or keep their proportions and lose their edges."""
    channel_order: Literal["rgb", "bgr"] | None = None
    """The order that the model takes. The data's is RGB."""
    layout: Literal["channels_first", "channels_last"] | None = None
    """Where the channels are in the dataset's arrays, if their shape leaves it open."""
    batch_axes: dict[str, Annotated[StrictInt, Field(ge=0, le=31)] | None] = {}
    """The axis on which an input or output of the model has its rows, or null if it has none. Others are found."""
    constants: Annotated[dict[str, JsonValue], AfterValidator(_numeric)] = {}
    """A value for each input that is the same in every row, such as a sample rate: a number, or nested lists."""
    augment: Annotated[AugmentConfig, BeforeValidator(_switches)] = AugmentConfig()
    """Seeded changes to the training images: a list of their names, or true for `flip` and `crop`."""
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
