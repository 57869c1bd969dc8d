"""Decides which running layers update their statistics in a job."""

from collections.abc import Collection

from onnxfit.config.job import BatchNormConfig
from onnxfit.model.batchnorm.classify import declared_mode
from onnxfit.model.batchnorm.layer import Layer
from onnxfit.model.edit import name_of, nodes_of, values_by_name
from onnxfit.model.flow import downstream
from onnxfit.model.network import Network


def updating_layers(network: Network, config: BatchNormConfig, trained: Collection[str]) -> list[Layer]:
    """Return the layers in mode `train`. Nodes that are one layer called twice are frozen together."""
    graph = network.model.graph
    values = values_by_name(network.model)
    nodes = {name_of(node): node for node in nodes_of(network.model, "BatchNormalization")}
    moving = downstream(graph, [values[name] for name in trained])
    fixed = downstream(graph, [values[name] for name in network.parameters if name not in trained])

    def mode_of(layer: Layer) -> str:
        mode = declared_mode(config.layers, layer.aliases) or config.mode
        if mode != "auto":
            return mode
        x, *affine = nodes[layer.name].inputs[:3]
        # A layer without scale and bias follows the layers in front of it.
        deciding = affine if any(value in moving or value in fixed for value in affine) else [x]
        frozen = any(value in fixed for value in deciding) and not any(value in moving for value in deciding)
        return "frozen" if frozen else "train"

    frozen = {layer.mean for layer in network.running_layers if mode_of(layer) == "frozen"}
    return [layer for layer in network.running_layers if layer.mean not in frozen]
