"""Gives a classifier a plain output of scores, where it has only dictionaries of them or only the chosen class."""

from typing import Literal

import onnx_ir as ir

from onnxfit.adapters.adapter import Adaptation, Adapter
from onnxfit.core.ports import Port
from onnxfit.model.edit import Editor, name_of, values_by_name
from onnxfit.model.network import Network

_KEEP_CLASSES = ("Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze")


class ExposedScores(Adapter):
    kind: Literal["exposed_scores"] = "exposed_scores"
    scores: str
    """The value inside the model. It becomes the output `scores`."""
    replaces: str | None = None
    """The output that holds the same scores as dictionaries."""

    def apply(self, network: Network) -> Adaptation:
        model = network.model.clone()
        values = values_by_name(model)
        editor = Editor(model)
        node = ir.node("Cast", [values[self.scores]], {"to": int(ir.DataType.FLOAT)}, name=editor.fresh("scores/Cast"))
        (output,) = node.outputs
        output.name = editor.fresh("scores")
        output.dtype = ir.DataType.FLOAT
        model.graph.append(node)
        model.graph.outputs.append(output)
        if self.replaces:
            model.graph.outputs.remove(values[self.replaces])
        return Adaptation(network.with_model(model), added=[])


def behind_zipmap(model: ir.Model) -> ExposedScores | None:
    for output in model.graph.outputs:
        if (node := _producer(output)) and node.op_type == "ZipMap" and node.inputs[0]:
            return ExposedScores(scores=name_of(node.inputs[0]), replaces=output.name)
    return None


def behind_integers(model: ir.Model) -> ExposedScores | None:
    """Look behind a chosen class or quantised scores. Return None if the model has a float output of its own."""
    ports = [Port.of(output) for output in model.graph.outputs]
    if any(port.dtype is not None and port.dtype.is_floating_point() for port in ports):
        return None
    for output in model.graph.outputs:
        node = _producer(output)
        if node and node.op_type == "ArrayFeatureExtractor":  # it looks the index up in a table of labels
            node = _producer(node.inputs[1])
        if node and node.op_type in ("ArgMax", "QuantizeLinear") and node.inputs[0]:
            return ExposedScores(scores=name_of(node.inputs[0]))
    return None


def _producer(value: ir.Value | None) -> ir.Node | None:
    node = value.producer() if value else None
    return _producer(node.inputs[0]) if node and node.op_type in _KEEP_CLASSES else node
