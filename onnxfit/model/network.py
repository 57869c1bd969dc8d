"""An upload after its repairs: the graph that is trained, and that the results are written back into."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import onnx
import onnx_ir as ir

from onnxfit.core.errors import Notice, Refusal, listing
from onnxfit.core.uploads import ModelFiles
from onnxfit.model import randomness
from onnxfit.model.batchnorm.layer import Layer, Role
from onnxfit.model.batchnorm.repair import repair_batchnorm
from onnxfit.model.dequantised import parameters_behind_quantisation
from onnxfit.model.edit import name_of
from onnxfit.model.flow import downstream
from onnxfit.model.load import load
from onnxfit.model.normalise import normalise
from onnxfit.model.outline import from_outline
from onnxfit.model.packed import packed_tensors
from onnxfit.model.parameters import Parameter
from onnxfit.model.quantised_outputs import remove_dequantised_outputs, with_dequantised_outputs
from onnxfit.model.validity import refused_if_invalid


@dataclass(frozen=True)
class Network:
    """Its models are never edited. To change one, edit a clone, which shares the weights, and call `with_model`."""

    upload: ir.Model
    """The model as it came, apart from `normalise`."""
    model: ir.Model
    """The repaired model, with every BatchNormalization in inference form and the random nodes still in place."""
    layers: tuple[Layer, ...]
    defined_outputs: tuple[str, ...]
    """The outputs for which the upload says what inference gives: no training-mode node feeds them."""
    rewritten: bool
    """Whether the repairs changed any node, so that they need a check."""
    notices: tuple[Notice, ...] = ()
    splits_by_source: bool = True
    """Whether merged tensors were split by the exporter's word. Jobs that began without that go on without it."""

    @classmethod
    def load(
        cls,
        files: ModelFiles,
        declared: Mapping[str, str] | None = None,
        roles: Mapping[str, Role] | None = None,
        splits_by_source: bool = True,
    ) -> "Network":
        """Load and repair an upload.

        `declared` is the config's `batchnorm.layers`, which can change a layer's role. `roles` holds the roles that an
        earlier load found, by node name, and replaces the guess. The upload is then not judged again.
        """
        try:
            loaded = load(files, is_accepted=roles is not None)
            with refused_if_invalid(loaded.proto, repr(files.filename)):
                network = cls._repaired(loaded.model(), declared or {}, roles or {}, splits_by_source)
            return replace(network, notices=(*loaded.notices, *network.notices))
        except Refusal as refusal:
            if refusal.setting is None:
                refusal.upload = "model"
            raise

    @classmethod
    def from_proto(cls, proto: onnx.ModelProto, declared: Mapping[str, str] | None = None) -> "Network":
        """Repair a model that is in memory with all of its weights. It takes `proto` over."""
        return cls._repaired(from_outline(proto, np.empty(0, np.uint8)), declared or {}, {}, by_source=True)

    @classmethod
    def _repaired(
        cls, model: ir.Model, declared: Mapping[str, str], roles: Mapping[str, Role], by_source: bool
    ) -> "Network":
        model = normalise(model)
        upload = model.clone()
        random_nodes = randomness.random_at_inference(model)
        repairs = repair_batchnorm(model, declared, roles, by_source)
        changed = [value for node in (*random_nodes, *repairs.changed) for value in node.outputs]
        undefined = downstream(model.graph, changed)
        defined = [name_of(value) for value in model.graph.outputs if value not in undefined]
        notices = [*repairs.notices, *randomness.detach_switches(model), *randomness.describe(model)]
        kept = {value.name for value in model.graph.outputs}
        if dropped := [value.name for value in upload.graph.outputs if value.name not in kept]:
            detail = f"The outputs {listing(dropped)} are training-mode statistics; the returned model lacks them."
            notices.append(Notice("outputs_removed", detail))
        rewritten = _wiring(upload) != _wiring(randomness.without_randomness(model))
        model = with_dequantised_outputs(model)
        return cls(upload, model, tuple(repairs.layers), tuple(defined), rewritten, tuple(notices), by_source)

    def with_model(self, model: ir.Model, added_layers: Iterable[Layer] = ()) -> "Network":
        """Return the network with an edited clone of `model` in its place."""
        return replace(self, model=model, layers=(*self.layers, *added_layers))

    @cached_property
    def inference_model(self) -> ir.Model:
        """The deterministic model that is probed and measured."""
        return randomness.without_randomness(self.model)

    @cached_property
    def returned_model(self) -> ir.Model:
        """The model that the user gets. It has no regularisers, but still samples where that is part of an output."""
        model = randomness.without_regularisers(self.model)
        remove_dequantised_outputs(model)
        return model

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        return parameters_behind_quantisation(self.model)

    @property
    def running_layers(self) -> list[Layer]:
        return [layer for layer in self.layers if layer.role == "running"]

    @property
    def statistics(self) -> list[str]:
        return [name for layer in self.running_layers for name in (layer.mean, layer.variance)]

    @property
    def weights(self) -> list[str]:
        """The stored tensors that compiled graphs take as inputs, and do not fold in."""
        return [*self.parameters, *self.statistics, *packed_tensors(self.model)]


def in_measured_form(returned: ir.Model) -> ir.Model:
    """Return a returned model in the form of `inference_model`, with the values that a job's figures rest on."""
    return with_dequantised_outputs(randomness.without_randomness(returned))


def _wiring(model: ir.Model) -> list[object]:
    """Return each node's operator, inputs, number of outputs and attribute names, for a comparison."""
    wiring: list[object] = []
    for node in model.graph.all_nodes():
        inputs = [None if value is None else value.name for value in node.inputs]
        wiring.append((node.op_type, inputs, len(node.outputs), sorted(node.attributes)))
    return wiring
