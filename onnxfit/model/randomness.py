"""Dropout, stochastic depth and other random nodes: active in training, and replaced by their mean for measuring.

The returned model loses the regularisers among them, and keeps its sampling.
"""

from collections.abc import Iterable

import numpy as np
import onnx_ir as ir

from onnxfit.core.arrays import Array
from onnxfit.core.errors import Notice, listing
from onnxfit.model.edit import Editor, attribute, input_of, is_used, name_of, nodes_of, remove_unused, root, stored
from onnxfit.model.flow import data_inputs, downstream
from onnxfit.model.normalise import TRAINING_FLAG
from onnxfit.model.sampling import COMPARISONS, DRAWS, random_outputs, regularisers


def random_at_inference(model: ir.Model) -> list[ir.Node]:
    """Return the nodes that are random in the model as it is, with any mode input set to false."""

    def is_on(dropout: ir.Node) -> bool:
        mode = input_of(dropout, 2)
        if mode is None:
            return bool(dropout.meta.get(TRAINING_FLAG))
        value = stored(root(mode))
        if value is None:
            return not root(mode).is_graph_input()
        return bool(value.any())

    return [*filter(is_on, nodes_of(model, "Dropout")), *nodes_of(model, *DRAWS)]


def detach_switches(model: ir.Model) -> list[Notice]:
    """Cut each Dropout loose from its mode, so that an input which only switches it is never asked of a dataset."""
    notices = []
    editor = Editor(model)
    varying = downstream(model.graph, data_inputs(model.graph))
    for node in nodes_of(model, "Dropout"):
        ratio = input_of(node, 1)
        mode = input_of(node, 2)
        node.resize_inputs(min(2, len(node.inputs)))
        remove_unused(model, [mode])
        if ratio in varying:
            notices.append(Notice("dropout_off", f"Dropout {node.name!r} takes its ratio from an input; it stays off."))
            _remove_dropout(editor, node)
    return notices


def without_randomness(model: ir.Model) -> ir.Model:
    """Return a clone without Dropout, in which every random draw is replaced by its mean or its likeliest class."""
    model = model.clone()
    return _made_certain(model, nodes_of(model, *DRAWS))


def without_regularisers(model: ir.Model) -> ir.Model:
    """Return a clone in which only the sampling is still random."""
    model = model.clone()
    return _made_certain(model, regularisers(model))


def _made_certain(model: ir.Model, draws: Iterable[ir.Node]) -> ir.Model:
    editor = Editor(model)
    for node in nodes_of(model, "Dropout"):
        _remove_dropout(editor, node)
    for node in draws:
        _replace_draw(editor, node)
    return model


def _remove_dropout(editor: Editor, node: ir.Node) -> None:
    x = node.inputs[0]
    assert x is not None
    if any(map(is_used, node.outputs[1:])):
        kept = np.array(True) if editor.opset >= 10 else np.array(1, np.float32)
        editor.replace(node.outputs[1], _expand(editor, node, kept, editor.before(node, "Shape", [x])))
    if node.graph is not None:
        editor.replace(node.outputs[0], x)


def _expand(editor: Editor, anchor: ir.Node, value: ir.Value | Array, shape: ir.Value | Array) -> ir.Value:
    if editor.opset < 8 and isinstance(value, ir.Value):  # Opset 7 has no Expand, so the readers broadcast.
        return value
    return editor.before(anchor, "Expand", [value, shape])


def _replace_draw(editor: Editor, node: ir.Node) -> None:
    draw = node.outputs[0]
    like = input_of(node, 0)
    dtype = _drawn_type(node)
    if node.op_type == "Bernoulli" and like is not None:
        _replace_bernoulli(editor, node, like, dtype)
        return
    if node.op_type == "Multinomial" and like is not None:
        _replace_multinomial(editor, node, like)
        return

    is_uniform = "Uniform" in node.op_type
    low = attribute(node, "low", 0.0)
    high = attribute(node, "high", 1.0)
    centre = (low + high) / 2 if is_uniform else attribute(node, "mean", 0.0)
    shape = editor.before(node, "Shape", [like]) if like else np.array(attribute(node, "shape"), np.int64)
    scalar = editor.tensor(f"{node.name}/Constant_output_0", np.array(centre, dtype.numpy()))
    mean = _expand(editor, node, scalar, shape)
    if is_uniform:
        _replace_uniform_masks(editor, draw, mean, low, high, dtype)
    if node.graph is not None:  # The node is gone if it fed only masks.
        editor.replace(draw, mean)


