"""Gives a loss something to read in a model whose outputs are integer codes: the values that those stand for.

They are the codes' own values, with their rounding and their limits. No output is added, and none is returned.
"""

import onnx_ir as ir

from onnxfit.model.edit import Editor, remove_unused, stored_input
from onnxfit.model.quantisation import DEQUANTISE, KEEP_CODES, QUANTISE, is_qdq, untrainable_form

_ADDED = "onnxfit.dequantises_output"


def with_dequantised_outputs(model: ir.Model) -> ir.Model:
    """Return the model, or a clone in which a DequantizeLinear reads each output of codes."""
    if not any(_quantiser_of(output) for output in model.graph.outputs) or dequantised_outputs(model):
        return model
    model = model.clone()
    editor = Editor(model)
    for output in model.graph.outputs:
        if quantiser := _quantiser_of(output):
            attrs = {name: item for name, item in quantiser.attributes.items() if name in ("axis", "block_size")}
            inputs = [output, *quantiser.inputs[1:]]
            name = editor.fresh(f"{output.name}/{DEQUANTISE}")
            node = ir.node(DEQUANTISE, inputs, attrs, domain=quantiser.domain, name=name, metadata_props={_ADDED: "1"})
            node.outputs[0].name = editor.fresh(f"{output.name}/dequantised")
            model.graph.append(node)
    return model


def dequantised_outputs(model: ir.Model) -> dict[ir.Value, ir.Value]:
    """Return what `with_dequantised_outputs` added, by the output that it reads."""
    added = [node for node in model.graph if _ADDED in node.metadata_props]
    return {node.inputs[0]: node.outputs[0] for node in added if node.inputs[0] is not None}


def remove_dequantised_outputs(model: ir.Model) -> None:
    remove_unused(model, dequantised_outputs(model).values())


def _quantiser_of(codes: ir.Value | None) -> ir.Node | None:
    node = codes.producer() if codes else None
    if node is None or untrainable_form(node):
        return None
    if is_qdq(node, QUANTISE):
        return node
    source = _quantiser_of(node.inputs[0]) if node.op_type in ("Identity", *KEEP_CODES) else None
    scale = stored_input(source, 1) if source else None
    return source if scale is not None and scale.size == 1 else None
