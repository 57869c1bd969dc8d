"""An upload after its repairs: the graph that is trained, and that the results are written back into."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import onnx
import onnx_ir as ir

from onnxfit.core.errors import Notice, Problem, Refusal, listing, one_line
from onnxfit.core.uploads import ModelFiles
from onnxfit.model import randomness
from onnxfit.model.batchnorm.layer import Layer
from onnxfit.model.batchnorm.repair import repair_batchnorm
from onnxfit.model.edit import name_of
from onnxfit.model.flow import downstream
from onnxfit.model.load import load
from onnxfit.model.normalise import normalise
from onnxfit.model.parameters import Parameter, find_parameters


@dataclass
class Network:
    upload: ir.Model
    """As it came, but for `normalise`."""
    model: ir.Model
    """Repaired, with every BatchNormalization in inference form and the random nodes still in place."""
    layers: list[Layer]
    defined_outputs: list[str]
    """The outputs for which the upload says what inference gives: no training-mode node feeds them."""
    rewritten: bool
    notices: list[Notice] = field(default_factory=list)

    @classmethod
    def load(cls, files: ModelFiles, declared: Mapping[str, str] | None = None) -> "Network":
        """`declared` is the config's `batchnorm.layers`, which can change a layer's role."""
        try:
            return cls.from_proto(load(files), declared)
        except (Problem, MemoryError):
            raise
        except Exception as error:  # a graph that breaks the format's rules trips the library in many ways
            cause = error.__cause__ or error
            raise Refusal(
                "invalid_model", f"{files.filename!r} is not a valid ONNX model: {one_line(cause)}"
            ) from error

    @classmethod
    def from_proto(cls, proto: onnx.ModelProto, declared: Mapping[str, str] | None = None) -> "Network":
        model = normalise(proto)
        upload = model.clone()
        random_nodes = randomness.random_at_inference(model)
        repairs = repair_batchnorm(model, declared or {})
        changed = [value for node in (*random_nodes, *repairs.changed) for value in node.outputs]
        undefined = downstream(model.graph, changed)
        defined = [name_of(value) for value in model.graph.outputs if value not in undefined]
        notices = [*repairs.notices, *randomness.detach_switches(model), *randomness.describe(model)]
        if dropped := [v.name for v in upload.graph.outputs if name_of(v) not in map(name_of, model.graph.outputs)]:
            detail = f"The outputs {listing(dropped)} are training-mode statistics; the returned model lacks them."
            notices.append(Notice("outputs_removed", detail))
        rewritten = _outline(upload) != _outline(randomness.without_randomness(model))
        return cls(upload, model, repairs.layers, defined, rewritten, notices)

    @cached_property
    def inference_model(self) -> ir.Model:
        return randomness.without_randomness(self.model)

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        return find_parameters(self.model)

    @property
    def running_layers(self) -> list[Layer]:
        return [layer for layer in self.layers if layer.role == "running"]

    @property
    def statistics(self) -> list[str]:
        return [name for layer in self.running_layers for name in (layer.mean, layer.variance)]

    def refresh(self) -> None:
        """Call after changing `model`."""
        for name in ("inference_model", "parameters"):
            vars(self).pop(name, None)


def _outline(model: ir.Model) -> list[object]:
    return [
        (node.op_type, [value and value.name for value in node.inputs], len(node.outputs), sorted(node.attributes))
        for node in model.graph.all_nodes()
    ]
