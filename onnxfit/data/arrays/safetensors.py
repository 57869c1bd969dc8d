"""Opens a safetensors file as memory-mapped arrays.

The library reads and checks the header. It would copy the tensors, so they are mapped here. The format keeps
them back to back at the end of the file.
"""

import math
from pathlib import Path

import ml_dtypes
import numpy as np
from safetensors import safe_open

from onnxfit.core.arrays import Array, Arrays, Shape
from onnxfit.core.errors import Refusal
from onnxfit.core.uploads import DatasetFile
from onnxfit.data.arrays.reader import ArrayReader
from onnxfit.data.cache import check_room, converted, mapped
from onnxfit.data.damage import damage_refused
from onnxfit.data.examples import chunks
from onnxfit.data.reader import Glimpse

_MAX_HEADER_BYTES = 100_000_000
"""The format's own limit."""
_TYPES: dict[str, np.dtype] = {
    "BOOL": np.dtype(bool),
    "BF16": np.dtype(ml_dtypes.bfloat16),
    **{f"F{bits}": np.dtype(f"<f{bits // 8}") for bits in (16, 32, 64)},
    **{f"I{bits}": np.dtype(f"<i{bits // 8}") for bits in (8, 16, 32, 64)},
    **{f"U{bits}": np.dtype(f"<u{bits // 8}") for bits in (8, 16, 32, 64)},
}


class SafetensorsReader(ArrayReader):
    @staticmethod
    def recognises(glimpse: Glimpse) -> bool:
        header_bytes = int.from_bytes(glimpse.head[:8], "little")
        return glimpse.head[8:9] == b"{" and header_bytes <= _MAX_HEADER_BYTES

    def open(self) -> Arrays:
        file = self.file
        layouts = _layouts(file)
        offset = file.path.stat().st_size - sum(dtype.itemsize * math.prod(shape) for dtype, shape in layouts.values())
        arrays = {}
        for name, (dtype, shape) in layouts.items():
            with damage_refused(file):
                array = mapped(file.path, dtype, shape, offset=offset)
            offset += array.nbytes
            arrays[name] = _widened(file, name, array) if dtype == ml_dtypes.bfloat16 else array
        return arrays


def _layouts(file: DatasetFile) -> dict[str, tuple[np.dtype, Shape]]:
    """Return each tensor's type and shape, in the order of the file."""
    layouts = {}
    with damage_refused(file), safe_open(file.path, framework="numpy") as tensors:
        for name in tensors.offset_keys():
            tensor = tensors.get_slice(name)
            if tensor.get_dtype() not in _TYPES:
                detail = f"Array {name!r} has the type {tensor.get_dtype()}. Save it as float32."
                raise Refusal("invalid_dataset", detail)
            layouts[name] = (_TYPES[tensor.get_dtype()], tuple(tensor.get_shape()))
    return layouts


def _widened(file: DatasetFile, name: str, array: Array) -> Array:
    """Return bfloat16 as float32, which NumPy counts among the floats."""

    def convert(folder: Path) -> None:
        check_room(file, 2 * array.nbytes)
        with (folder / "array").open("wb") as target:
            for _, chunk in chunks(array.reshape(-1)):
                target.write(chunk.astype(np.float32).data)

    folder, _ = converted(file, ["array", name], convert)
    return mapped(folder / "array", np.float32, array.shape)
