"""A model's inputs and outputs as it declares them."""

from dataclasses import dataclass, field, replace
from typing import Any

import onnx_ir as ir

from onnxfit.core.errors import Refusal, Remedy
from onnxfit.core.intake import Intake


@dataclass(frozen=True)
class Port:
    name: str
    dtype: ir.DataType | None
    """The element type, or None for a sequence or a map."""
    shape: tuple[int | str | None, ...] | None
    """A free axis is given as its name or as None. The shape is None if the model does not declare the rank."""

    @classmethod
    def of(cls, value: ir.Value) -> "Port":
        dtype = value.dtype if isinstance(value.type, ir.TensorType) else None
        if value.shape is None:
            return cls(value.name or "", dtype, None)
        return cls(value.name or "", dtype, tuple(map(_axis, value.shape)))

    def fixed_size(self, axis: int) -> int | None:
        return _fixed(self.shape[axis]) if self.shape else None

    def with_rows_first(self, batch_axis: int | None) -> "Port":
        """Return the port as a dataset has it. One without a batch axis gets one."""
        if self.shape is None or batch_axis == 0:
            return self
        dims = list(self.shape)
        rows = "rows" if batch_axis is None else dims.pop(batch_axis)
        return replace(self, shape=(rows, *dims))

    def describe(self) -> str:
        return "[" + ", ".join("?" if dim is None else str(dim) for dim in self.shape or ()) + "]"

    @property
    def takes_text(self) -> bool:
        return self.dtype == ir.DataType.STRING


@dataclass(frozen=True)
class InputSpec:
    """An input, with what the model shows about the data that it expects there."""

    port: Port
    shape: tuple[int | str | None, ...] | None
    """The port's shape, completed by what the first convolution shows."""
    channel_axis: int | None = None
    takes_raw_pixels: bool = False
    """Whether the model itself scales values from 0 to 255 down."""
    earlier: dict[str, Any] = field(default_factory=dict)
    """How this input was prepared when onnxfit last trained the model, or else as its maker wrote down."""
    earlier_targets: tuple[str, ...] = ()
    """The table columns that the model was trained to predict then."""
    intake: Intake = field(default_factory=Intake)
    centres_itself: bool = False
    """Whether the model's first nodes subtract a mean."""
    has_imagenet_classes: bool = False
    """Whether an output has as many scores as ImageNet has classes."""

    @property
    def image_axes(self) -> tuple[int, int] | None:
        """The axes of the height and the width, or None if the input is not an image."""
        rank = len(self.shape or ())
        if rank == 4:
            return (1, 2) if self.channel_axis == 3 else (2, 3)
        if rank == 3 and self.channel_axis is None:
            return (1, 2)
        return None

    @property
    def channels(self) -> int | None:
        if self.shape is None or self.channel_axis is None:
            return 1 if self.image_axes else None
        return _fixed(self.shape[self.channel_axis])

    def image_size(self, wanted: tuple[int, int] | None) -> tuple[int, int] | None:
        """Return the wanted height and width, or else the ones that the model fixes."""
        if self.shape is None or self.image_axes is None:
            return wanted
        height, width = (_fixed(self.shape[axis]) for axis in self.image_axes)
        if wanted is None:
            return (height, width) if height and width else None
        fitting = (height or wanted[0], width or wanted[1])
        if fitting != wanted:
            detail = f"`data.size` is {list(wanted)}, but input {self.port.name!r} takes {self.port.describe()}."
            remedy = Remedy.setting(f"Resize to {fitting[0]} x {fitting[1]}", "data.size", list(fitting))
            raise Refusal("shape_mismatch", detail, remedies=[remedy], setting="data.size")
        return wanted


def _axis(dim: int | ir.SymbolicDim) -> int | str | None:
    if not isinstance(dim, int):
        return dim.value
    return dim if dim > 0 else None  # Some exporters write a free axis as 0 or -1.


def _fixed(axis: int | str | None) -> int | None:
    return axis if isinstance(axis, int) else None
