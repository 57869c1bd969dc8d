"""Finds a head of the YOLOv8 kind by its structure.

Each level of such a head ends in two convolutions. One gives bins for the four sides of a box, which go into a Softmax.
The other gives a logit for each class, which goes into a Sigmoid. Only rearranging lies between.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import onnx_ir as ir

from onnxfit.model.edit import name_of, stored_input
from onnxfit.model.flow import downstream

SIDES = 4
_REARRANGING = ("Cast", "Concat", "Flatten", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Transpose")


@dataclass(frozen=True)
class DetectionHead:
    box_layers: list[ir.Node]
    """In the order of the model's anchors."""
    class_layers: list[ir.Node]
    """Empty if the classes are scored in another way."""
    softmaxes: list[ir.Node]

    @property
    def outputs(self) -> list[str]:
        return [name_of(layer.outputs[0]) for layer in (*self.box_layers, *self.class_layers)]

    @property
    def classes(self) -> int:
        return _channels(self.class_layers[0])

    @property
    def is_whole(self) -> bool:
        """Every level has both layers, and all levels are alike."""
        are_alike = all(len(set(map(_channels, layers))) == 1 for layers in (self.box_layers, self.class_layers))
        return are_alike and len(self.box_layers) == len(self.class_layers)

    def decoding(self, graph: ir.Graph) -> list[ir.Node]:
        """Return the nodes behind its layers."""
        layers = [*self.box_layers, *self.class_layers]
        behind = downstream(graph, [layer.outputs[0] for layer in layers])
        return [node for node in graph if node not in layers and any(value in behind for value in node.outputs)]


def find_head(model: ir.Model) -> DetectionHead | None:
    graph = model.graph
    softmaxes = [node for node in graph if node.op_type == "Softmax" and _ends_in_bins(graph, node)]
    if not softmaxes:
        return None
    sigmoids = [node for node in graph if node.op_type == "Sigmoid" and _is_behind_last_layers(graph, node)]
    box_layers = _layers_behind(softmaxes)
    class_layers = _layers_behind(sigmoids)
    if set(box_layers) <= set(class_layers):  # each level joins its two layers, and a Split parts them again
        box_layers, class_layers = box_layers[0::2], class_layers[1::2]
    if any(_channels(layer) % SIDES for layer in box_layers):
        return None
    return DetectionHead(box_layers, class_layers, softmaxes)


def _ends_in_bins(graph: ir.Graph, softmax: ir.Node) -> bool:
    """A side's distance is the mean of its bins, so their chances are weighted by 0, 1, 2 and so on."""
    readers = [node for node, _ in softmax.outputs[0].uses()]
    while len(readers) == 1 and readers[0].op_type in _REARRANGING:
        readers = [node for node, _ in readers[0].outputs[0].uses()]
    weights = [stored_input(node, index) for node in readers for index in range(len(node.inputs))]
    counts_up = any(x is not None and x.size > 1 and x.ravel().tolist() == list(range(x.size)) for x in weights)
    return counts_up and _is_behind_last_layers(graph, softmax)


def _is_behind_last_layers(graph: ir.Graph, node: ir.Node) -> bool:
    """An activation or an attention map inside the network leads to further layers."""
    if not _layers_behind([node]):
        return False
    behind = downstream(graph, node.outputs)
    return not any(is_layer(later) and later.inputs[0] in behind for later in graph)


def is_layer(node: ir.Node) -> bool:
    """Tell a learned convolution from the one that weighs the bins."""
    weight = stored_input(node, 1) if node.op_type.endswith("Conv") else None
    return weight is not None and not (len(weight) == 1 and weight.ravel().tolist() == list(range(weight.size)))


def _layers_behind(nodes: Iterable[ir.Node]) -> list[ir.Node]:
    """Return the convolutions whose results the nodes read, in order. None at all if they read anything else."""
    layers = []
    pending = [node.inputs[0] for node in nodes]
    while pending:
        value = pending.pop(0)
        source = value.producer() if value else None
        if source and source.op_type == "Conv" and is_layer(source):
            layers.append(source)
        elif source and source.op_type in _REARRANGING:
            pending[:0] = source.inputs if source.op_type == "Concat" else source.inputs[:1]
        else:
            return []
    return list(dict.fromkeys(layers))


def _channels(layer: ir.Node) -> int:
    weight = stored_input(layer, 1)
    assert weight is not None
    return len(weight)
