"""Puts (x − mean) / std in front of a model's first layer, for good. The result takes the features as they are."""

from typing import Literal

import numpy as np

from onnxfit.adapters.adapter import Adaptation, Adapter
from onnxfit.model.edit import Editor, name_of, values_by_name
from onnxfit.model.export import frozen_tensors
from onnxfit.model.network import Network


class Standardization(Adapter):
    kind: Literal["standardization"] = "standardization"
    input: str
    trailing_axes: int
    """How many of the input's axes follow that of its features."""
    mean: list[float]
    std: list[float]

    def apply(self, network: Network) -> Adaptation:
        model = network.model.clone()
        editor = Editor(model)
        raw = values_by_name(model)[self.input]
        assert raw.dtype is not None
        readers = list(raw.uses())
        shape = (-1, *[1] * self.trailing_axes)
        mean = editor.tensor(f"{self.input}.mean", np.array(self.mean, raw.dtype.numpy()).reshape(shape))
        std = editor.tensor(f"{self.input}.std", np.array(self.std, raw.dtype.numpy()).reshape(shape))

        first = model.graph[0]
        standardized = editor.before(first, "Div", [editor.before(first, "Sub", [raw, mean]), std])
        for node, index in readers:
            node.replace_input_with(index, standardized)
        zeros = np.zeros_like(frozen_tensors(model, [name_of(mean)])[name_of(mean)])
        neutral = {name_of(mean): zeros, name_of(std): zeros + 1}
        return Adaptation(network.with_model(model), added=[], neutral=neutral)
