"""Tells an estimator's weights from the rest of a skl2onnx export.

skl2onnx names every constant, so names say nothing. But it writes each layer as a MatMul and an Add, and all other
tensors belong to the preprocessing, or to a formula such as a vote's.
"""

import onnx_ir as ir

from onnxfit.model.edit import name_of

_PROJECTION = "transform_matrix"
"""PCA's and TruncatedSVD's."""


def is_from_scikit_learn(model: ir.Model) -> bool:
    return model.producer_name == "skl2onnx"


def is_preprocessing(weight: ir.Value) -> bool:
    return name_of(weight).startswith(_PROJECTION)


def adds_an_intercept(node: ir.Node) -> bool:
    layers = [value.producer() for value in node.inputs if value is not None] if node.op_type == "Add" else []
    products = [layer for layer in layers if layer is not None and layer.op_type == "MatMul"]
    return any(not any(is_preprocessing(value) for value in layer.inputs if value) for layer in products)
