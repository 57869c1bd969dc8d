"""Gives a detector new last layers for other classes."""

import math
from typing import Literal

import numpy as np
import onnx_ir as ir

from onnxfit.adapters.adapter import Adaptation, Adapter
from onnxfit.core.arrays import Array
from onnxfit.model.classes import CLASS_NAMES_KEY
from onnxfit.model.detector.class_axis import resize_classes
from onnxfit.model.edit import Editor, input_of, replace_stored, stored_input, values_by_name
from onnxfit.model.network import Network

_USUAL_OBJECTS = 5
_USUAL_SIDE = 640


class NewClassLayers(Adapter):
    kind: Literal["new_class_layers"] = "new_class_layers"
    strides: dict[str, int]
    """By the output of each level's class layer."""
    kept: list[int | None]
    """For each new class, the old one of the same name. It keeps what it has learned."""
    seed: int

    def apply(self, network: Network) -> Adaptation:
        model = network.model.clone()
        model.metadata_props.pop(CLASS_NAMES_KEY, None)
        editor = Editor(model)
        values = values_by_name(model)
        layers = [layer for name in self.strides if (layer := values[name].producer())]
        old_classes = len(_weight(layers[0]))

        added = []
        for level, (layer, stride) in enumerate(zip(layers, self.strides.values(), strict=True)):
            weight, bias = self._started(layer, stride, np.random.default_rng([self.seed, level]))
            added.append(replace_stored(editor, layer, 1, weight))
            if input_of(layer, 2) is None:
                layer.resize_inputs(3)
                layer.replace_input_with(2, editor.tensor(f"{added[-1]}_bias", bias))
            added.append(replace_stored(editor, layer, 2, bias))
        resize_classes(model, layers, old_classes, len(self.kept))
        return Adaptation(network.with_model(model), added)

    def _started(self, layer: ir.Node, stride: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """The bias is that of a few objects in a whole image, so that hardly any anchor fires at first."""
        old_weight, old_bias = _weight(layer), stored_input(layer, 2)
        classes = len(self.kept)
        bound = 1 / math.sqrt(old_weight[0].size)  # as PyTorch starts a convolution
        weight = rng.uniform(-bound, bound, (classes, *old_weight.shape[1:]))
        bias = np.full(classes, math.log(_USUAL_OBJECTS / classes / (_USUAL_SIDE / stride) ** 2))
        for new, old in enumerate(self.kept):
            if old is not None:
                weight[new] = old_weight[old]
                bias[new] = 0 if old_bias is None else old_bias[old]
        return weight.astype(old_weight.dtype), bias.astype(old_weight.dtype)


def _weight(layer: ir.Node) -> Array:
    weight = stored_input(layer, 1)
    assert weight is not None
    return weight
