"""Weights that are packed in blocks of a few bits, for ONNX Runtime's MatMulNBits. Only LoRA can adapt them."""

import onnx_ir as ir

from onnxfit.model.edit import attribute, name_of, root, stored
from onnxfit.model.slots import CONTRIB

PACKED_PRODUCT = "MatMulNBits"
_FLOAT32_ACCURACY = 1


def is_packed_product(node: ir.Node) -> bool:
    return node.domain == CONTRIB and node.op_type == PACKED_PRODUCT


def packed_tensors(model: ir.Model) -> list[str]:
    """Return the names of the codes and the scales. The zero points are small, and their type says how to read them."""
    nodes = filter(is_packed_product, model.graph.all_nodes())
    sources = [root(value) for node in nodes for value in node.inputs[1:3] if value is not None]
    return list(dict.fromkeys(name_of(value) for value in sources if stored(value) is not None))


def rounds_activations(model: ir.Model) -> bool:
    """Tell whether the model lets the runtime round the input of such a product to 16 or 8 bits."""
    nodes = filter(is_packed_product, model.graph.all_nodes())
    return any(attribute(node, "accuracy_level", 0) > _FLOAT32_ACCURACY for node in nodes)
