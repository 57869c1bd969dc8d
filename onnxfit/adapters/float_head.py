"""Takes the quantisation off a model's last layer, before that is replaced.

The old ranges were fitted to the old classes' weights and scores, and could keep a new head from learning.
"""

from typing import Literal

import numpy as np
import onnx_ir as ir

from onnxfit.adapters.adapter import Adaptation, Adapter
from onnxfit.model.dequantised import unquantised_name
from onnxfit.model.edit import Editor, name_of, root, stored_input
from onnxfit.model.flow import downstream
from onnxfit.model.last_layers import last_layers
from onnxfit.model.network import Network
from onnxfit.model.quantisation import DEQUANTISE, QUANTISE, is_qdq, quantised_tensors


class FloatHead(Adapter):
    kind: Literal["float_head"] = "float_head"
    nodes: list[str]
    """The DequantizeLinear nodes that go, each with the QuantizeLinear or the codes in front of it."""

    def apply(self, network: Network) -> Adaptation:
        model = network.model.clone()
        editor = Editor(model)
        quantised = quantised_tensors(model)
        for node in [node for node in model.graph if node.name in self.nodes]:
            codes = _codes_of(node)
            quantiser = codes.producer()
            if codes.name in quantised:
                scale = stored_input(node, 1)
                floats = quantised[name_of(codes)].values.astype(np.float32 if scale is None else scale.dtype)
                source = editor.tensor(f"{unquantised_name(name_of(codes))}_float", floats)
            else:
                assert quantiser is not None and quantiser.inputs[0] is not None
                source = quantiser.inputs[0]
            editor.replace(node.outputs[0], source)
        return Adaptation(network.with_model(model), added=[])


def quantised_head(model: ir.Model) -> FloatHead | None:
    """Return the adapter for the last layers' weights and for all that follows them, if any of that is quantised."""
    layers = last_layers(model)
    tail = downstream(model.graph, [layer.outputs[0] for layer in layers])
    readers = [node for node in model.graph if node not in layers and node.outputs[0] in tail]
    weights = [_before_transpose(value) for layer in layers for value in layer.inputs[1:]]
    read = {*weights, *tail, *(value for node in readers for value in node.inputs)}
    quantised = quantised_tensors(model)

    def goes(node: ir.Node) -> bool:
        if not is_qdq(node, DEQUANTISE) or node.outputs[0] not in read:
            return False
        codes = _codes_of(node)
        return codes.name in quantised or is_qdq(codes.producer(), QUANTISE)

    nodes = [name_of(node) for node in model.graph if goes(node)]
    return FloatHead(nodes=nodes) if nodes else None


def _codes_of(node: ir.Node) -> ir.Value:
    """Look behind the Cast and the Clip that PyTorch puts into a pair."""
    assert node.inputs[0] is not None
    codes = root(node.inputs[0])
    clip = codes.producer()
    return _codes_of(clip) if clip and clip.op_type == "Clip" else codes


def _before_transpose(value: ir.Value | None) -> ir.Value | None:
    node = value.producer() if value else None
    return node.inputs[0] if node and node.op_type == "Transpose" else value
