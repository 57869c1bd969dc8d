"""Where a model's layers end, and only activations, decoding or sampling follow."""

import onnx_ir as ir

from onnxfit.model.flow import captured_by, content_inputs

LAYERS = (
    "Conv",
    "ConvTranspose",
    "Gemm",
    "MatMul",
    "Einsum",
    "LSTM",
    "GRU",
    "RNN",
    "FusedConv",
    "FusedGemm",
    "FusedMatMul",
)


def behind_all_layers(model: ir.Model) -> set[ir.Value]:
    """Return the values that reach an output without passing another layer."""
    values = set(model.graph.outputs)
    for node in reversed(model.graph):
        if node.op_type not in LAYERS and values.intersection(node.outputs):
            values.update(content_inputs(node), captured_by(node))
    return values


def last_layers(model: ir.Model) -> list[ir.Node]:
    values = behind_all_layers(model)
    return [node for node in model.graph if node.op_type in LAYERS and values.intersection(node.outputs)]
