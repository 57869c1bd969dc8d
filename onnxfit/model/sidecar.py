"""Judges whether an uploaded file is the one that holds a model's weights. Most models say only where to read.

Any file that is large enough can be read, so every other sign counts: a checksum, the first bytes of another format,
numbers that no model holds, and bytes behind the last tensor. Another model's file of exactly the same layout shows
none of them.
"""

import hashlib
import io
import posixpath
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import IO

import numpy as np
import onnx

from onnxfit.core.arrays import Array
from onnxfit.core.errors import Notice, Refusal
from onnxfit.model.outline import bodies_of, external_entry
from onnxfit.model.weights import ReadSidecar, byte_size, external_tensors, offset_of

_SAMPLE_BYTES = 2**16
_MOST_PADDING = 2**16
"""Exporters align a tensor to at most this, for memory mapping on Windows."""
_SIGNATURES = {
    (0, b"PK\x03\x04"): "a zip archive, such as an .npz dataset",
    (0, b"\x93NUMPY"): "a NumPy array",
    (0, b"PAR1"): "a Parquet table",
    (0, b"ARROW1"): "an Arrow table",
    (0, b"\x89HDF"): "an HDF5 file",
    (0, b"\x89PNG"): "an image",
    (0, b"\x1f\x8b\x08\x00"): "a gzip archive",
    (0, b"\x1f\x8b\x08\x08"): "a gzip archive",
    (4, b"ORTM"): "an .ort model",
    (4, b'\x00\x00\x00\x00{"'): "a safetensors file",
    (257, b"ustar"): "a tar archive",
}
_T = onnx.TensorProto
_FLOATS = (_T.FLOAT, _T.FLOAT16, _T.BFLOAT16, _T.DOUBLE)
_ABSURD = 1e15
_LEAST_TEXT_BYTES = 64


@dataclass(frozen=True)
class _Sidecar:
    location: str
    file: IO[bytes]
    tensors: Sequence[onnx.TensorProto]
    """In the order of their offsets."""

    @property
    def end(self) -> int:
        return max(map(_end_of, self.tensors))

    def read(self, offset: int, size: int) -> bytes:
        self.file.seek(offset)
        return self.file.read(size)

    def refusal(self, evidence: str) -> Refusal:
        detail = f"The file that was given as {self.location!r} does not hold this model's weights: {evidence}."
        return Refusal("invalid_model_data", f"{detail} Upload the one that was exported with the model.")


def judge_sidecars(model: onnx.ModelProto, filename: str, read_sidecar: ReadSidecar) -> list[Notice]:
    """Refuse a file that is not the model's own, and warn of one that may not be."""
    nodes = [node for body in bodies_of(model) for node in body.node]
    variances = {name for node in nodes if node.op_type == "BatchNormalization" for name in node.input[4:]}
    notices = []
    for location, tensors in external_tensors(model).items():
        with read_sidecar(location) as file:
            sidecar = _Sidecar(location, file, sorted(tensors, key=offset_of))
            if _is_proved_by_checksums(sidecar):
                continue
            _check_format(sidecar)
            _check_values(sidecar, variances)
            notices += _check_length(sidecar, filename)
    return notices


def _is_proved_by_checksums(sidecar: _Sidecar) -> bool:
    """ONNX defines a checksum as the SHA-1 of the whole file. Some tools take that of the tensor's own bytes."""
    declared = [(tensor, external_entry(tensor, "checksum").lower()) for tensor in sidecar.tensors]
    declared = [(tensor, checksum) for tensor, checksum in declared if len(checksum) == 2 * hashlib.sha1().digest_size]
    if not declared:
        return False
    whole = hashlib.sha1()
    while chunk := sidecar.file.read(_SAMPLE_BYTES):
        whole.update(chunk)
    for tensor, checksum in declared:
        if checksum == whole.hexdigest():
            return True
        if checksum != hashlib.sha1(sidecar.read(offset_of(tensor), byte_size(tensor))).hexdigest():
            raise sidecar.refusal(f"it lacks the checksum that the model has for {tensor.name!r}")
    return len(declared) == len(sidecar.tensors)


