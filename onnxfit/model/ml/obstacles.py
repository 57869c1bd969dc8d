"""Why a model of classical machine learning cannot be trained, although it runs."""

import onnx_ir as ir

from onnxfit.core.errors import Refusal
from onnxfit.model.flow import nodes_needed_for
from onnxfit.model.ml import DOMAIN
from onnxfit.model.ml.text import ENCODERS, text_inputs, text_readers
from onnxfit.model.network import Network

_TREES = "a decision tree or a forest of them"
_SUPPORT_VECTORS = "a kernel support vector machine"
_NOT_DIFFERENTIABLE = {
    "TreeEnsemble": _TREES,
    "TreeEnsembleClassifier": _TREES,
    "TreeEnsembleRegressor": _TREES,
    "SVMClassifier": _SUPPORT_VECTORS,
    "SVMRegressor": _SUPPORT_VECTORS,
}
_STILL_WORKS = "The tasks `evaluate` and `predict` work with it."


def find_obstacle(network: Network) -> Refusal | None:
    """`network` must have its linear nodes spelled out."""
    return _estimator_without_gradient(network) or _free_text(network.model)


def why_no_gradient(node: ir.Node) -> str | None:
    """Name a tree or a kernel machine as what it is."""
    kind = _NOT_DIFFERENTIABLE.get(node.op_type) if node.domain == DOMAIN else None
    return kind and f"it is {kind}, which cannot be trained by gradients"


def _estimator_without_gradient(network: Network) -> Refusal | None:
    """A layer beside or behind such a node still trains, as in a stack of estimators."""
    graph = network.model.graph
    nodes = [node for node in graph if why_no_gradient(node)]
    if not nodes:
        return None
    in_front = {node.name for node in nodes_needed_for(graph, [value for node in nodes for value in node.outputs])}
    if any(parameter.node not in in_front for parameter in network.parameters.values()):
        return None
    node = nodes[-1]
    detail = (
        f"The model is {_NOT_DIFFERENTIABLE[node.op_type]} (node {node.name!r}, {node.op_type}), "
        f"which cannot be trained by gradients. {_STILL_WORKS}"
    )
    return Refusal("nothing_to_train", detail, upload="model")


def _free_text(model: ir.Model) -> Refusal | None:
    for value in text_inputs(model):
        for node in text_readers(value):
            if node is not None and node.op_type not in (*ENCODERS, "Shape"):
                detail = (
                    f"Input {value.name!r} takes text, which node {node.name!r} ({node.op_type}) reads. Training takes "
                    "text only as the categories of an encoder. The tasks `evaluate` and `predict` take any text."
                )
                return Refusal("unsupported_input", detail, upload="model")
    return None
