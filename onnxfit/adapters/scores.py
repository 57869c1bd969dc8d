"""Gives a classifier a plain output of scores, where it has only dictionaries of them or only the chosen class."""

from typing import Literal

import onnx_ir as ir

from onnxfit.adapters.adapter import Adaptation, Adapter
from onnxfit.config.job import Config
from onnxfit.core.ports import Port
from onnxfit.model.class_outputs import class_outputs, source_of
from onnxfit.model.edit import Editor, name_of, values_by_name
from onnxfit.model.network import Network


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

    def renamed_in(self, config: Config, adapted: ir.Model) -> Config:
        """Return the config with the new output wherever `loss` names the one that it replaces."""
        if not isinstance(config.loss, dict):
            return config
        exposed = name_of(adapted.graph.outputs[-1])
        loss = {exposed if output == self.replaces else output: item for output, item in config.loss.items()}
        return config.model_copy(update={"loss": loss})


def behind_zipmap(model: ir.Model) -> ExposedScores | None:
    for found in class_outputs(model):
        if found.is_dictionaries:
            return ExposedScores(scores=name_of(found.scores), replaces=found.output.name)
    return None


def behind_integers(model: ir.Model) -> ExposedScores | None:
    """Look behind a chosen class or quantised scores. Return None if the model has a float output of its own."""
    ports = [Port.of(output) for output in model.graph.outputs]
    if any(port.dtype is not None and port.dtype.is_floating_point() for port in ports):
        return None
    chosen = {found.output: found.scores for found in class_outputs(model)}
    for output in model.graph.outputs:
        if output in chosen:
            return ExposedScores(scores=name_of(chosen[output]))
        node = source_of(output).producer()
        if node and node.op_type == "QuantizeLinear" and node.inputs[0]:
            return ExposedScores(scores=name_of(node.inputs[0]))
    return None