def _drawn_type(node: ir.Node) -> ir.DataType:
    like = input_of(node, 0)
    like_dtype = None if like is None else like.dtype
    return ir.DataType(attribute(node, "dtype") or node.outputs[0].dtype or like_dtype or ir.DataType.FLOAT)


def _replace_bernoulli(editor: Editor, node: ir.Node, chance: ir.Value, dtype: ir.DataType) -> None:
    draw = node.outputs[0]
    if dtype.is_floating_point():
        editor.replace(draw, editor.before(node, "Cast", [chance], to=int(dtype)))
        return
    _replace_mask(editor, draw, chance)
    if node.graph is not None:
        likelier = editor.before(node, "Round", [chance])
        editor.replace(draw, editor.before(node, "Cast", [likelier], to=int(dtype)))


def _replace_multinomial(editor: Editor, node: ir.Node, logits: ir.Value) -> None:
    likeliest = editor.before(node, "ArgMax", [logits], axis=1, keepdims=1)
    if (samples := attribute(node, "sample_size", 1)) > 1:
        likeliest = editor.before(node, "Tile", [likeliest, np.array([1, samples], np.int64)])
    dtype = attribute(node, "dtype", int(ir.DataType.INT32))
    editor.replace(node.outputs[0], editor.before(node, "Cast", [likeliest], to=dtype))


def _replace_uniform_masks(
    editor: Editor, draw: ir.Value, mean: ir.Value, low: float, high: float, dtype: ir.DataType
) -> None:
    """Replace `u < threshold` and `floor(keep + u)` by the chance of a 1. The mean of u would give a fixed 0 or 1."""

    def number(value: float) -> Array:
        return np.array(value, dtype.numpy())

    def in_shape_of_draw(anchor: ir.Node, value: ir.Value) -> ir.Value:
        zeros = editor.before(anchor, "Mul", [mean, number(0)])
        return editor.before(anchor, "Add", [zeros, value])

    for reader, index in list(draw.uses()):
        other = reader.inputs[1 - index] if len(reader.inputs) == 2 else None
        if other is None:
            continue
        if reader.op_type in COMPARISONS:
            threshold = in_shape_of_draw(reader, other)
            is_true_below = reader.op_type.startswith("Less") == (index == 0)
            if is_true_below:
                width = editor.before(reader, "Sub", [threshold, number(low)])
            else:
                width = editor.before(reader, "Sub", [number(high), threshold])
            _replace_mask(editor, reader.outputs[0], editor.before(reader, "Div", [width, number(high - low)]))
        elif reader.op_type == "Add" and low == 0 and high == 1:
            floors = [user for user in reader.outputs[0].consumers() if user.op_type == "Floor"]
            for floor in floors:
                editor.replace(floor.outputs[0], in_shape_of_draw(floor, other))


def _replace_mask(editor: Editor, mask: ir.Value, chance: ir.Value) -> None:
    """Where a random mask scales or selects, use the chance that it is true."""
    for reader, index in list(mask.uses()):
        result = reader.outputs[0]
        others = [value for value in reader.inputs[1:] if value is not None]
        if reader.op_type == "Cast" and ir.DataType(attribute(reader, "to")).is_floating_point():
            editor.replace(result, editor.before(reader, "Cast", [chance], to=attribute(reader, "to")))
        elif reader.op_type in ("Cast", "Identity"):
            _replace_mask(editor, result, chance)
        elif reader.op_type == "CastLike" and index == 0 and others:
            editor.replace(result, editor.before(reader, "CastLike", [chance, *others]))
        elif reader.op_type == "Where" and index == 0 and len(others) == 2:
            if_true, if_false = others
            difference = editor.before(reader, "Sub", [if_true, if_false])
            gain = editor.before(reader, "Mul", [difference, chance])
            editor.replace(result, editor.before(reader, "Add", [if_false, gain]))


def describe(model: ir.Model) -> list[Notice]:
    notices = []
    stripped = regularisers(model)
    if stripped:
        detail = (
            f"The model draws random numbers ({len(stripped)} nodes, first {name_of(stripped[0])!r}), as for "
            "stochastic depth. They are active in training; the returned model uses their mean."
        )
        notices.append(Notice("random_nodes", detail))
    if kept := [name_of(node) for node in nodes_of(model, *DRAWS) if node not in stripped]:
        outputs = random_outputs(without_regularisers(model))
        detail = (
            f"The model samples ({listing(kept, 3)}), and the returned model still does, so each run gives "
            f"other values for {listing(outputs)}. Figures and predictions use a draw's mean or likeliest class."
        )
        notices += [Notice("sampling_kept", detail)] if outputs else []
    return notices