def _check_format(sidecar: _Sidecar) -> None:
    """A model may well point into a safetensors or zip file, but never at its header."""
    first = sidecar.tensors[0]
    head = sidecar.read(0, 512)
    for (offset, signature), kind in _SIGNATURES.items():
        if head.startswith(signature, offset) and offset_of(first) < offset + len(signature):
            raise sidecar.refusal(f"it is {kind}")
    if first.data_type in _FLOATS and _is_text(sidecar.read(offset_of(first), _SAMPLE_BYTES)):
        raise sidecar.refusal("it is text, such as a CSV table or a Git LFS pointer")


def _is_text(data: bytes) -> bool:
    """A few characters may be of another encoding than UTF-8."""
    text = data.decode("utf-8-sig", errors="replace")
    is_legible = text.count("\ufffd") < len(text) / 20 and "".join(text.split()).isprintable()
    return len(text) >= _LEAST_TEXT_BYTES and is_legible and "\n" in text


def _check_values(sidecar: _Sidecar, variances: Collection[str]) -> None:
    for tensor in sidecar.tensors:
        if tensor.data_type not in _FLOATS:
            continue
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
        data = sidecar.read(offset_of(tensor), min(byte_size(tensor), _SAMPLE_BYTES))
        values = np.frombuffer(data, dtype, len(data) // dtype.itemsize)
        if _are_stray_bytes(values):
            raise sidecar.refusal(f"it gives {tensor.name!r} numbers that are absurdly large, or no numbers at all")
        if tensor.name in variances and (values < 0).any():
            raise sidecar.refusal(f"it gives the variance {tensor.name!r} negative values")


def _are_stray_bytes(values: Array) -> bool:
    """A mask repeats one huge number, and a diverged model one NaN. Bytes of another meaning give many of them."""
    with np.errstate(invalid="ignore"):
        absurd = values[~(np.abs(values.astype(np.float64)) < _ABSURD)]
    patterns = np.unique(absurd.view(f"u{values.itemsize}"))
    return len(patterns) > max(4, values.size / 200)


def _check_length(sidecar: _Sidecar, filename: str) -> list[Notice]:
    behind = sidecar.read(sidecar.end, _MOST_PADDING + 1)
    if len(behind) <= _MOST_PADDING and not any(behind):
        return []
    size = sidecar.file.seek(0, io.SEEK_END)
    evidence = f"it has {size:,} bytes, and the model's tensors end at {sidecar.end:,}"
    if _is_named_after_a_model(sidecar.location, filename) and _has_no_gaps(sidecar.tensors):
        refusal = sidecar.refusal(evidence)
        raise refusal.reworded(
            f"{refusal.detail} If it is the right one, and holds more on purpose, make one file of both with "
            "`onnx.save(onnx.load(path), new_path)`."
        )
    detail = (
        f"{sidecar.location!r} holds more than this model's weights: {evidence}. That is right if several models "
        "share the file. If not, it is another model's, and the weights are wrong."
    )
    return [Notice("model_data_larger", detail)]


def _is_named_after_a_model(location: str, filename: str) -> bool:
    """Exporters name a file so when they write it for that model alone."""
    stem, *extensions = posixpath.basename(location).split(".")
    return stem == posixpath.basename(filename).split(".")[0] or any(part.startswith("onnx") for part in extensions)


def _has_no_gaps(tensors: Sequence[onnx.TensorProto]) -> bool:
    """Return whether the tensors fill the file from its start, apart from their alignment."""
    gaps = [(offset_of(after) - _end_of(before), offset_of(after)) for before, after in pairwise(tensors)]
    return offset_of(tensors[0]) == 0 and all(gap <= 0 or _is_alignment(gap, offset) for gap, offset in gaps)


def _is_alignment(gap: int, offset: int) -> bool:
    return any(gap < unit and offset % unit == 0 for unit in (16, 64, 4096, _MOST_PADDING))


def _end_of(tensor: onnx.TensorProto) -> int:
    return offset_of(tensor) + byte_size(tensor)
