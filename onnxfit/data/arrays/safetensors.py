"""Opens a safetensors file as memory-mapped arrays; the format's own library would copy them.

The file is the length of a JSON header in 8 bytes, that header, and the tensors' bytes.
"""

import json
import math
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from onnxfit.core.arrays import Array, Arrays
from onnxfit.core.errors import Refusal
from onnxfit.core.uploads import DatasetFile
from onnxfit.data.arrays.reader import ArrayReader
from onnxfit.data.cache import check_room, converted, mapped
from onnxfit.data.damage import damage_refused
from onnxfit.data.examples import chunks
from onnxfit.data.reader import Glimpse

_MAX_HEADER_BYTES = 100_000_000  # the format's limit
_TYPES: dict[str, Any] = {"BOOL": "?", "BF16": ml_dtypes.bfloat16, "F16": "<f2", "F32": "<f4", "F64": "<f8"} | {
    f"{kind}{bits}": f"<{kind.lower()}{bits // 8}" for kind in "IU" for bits in (8, 16, 32, 64)
}


class SafetensorsReader(ArrayReader):
    @staticmethod
    def recognises(glimpse: Glimpse) -> bool:
        header_bytes = int.from_bytes(glimpse.head[:8], "little")
        return glimpse.head[8:9] == b"{" and header_bytes <= _MAX_HEADER_BYTES

    def open(self) -> Arrays:
        with damage_refused(self.file):
            return open_safetensors(self.file)


def open_safetensors(file: DatasetFile) -> Arrays:
    with file.path.open("rb") as stream:
        header = json.loads(stream.read(int.from_bytes(stream.read(8), "little")))
        start = stream.tell()
    return {name: _open(file, name, entry, start) for name, entry in header.items() if name != "__metadata__"}


def _open(file: DatasetFile, name: str, entry: dict[str, Any], start: int) -> Array:
    if entry["dtype"] not in _TYPES:
        raise Refusal("invalid_dataset", f"Array {name!r} has the type {entry['dtype']}. Save it as float32.")
    dtype, shape, (begin, end) = np.dtype(_TYPES[entry["dtype"]]), tuple(entry["shape"]), entry["data_offsets"]
    if not (
        begin >= 0 and math.prod(shape) * dtype.itemsize == end - begin and start + end <= file.path.stat().st_size
    ):
        raise Refusal("invalid_dataset", f"Array {name!r} does not hold the {list(shape)} values that it declares.")
    array = mapped(file.path, dtype, shape, offset=start + begin)
    if entry["dtype"] != "BF16":
        return array

    def widen(folder: Path) -> None:
        check_room(file, 2 * array.nbytes)
        with (folder / "array").open("wb") as target:
            for _, chunk in chunks(array.reshape(-1)):
                target.write(chunk.astype(np.float32).data)

    return mapped(converted(file, ["array", name], widen)[0] / "array", np.float32, shape)
