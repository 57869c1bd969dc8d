"""Splits ONNX Runtime's FusedConv, activation(conv(X, W) + B + Z), into standard nodes of the model's own opset."""

import numpy as np
import onnx_ir as ir

from onnxfit.model.edit import Editor, attribute, input_of
from onnxfit.model.slots import CONTRIB

CONV_ACTIVATIONS = {
    **dict.fromkeys(("Relu", "Sigmoid", "Tanh", "HardSwish"), ()),
    "LeakyRelu": ("alpha",),
    "HardSigmoid": ("alpha", "beta"),
    "Clip": ("min", "max"),
}
"""With what the entries of `activation_params` stand for."""


def can_unfuse(node: ir.Node) -> bool:
    is_fused_conv = (node.domain, node.op_type) == (CONTRIB, "FusedConv")
    return is_fused_conv and attribute(node, "activation") in (None, *CONV_ACTIVATIONS)


def unfuse(model: ir.Model, node: ir.Node) -> None:
    """Make the node a Conv, with the rest behind it. It must not be the model's last."""
    editor = Editor(model)
    y = node.outputs[0]
    readers = list(y.uses())
    following = model.graph[model.graph.index(node) + 1]
    if addend := input_of(node, 3):
        y = editor.before(following, "Add", [y, addend])
    if activation := attribute(node, "activation"):
        settings = dict(zip(CONV_ACTIVATIONS[activation], attribute(node, "activation_params", ()), strict=False))
        if activation == "Clip" and editor.opset >= 11:
            y = editor.before(following, "Clip", [y, *(np.array(bound, np.float32) for bound in settings.values())])
        else:
            y = editor.before(following, activation, [y], **settings)
    for reader, index in readers:
        reader.replace_input_with(index, y)

    node.domain = ""
    node.op_type = "Conv"
    node.resize_inputs(min(3, len(node.inputs)))
    for name in ("activation", "activation_params"):
        node.attributes.pop(name, None)
