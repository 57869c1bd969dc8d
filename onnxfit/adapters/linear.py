"""Makes scikit-learn's linear models trainable. They are put together again when the model is written."""

from dataclasses import replace
from typing import Literal

from onnxfit.adapters.adapter import Adaptation, Adapted, Adapter
from onnxfit.core.errors import Notice
from onnxfit.model.ml.linear import has_one_row_for_two_classes, linear_nodes, spell_out
from onnxfit.model.ml.mirrored import mirrored_tensors
from onnxfit.model.network import Network


class SpelledOutLinear(Adapter):
    kind: Literal["spelled_out_linear"] = "spelled_out_linear"
    for_new_head: bool = False

    def apply(self, network: Network) -> Adaptation:
        model = network.model.clone()
        notices = [_second_row(node.name) for node in linear_nodes(model) if has_one_row_for_two_classes(node)]
        spell_out(model, self.for_new_head)
        return Adaptation(replace(network.with_model(model), notices=(*network.notices, *notices)), added=[])


def with_linear_weights(network: Network, for_new_head: bool = False) -> Adapted:
    """Return the network with the weights of its linear nodes as tensors, if it has any such node."""
    adapted = Adapted(network)
    if linear_nodes(network.model) or mirrored_tensors(network.model):
        return adapted.then(SpelledOutLinear(for_new_head=for_new_head))
    return adapted


def _second_row(node: str | None) -> Notice:
    detail = (
        f"Node {node!r} has one row of coefficients for two classes, and runtimes disagree on the scores of that form. "
        "A trained model has two mirrored rows, as skl2onnx writes them, which choose the same label."
    )
    return Notice("second_row_added", detail)
