"""Tells an estimator's weights from the rest of a skl2onnx export.

skl2onnx names every constant, so names say nothing. But it writes each layer as a MatMul and an Add, and all other
tensors belong to the preprocessing, or to a formula such as a vote's.
"""

import onnx_ir as ir

from onnxfit.model.edit import name_of, root

REGRESSOR = "Regressor"
"""The ending of an output that holds amounts, whichever operators compute them."""
_PROJECTION = "transform_matrix"
"""PCA's and TruncatedSVD's."""
_AMOUNTS = "variable"
"""The output of a regressor. A classifier's have other names."""


def is_from_scikit_learn(model: ir.Model) -> bool:
    return model.producer_name == "skl2onnx"


def is_regressor(node: ir.Node | None) -> bool:
    """Tell whether this is a LinearRegressor, an SVMRegressor or a TreeEnsembleRegressor."""
    return node is not None and node.op_type.endswith(REGRESSOR)


def regressor_outputs(model: ir.Model) -> list[str]:
    """Return the outputs that hold amounts, although a dense layer makes them as it would make logits."""

    def holds_amounts(output: ir.Value) -> bool:
        is_named = is_from_scikit_learn(model) and output.name == _AMOUNTS
        return is_named or is_regressor(root(output).producer())

    return [name_of(output) for output in model.graph.outputs if holds_amounts(output)]


def is_preprocessing(weight: ir.Value) -> bool:
    return name_of(weight).startswith(_PROJECTION)


def adds_an_intercept(node: ir.Node) -> bool:
    layers = [value.producer() for value in node.inputs if value is not None] if node.op_type == "Add" else []
    products = [layer for layer in layers if layer is not None and layer.op_type == "MatMul"]
    return any(not any(is_preprocessing(value) for value in layer.inputs if value) for layer in products)
