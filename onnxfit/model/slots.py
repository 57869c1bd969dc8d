"""Which inputs of an operator hold its weights, for ONNX's operators and for ONNX Runtime's fused ones."""

from collections.abc import Sequence

import onnx_ir as ir

from onnxfit.model.edit import is_standard

CONTRIB = "com.microsoft"
"""The domain of ONNX Runtime's own operators."""
NCHWC = "com.microsoft.nchwc"
"""The domain of its operators on the CPU's blocked layout. They do not train, and their weights make a job say so."""
NORMALIZATIONS = tuple(f"{kind}Normalization" for kind in ("Batch", "Instance", "Layer", "Group", "RMS"))

_COMBINING = ("Add", "Mul", "Sum", "Concat")
_WEIGHT_SLOTS = {
    **dict.fromkeys(("Conv", "ConvTranspose", "CausalConvWithState", *NORMALIZATIONS), (1, 2)),
    **dict.fromkeys(("Gemm", "MatMul", "Einsum"), (0, 1, 2)),
    **dict.fromkeys(("RNN", "GRU", "LSTM"), (1, 2, 3, 7)),
    "DeformConv": (1, 3),
    "GroupedMatMul": (1, 3),
    "Gather": (0,),
    "PRelu": (1,),
}
_OFFSET_SLOTS = {"RNN": (5,), "GRU": (5,), "LSTM": (5, 6), "Attention": (0, 1, 2, 3), "Where": (1, 2)}

# By domain and operator: the weight slots, and the offset slots.
_FUSED_SLOTS: dict[tuple[str, str], tuple[Sequence[int], Sequence[int]]] = {
    ("", "SimplifiedLayerNormalization"): ((1,), ()),
    (CONTRIB, "Attention"): ((1, 2), (5,)),
    (CONTRIB, "BiasAdd"): ((1,), (0, 2)),
    (CONTRIB, "BiasGelu"): ((1,), ()),
    (CONTRIB, "BiasSplitGelu"): ((1,), ()),
    (CONTRIB, "EmbedLayerNormalization"): ((2, 3, 4, 5, 6), ()),
    (CONTRIB, "FastGelu"): ((1,), ()),
    (CONTRIB, "FusedConv"): ((1, 2), (3,)),
    (CONTRIB, "FusedGemm"): ((0, 1, 2), ()),
    (CONTRIB, "FusedMatMul"): ((0, 1), ()),
    (CONTRIB, "GemmFastGelu"): ((1, 2), ()),
    (CONTRIB, "GroupNorm"): ((1, 2), ()),
    (CONTRIB, "GroupQueryAttention"): ((), (10, 11, 14, 15)),
    (CONTRIB, "MatMulNBits"): ((5,), ()),
    (CONTRIB, "MultiHeadAttention"): ((3,), (0, 1, 2, 5)),
    (CONTRIB, "NhwcConv"): ((1, 2), ()),
    (CONTRIB, "RotaryEmbedding"): ((), (0,)),
    (CONTRIB, "SkipGroupNorm"): ((1, 2, 4), (0, 3)),
    (CONTRIB, "SkipLayerNormalization"): ((2, 3, 4), (0, 1)),
    (CONTRIB, "SkipSimplifiedLayerNormalization"): ((2, 3), (0, 1)),
    (CONTRIB, "TransposeMatMul"): ((0, 1), ()),
    (NCHWC, "Conv"): ((1, 2), ()),
}


def has_known_slots(node: ir.Node) -> bool:
    return is_standard(node) or (node.domain, node.op_type) in _FUSED_SLOTS


def weight_slots(node: ir.Node) -> Sequence[int]:
    """Return the inputs at which a stored tensor is a weight."""
    if is_standard(node):
        return _WEIGHT_SLOTS.get(node.op_type, ())
    return _FUSED_SLOTS.get((node.domain, node.op_type), ((), ()))[0]


def offset_slots(node: ir.Node) -> Sequence[int]:
    """Return the inputs that meet activations. A stored tensor there may be learned, or may be a mask or a table."""
    if not is_standard(node):
        return _FUSED_SLOTS.get((node.domain, node.op_type), ((), ()))[1]
    return range(len(node.inputs)) if node.op_type in _COMBINING else _OFFSET_SLOTS.get(node.op_type, ())


def is_normalization(node: ir.Node) -> bool:
    return node.op_type.endswith(("Normalization", "GroupNorm"))


def is_lookup(node: ir.Node) -> bool:
    return node.op_type in ("Gather", "EmbedLayerNormalization")
