"""A model's inputs and outputs as it declares them."""

from dataclasses import dataclass

import onnx_ir as ir

from onnxfit.graph.edit import name_of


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
            return cls(name_of(value), dtype, None)
        dims = [(dim if dim > 0 else None) if isinstance(dim, int) else dim.value for dim in value.shape]
        return cls(name_of(value), dtype, tuple(dims))

    @property
    def fixed_batch(self) -> int | None:
        return self.shape[0] if self.shape and isinstance(self.shape[0], int) else None

    def describe(self) -> str:
        return "[" + ", ".join("?" if dim is None else str(dim) for dim in self.shape or ()) + "]"
