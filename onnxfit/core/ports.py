"""A model's inputs and outputs as it declares them."""

from dataclasses import dataclass, field
from typing import Any

import onnx_ir as ir

from onnxfit.core.errors import Refusal


@dataclass(frozen=True)
class Port:
    name: str
    dtype: ir.DataType | None
    """None for a sequence or a map."""
    shape: tuple[int | str | None, ...] | None
    """A free axis is its name, or None. The whole is None if not even the rank is declared."""

    @classmethod
    def of(cls, value: ir.Value) -> "Port":
        dtype = value.dtype if isinstance(value.type, ir.TensorType) else None
        if value.shape is None:
            return cls(value.name or "", dtype, None)
        dims = [(dim if dim > 0 else None) if isinstance(dim, int) else dim.value for dim in value.shape]
        return cls(value.name or "", dtype, tuple(dims))

    @property
    def fixed_batch(self) -> int | None:
        return self.shape[0] if self.shape and isinstance(self.shape[0], int) else None

    def describe(self) -> str:
        return "[" + ", ".join("?" if dim is None else str(dim) for dim in self.shape or ()) + "]"


@dataclass(frozen=True)
class InputSpec:
    """An input, with what the model shows about the data that it expects there."""

    port: Port
    shape: tuple[int | str | None, ...] | None
    """The port's, completed by the first convolution."""
    channel_axis: int | None = None
    takes_raw_pixels: bool = False
    """The model itself scales values from 0 to 255 down."""
    earlier: dict[str, Any] = field(default_factory=dict)
    """How this input was prepared when onnxfit last trained the model."""
    earlier_targets: tuple[str, ...] = ()
    """The columns of a table that it was trained to give then."""

    @property
    def image_axes(self) -> tuple[int, int] | None:
        """Of the height and the width."""
        rank = len(self.shape or ())
        if rank == 4:
            return (1, 2) if self.channel_axis == 3 else (2, 3)
        return (1, 2) if rank == 3 and self.channel_axis is None else None

    @property
    def channels(self) -> int | None:
        if self.shape is None or self.channel_axis is None:
            return 1 if self.image_axes else None
        return dim if isinstance(dim := self.shape[self.channel_axis], int) else None

    def image_size(self, wanted: tuple[int, int] | None) -> tuple[int, int] | None:
        """The size that is wanted, or else the one that the model fixes."""
        if self.shape is None or self.image_axes is None:
            return wanted
        height, width = (dim if isinstance(dim := self.shape[axis], int) else None for axis in self.image_axes)
        if wanted and (height or wanted[0], width or wanted[1]) != wanted:
            detail = f"`data.size` is {list(wanted)}, but input {self.port.name!r} takes {self.port.describe()}."
            raise Refusal("shape_mismatch", detail)
        return wanted or ((height, width) if height and width else None)
