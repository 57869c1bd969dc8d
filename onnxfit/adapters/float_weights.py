"""Trains quantised weights in float, and returns them as codes with the scales that they came with.

A float copy gathers updates that are smaller than one step. Every pass quantises it, so training, and every reported
figure, sees the very codes that are returned.
"""

from collections.abc import Mapping
from functools import partial
from typing import Literal

import numpy as np
import onnx_ir as ir

from onnxfit.adapters.adapter import Adaptation, Adapter, Scaffold
from onnxfit.core.arrays import Array, Arrays
from onnxfit.core.errors import Notice, Remedy, listing
from onnxfit.model.edit import Editor, attribute, name_of, store, values_by_name
from onnxfit.model.network import Network
from onnxfit.model.quantisation import CODE_RANGE, QUANTISE, QuantisedTensor, quantised_tensors

_CLIPPED_SHARE = 0.05
"""Of one tensor's weights. A few are always at the end of the range, since the range was fitted to them."""
_CLIPPED_SHARE_OF_A_VECTOR = 0.5
"""A normalisation's gains all lie near the end of their range."""

Weights = Mapping[str, QuantisedTensor]


class FloatWeights(Adapter):
    kind: Literal["float_weights"] = "float_weights"
    weights: list[str]

    def apply(self, network: Network) -> Adaptation:
        """The adapted model is for the compiler alone: no runtime has a QuantizeLinear for a bias's int32."""
        model = network.model.clone()
        quantised = quantised_tensors(model)
        weights = {name: quantised[name] for name in self.weights}
        values = values_by_name(model)
        editor = Editor(model)
        for name, weight in weights.items():
            _quantise_in_graph(editor, values[name], weight)
        scaffold = Scaffold(
            merged_model=network.returned_model,
            merge=partial(_requantise, weights),
            own_tensors=[],
            remedy=Remedy.setting("Freeze the quantised weights", "freeze", self.weights),
            remarks=partial(_remarks, weights),
        )
        return Adaptation(network.with_model(model), added=[], scaffold=scaffold)


def _quantise_in_graph(editor: Editor, value: ir.Value, weight: QuantisedTensor) -> None:
    """Store the weight as floats, and let its readers have the codes of those."""
    graph = value.graph
    assert graph is not None
    name = name_of(value)
    settings = {"scale": weight.grid.scale, "zero_point": weight.grid.zero.astype(weight.codes.dtype)}
    attrs: dict[str, int | list[int]] = {
        CODE_RANGE: list(weight.code_range),
        "axis": attribute(weight.reader, "axis", 1),
    }
    if attribute(weight.reader, "block_size"):
        attrs["block_size"] = 1  # the grid has a scale for each weight
    inputs = [value, *(editor.tensor(f"{name}/{key}", np.array(array)) for key, array in settings.items())]
    readers = list(value.uses())
    node = ir.node(QUANTISE, inputs, attrs, name=editor.fresh(f"{name}/{QUANTISE}"))
    node.outputs[0].name = editor.fresh(f"{node.name}_output_0")
    if producer := value.producer():
        producer.append(node)
    else:
        graph[0].prepend(node)
    for reader, index in readers:
        reader.replace_input_with(index, node.outputs[0])
    store(value, weight.values)


def _requantise(weights: Weights, tensors: Arrays) -> Arrays:
    return {name: _codes(weight, tensors[name]) for name, weight in weights.items()}


def _codes(weight: QuantisedTensor, values: Array) -> Array:
    codes = np.clip(weight.grid.nearest_codes(values), *weight.code_range).astype(np.int64)
    # float32 does not tell all codes of an int32 apart.
    return np.where(values == weight.values, weight.codes.astype(np.int64), codes).astype(weight.codes.dtype)


def _remarks(weights: Weights, tensors: Arrays) -> list[Notice]:
    own = [name for name in weights if name in tensors]  # a tied copy has no values of its own
    outgrown = [name for name in own if _has_outgrown_its_range(weights[name], tensors[name])]
    detail = (
        f"Many weights in {listing(outgrown)} grew to the end of their quantised range, and were held there. The "
        "figures include that. To change the model this much, train the float model and quantise the result."
    )
    return [Notice("range_outgrown", detail, about="result")] if outgrown else []


def _has_outgrown_its_range(weight: QuantisedTensor, values: Array) -> bool:
    codes = _codes(weight, values)
    held = (codes != weight.codes) & np.isin(codes.astype(np.int64), weight.code_range)
    return bool(held.mean() > (_CLIPPED_SHARE if codes.ndim > 1 else _CLIPPED_SHARE_OF_A_VECTOR))
