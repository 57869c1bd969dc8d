"""Puts a low-rank update into the graph beside a layer, and takes it out again.

A plain layer gets a branch on its activations, y + (x·Aᵀ)·Bᵀ, so the weight's own gradient is never computed. A fused
node hides that sum, and in a grouped convolution the branch would cost more than the layer. Those read W + B·A.
"""

import numpy as np
import onnx_ir as ir

from onnxfit.adapters.lora.layers import Use
from onnxfit.model.edit import Editor, attribute, name_of, remove_unused
from onnxfit.model.packed import is_packed_product

_WINDOW = ("auto_pad", "dilations", "kernel_shape", "pads", "strides")


def add_branch(editor: Editor, use: Use, a: ir.Value, b: ir.Value, scale: float) -> None:
    node = use.node
    is_plain = node.domain == "" and use.slot == 1 and attribute(node, "group", 1) == 1
    if is_plain or is_packed_product(node):
        _add_to_output(editor, use, a, b, scale)
    else:
        _add_to_weight(editor, use, a, b, scale)


def remove_branches(model: ir.Model, b: ir.Value) -> None:
    """Take out every branch that reads this B, with the tensors that only they need."""
    for node in b.consumers():
        while node.op_type != "Add":
            (node,) = node.outputs[0].consumers()
        base = node.inputs[0]
        assert base is not None
        total = node.outputs[0]
        if name_of(base).startswith(_unadapted_name(name_of(total))):
            _swap_names(base, total)
        total.replace_all_uses_with(base, replace_graph_outputs=True)
        remove_unused(model, [total])


def _add_to_output(editor: Editor, use: Use, a: ir.Value, b: ir.Value, scale: float) -> None:
    node = use.node
    x = node.inputs[0]
    assert x is not None
    b = _scaled(editor, node, b, scale * attribute(node, "alpha", 1))
    a, b = (_in_type(editor, use, factor) for factor in (a, b))
    if node.op_type == "Conv":
        window = {name: node.attributes[name] for name in _WINDOW if name in node.attributes}
        update = editor.before(node, "Conv", [editor.before(node, "Conv", [x, a], **window), b])
    else:
        update = _transposed(editor, node, x) if attribute(node, "transA", 0) else x
        for factor in (a, b):
            update = editor.before(node, "MatMul", [update, _transposed(editor, node, factor)])

    # The sum takes over the output's name, by which the job and the user know that value.
    base = node.outputs[0]
    total = ir.val(editor.fresh(_unadapted_name(name_of(base))), type=base.type, shape=base.shape)
    base.replace_all_uses_with(total, replace_graph_outputs=True)
    _swap_names(base, total)
    node.append(ir.node("Add", [base, update], outputs=[total], name=editor.fresh(f"{node.name}/Add")))


def _add_to_weight(editor: Editor, use: Use, a: ir.Value, b: ir.Value, scale: float) -> None:
    node = use.node
    b = _scaled(editor, node, b, scale)
    if len(use.shape) > 2:
        a, b = (editor.before(node, "Flatten", [factor]) for factor in (a, b))
        update = editor.before(node, "Reshape", [editor.before(node, "MatMul", [b, a]), np.array(use.shape, np.int64)])
    elif use.arrives_transposed:
        update = editor.before(node, "MatMul", [_transposed(editor, node, factor) for factor in (a, b)])
    else:
        update = editor.before(node, "MatMul", [b, a])
    weight = node.inputs[use.slot]
    assert weight is not None
    node.replace_input_with(use.slot, editor.before(node, "Add", [weight, _in_type(editor, use, update)]))


def _scaled(editor: Editor, node: ir.Node, b: ir.Value, scale: float) -> ir.Value:
    return editor.before(node, "Mul", [b, np.array(scale, np.float32)])


def _transposed(editor: Editor, node: ir.Node, matrix: ir.Value) -> ir.Value:
    return editor.before(node, "Transpose", [matrix], perm=[1, 0])


def _in_type(editor: Editor, use: Use, value: ir.Value) -> ir.Value:
    """A and B are stored in float32, whatever the layer computes in."""
    return value if use.dtype == ir.DataType.FLOAT else editor.before(use.node, "Cast", [value], to=int(use.dtype))


def _unadapted_name(name: str) -> str:
    return f"{name}/without_lora"


def _swap_names(first: ir.Value, second: ir.Value) -> None:
    first.name, second.name = second.name, first.name
