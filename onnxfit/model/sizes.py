"""How large a model may be. One .onnx file holds 2 GiB, and weights in a sidecar are limited only by the upload."""

import onnx

from onnxfit.core.errors import Refusal
from onnxfit.core.uploads import ModelFiles
from onnxfit.model.weights import byte_size, external_tensors, large_weights

MAX_FILE_BYTES = 2**31 - 2**20  # What one protobuf message holds, less room for the repairs.
_MOST_GROWTH = 10
"""From an upload to its weights. Real ones hardly compress, while a zip of zeros could fill the disk."""


def check_file_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        detail = (
            f"The .onnx file takes {_gibibytes(size)}, and its format holds 2. Keep the weights in initializers, and "
            "save those in a sidecar: `onnx.save(model, path, save_as_external_data=True)`."
        )
        raise Refusal("model_too_large", detail)


def check_external_sizes(model: onnx.ModelProto, files: ModelFiles) -> None:
    """Check what the external tensors declare, before any of them is read."""
    external = [tensor for tensors in external_tensors(model).values() for tensor in tensors]
    declared = sum(map(byte_size, external))
    uploaded = sum(path.stat().st_size for path in (files.model, files.sidecar) if path)
    if declared > max(MAX_FILE_BYTES, _MOST_GROWTH * uploaded):
        detail = (
            f"The model's weights take {_gibibytes(declared)}, over {_MOST_GROWTH} times the {uploaded:,} bytes that "
            "were uploaded. Upload the whole sidecar, and do not compress it."
        )
        raise Refusal("model_too_large", detail)
    mapped = sum(byte_size(tensor) for tensor in large_weights(model) if tensor.data_location == tensor.EXTERNAL)
    check_file_size(declared - mapped)  # the others move into the graph


def _gibibytes(size: int) -> str:
    return f"{min(size, 2**70) / 2**30:.1f} GiB"  # A damaged shape can exceed any float.
