"""Dropout, stochastic depth and other random nodes: active in training, and replaced by their mean elsewhere."""

import numpy as np
import onnx_ir as ir

from onnxfit.core.arrays import Array
from onnxfit.core.errors import Notice
from onnxfit.model.edit import Editor, attribute, input_of, name_of, nodes_of, remove_unused, root, stored
from onnxfit.model.flow import data_inputs, downstream
from onnxfit.model.normalise import TRAINING_FLAG

DRAWS = ("RandomUniform", "RandomUniformLike", "RandomNormal", "RandomNormalLike", "Bernoulli")
_COMPARISONS = ("Less", "LessOrEqual", "Greater", "GreaterOrEqual")


def random_at_inference(model: ir.Model) -> list[ir.Node]:
    """The nodes that are random in the model as it is, with any mode input set to false."""

    def is_on(dropout: ir.Node) -> bool:
        if (mode := input_of(dropout, 2)) is None:
            return bool(dropout.meta.get(TRAINING_FLAG))
        value = stored(root(mode))
        return not root(mode).is_graph_input() if value is None else bool(value.any())

    return [*filter(is_on, nodes_of(model, "Dropout")), *nodes_of(model, *DRAWS, "Multinomial")]


def detach_switches(model: ir.Model) -> list[Notice]:
    """Cut each Dropout loose from its mode, so that an input which only switches it is never asked of a dataset."""
    notices, editor = [], Editor(model)
    varying = downstream(model.graph, data_inputs(model.graph))
    for node in nodes_of(model, "Dropout"):
        mode, ratio = input_of(node, 2), input_of(node, 1)
        node.resize_inputs(min(2, len(node.inputs)))
        remove_unused(model, [mode])
        if ratio in varying:
            notices.append(Notice("dropout_off", f"Dropout {node.name!r} takes its ratio from an input; it stays off."))
            _remove_dropout(editor, node)
    return notices


def without_randomness(model: ir.Model) -> ir.Model:
    model = model.clone()
    editor = Editor(model)
    for node in nodes_of(model, "Dropout"):
        _remove_dropout(editor, node)
    for node in nodes_of(model, *DRAWS):
        _replace_draw(editor, node)
    return model


def _remove_dropout(editor: Editor, node: ir.Node) -> None:
    x = node.inputs[0]
    assert x is not None
    if any(mask.uses() or mask.is_graph_output() for mask in node.outputs[1:]):
        kept = np.array(True) if editor.opset >= 10 else np.array(1, np.float32)
        editor.replace(node.outputs[1], _expand(editor, node, kept, editor.before(node, "Shape", [x])))
    if node.graph is not None:
        editor.replace(node.outputs[0], x)


def _expand(editor: Editor, anchor: ir.Node, value: ir.Value | Array, shape: ir.Value | Array) -> ir.Value:
    if editor.opset < 8 and isinstance(value, ir.Value):  # no Expand yet; the readers broadcast
        return value
    return editor.before(anchor, "Expand", [value, shape])


def _replace_draw(editor: Editor, node: ir.Node) -> None:
    draw, like = node.outputs[0], input_of(node, 0)
    dtype = attribute(node, "dtype") or draw.dtype or (like.dtype if like else None) or ir.DataType.FLOAT
    if node.op_type == "Bernoulli" and like is not None:
        if ir.DataType(dtype).is_floating_point():
            editor.replace(draw, editor.before(node, "Cast", [like], to=int(dtype)))
        else:
            _replace_mask(editor, draw, like)
            if node.graph is not None:
                editor.replace(draw, editor.before(node, "Cast", [editor.before(node, "Round", [like])], to=int(dtype)))
        return

    def number(value: float) -> Array:
        return np.array(value, ir.DataType(dtype).numpy())

    low, high = attribute(node, "low", 0.0), attribute(node, "high", 1.0)
    uniform = "Uniform" in node.op_type
    shape = editor.before(node, "Shape", [like]) if like else np.array(attribute(node, "shape"), np.int64)
    mean = editor.tensor(
        f"{node.name}/Constant_output_0", number((low + high) / 2 if uniform else attribute(node, "mean", 0.0))
    )
    mean = _expand(editor, node, mean, shape)
    for reader, index in list(draw.uses()) if uniform else ():
        other = reader.inputs[1 - index] if len(reader.inputs) == 2 else None
        if other is not None and reader.op_type in _COMPARISONS:
            threshold = editor.before(reader, "Add", [editor.before(reader, "Mul", [mean, number(0)]), other])
            below = reader.op_type.startswith("Less") == (index == 0)
            room = editor.before(reader, "Sub", [threshold, number(low)] if below else [number(high), threshold])
            _replace_mask(editor, reader.outputs[0], editor.before(reader, "Div", [room, number(high - low)]))
        elif other is not None and reader.op_type == "Add" and (low, high) == (0, 1):
            for floor in [user for user in reader.outputs[0].consumers() if user.op_type == "Floor"]:
                # floor(keep + u) is 1 with probability `keep`.
                keep = editor.before(floor, "Add", [editor.before(floor, "Mul", [mean, number(0)]), other])
                editor.replace(floor.outputs[0], keep)
    if node.graph is not None:
        editor.replace(draw, mean)


def _replace_mask(editor: Editor, mask: ir.Value, chance: ir.Value) -> None:
    """Where a random mask scales or selects, use the chance that it is true."""
    for reader, index in list(mask.uses()):
        if reader.op_type == "Cast" and ir.DataType(attribute(reader, "to")).is_floating_point():
            editor.replace(reader.outputs[0], editor.before(reader, "Cast", [chance], to=attribute(reader, "to")))
        elif reader.op_type in ("Cast", "Identity"):
            _replace_mask(editor, reader.outputs[0], chance)
        elif reader.op_type == "CastLike" and index == 0 and (like := reader.inputs[1]):
            editor.replace(reader.outputs[0], editor.before(reader, "CastLike", [chance, like]))
        elif reader.op_type == "Where" and index == 0 and (kept := reader.inputs[1]) and (rest := reader.inputs[2]):
            gain = editor.before(reader, "Mul", [editor.before(reader, "Sub", [kept, rest]), chance])
            editor.replace(reader.outputs[0], editor.before(reader, "Add", [rest, gain]))


def describe(model: ir.Model) -> list[Notice]:
    if not (draws := nodes_of(model, *DRAWS)):
        return []
    detail = (
        f"The model draws random numbers ({len(draws)} nodes, first {name_of(draws[0])!r}), as for stochastic depth. "
        "They are active in training; the returned model uses their mean, and is deterministic."
    )
    return [Notice("random_nodes", detail)]
