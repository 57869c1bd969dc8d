"""The forms of operators that ONNX Runtime 1.19 computes wrongly. It is then no oracle for the compiled graph."""

import onnx_ir as ir
import onnxruntime

from onnxfit.model.edit import attribute, input_of
from onnxfit.model.slots import CONTRIB

# Any of these optional inputs may go wrong.
_DISPUTED_INPUTS = {
    "Attention": (5,),  # a bias that is broadcast over the rows
    "GroupQueryAttention": (5,),  # the outputs at padded positions
    "MultiHeadAttention": (4, 5),  # the mask of a cross-attention, and a broadcast bias
    "SkipSimplifiedLayerNormalization": (3,),  # the bias is ignored
}


def has_disputed_node(model: ir.Model) -> bool:
    return any(map(_is_disputed, model.graph.all_nodes()))


def _is_disputed(node: ir.Node) -> bool:
    if node.domain == CONTRIB and onnxruntime.__version__.startswith("1.19."):
        return any(input_of(node, index) is not None for index in _DISPUTED_INPUTS.get(node.op_type, ()))
    # ONNX's evaluator averages this one wrongly too.
    is_pool = (node.domain, node.op_type) == ("", "AveragePool")
    return is_pool and bool(attribute(node, "ceil_mode") and attribute(node, "count_include_pad"))
