"""ONNX Runtime's optimisers write LayerNormalization into opsets that lack it, and onnx.checker rejects that."""

import onnx_ir as ir

from onnxfit.core.errors import Notice
from onnxfit.model.edit import nodes_of

_FIRST_OPSET = 17
# From this opset to 17, operators only gained types and options, except RoiAlign, whose default changed.
_OLDEST_OF_THE_SAME_MEANING = 13


def raise_opset_for_layer_norm(model: ir.Model) -> list[Notice]:
    """Declare the opset that has LayerNormalization, in place, if no node means anything else under it."""
    opset = model.opset_imports[""]
    if not _OLDEST_OF_THE_SAME_MEANING <= opset < _FIRST_OPSET:
        return []
    if not nodes_of(model, "LayerNormalization") or (opset < 16 and nodes_of(model, "RoiAlign")):
        return []
    model.opset_imports[""] = _FIRST_OPSET
    detail = f"The model has LayerNormalization, which its opset {opset} lacks, so the result declares {_FIRST_OPSET}."
    return [Notice("opset_raised", detail)]
