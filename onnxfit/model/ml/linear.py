"""Spells LinearClassifier and LinearRegressor out in standard operators, and puts them together again.

Both compute `post_transform(x @ coefficients.T + intercepts)`, and keep their weights in attributes. Spelled out, the
weights are the tensors NODE.coefficients and NODE.intercepts, and a classifier's label is looked up by an ArgMax.

A binary classifier has two mirrored rows, -w and w. Only w becomes a tensor, so that they stay mirrored.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxfit.core.arrays import Array
from onnxfit.model.edit import Editor, attribute, name_of, remove_unused, stored_input
from onnxfit.model.ml import DOMAIN
from onnxfit.model.ml.mirrored import tie_columns, untie_columns

_ORIGINAL = "onnxfit.linear"
"""The key in the `meta` of the Gemm that stands for a linear node."""
_TRANSFORMS = ("NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO", "PROBIT")
_WINITZKI = 0.147
"""The constant of the approximate inverse error function that ONNX Runtime's PROBIT uses."""


@dataclass(frozen=True)
class _Original:
    """What it takes to put a node together again. Nodes are given by name, as the model is cloned in between."""

    op: str
    attributes: dict[str, Any]
    """All but the weights and the classes."""
    is_mirrored: bool
    has_intercepts: bool
    first: str
    """The node that reads the original's input."""
    scores: str
    lookup: str | None
    label: str | None
    normalizer: str | None
    """The Identity in the place of a Normalizer, whose work the scores already include."""


def linear_nodes(model: ir.Model) -> list[ir.Node]:
    """Return the nodes that can be spelled out. One whose attributes do not fit together is left to the runtime."""
    nodes = [node for node in model.graph if node.domain == DOMAIN]
    return [node for node in nodes if node.op_type in ("LinearClassifier", "LinearRegressor") and _is_sound(node)]


def has_one_row_for_two_classes(node: ir.Node) -> bool:
    return _row_count(node) == 1 and len(_classes(node)) == 2


def spell_out(model: ir.Model, for_new_head: bool) -> None:
    """Change the model in place. `for_new_head` gives every class a row of its own, and a plain way to the output."""
    editor = Editor(model)
    for node in linear_nodes(model):
        _spell_out(editor, node, for_new_head)
    if not for_new_head:
        tie_columns(model)


def put_together(model: ir.Model) -> None:
    """Undo `spell_out` in place, with the weights and the classes that the model has now."""
    untie_columns(model)
    nodes = {name_of(node): node for node in model.graph}
    for gemm in nodes.values():
        if _ORIGINAL in gemm.meta:
            _put_together(model, gemm, gemm.meta[_ORIGINAL], nodes)


def _classes(node: ir.Node) -> Array:
    if texts := attribute(node, "classlabels_strings"):
        return np.array([text.encode() if isinstance(text, str) else text for text in texts], object)
    return np.array(attribute(node, "classlabels_ints", ()), np.int64)


def _row_count(node: ir.Node) -> int:
    if node.op_type == "LinearRegressor":
        return int(attribute(node, "targets", 1))
    return len(attribute(node, "intercepts", ())) or len(_classes(node))


def _is_sound(node: ir.Node) -> bool:
    rows = _row_count(node)
    size = len(attribute(node, "coefficients", ()))
    if rows < 1 or not size or size % rows or attribute(node, "post_transform", "NONE") not in _TRANSFORMS:
        return False
    if node.op_type == "LinearRegressor":
        return True
    return len(node.outputs) == 2 and len(_classes(node)) == max(2, rows)


def _weights(node: ir.Node) -> list[Array]:
    """Return the coefficients, and the intercepts if there is one for each row. The runtime ignores any others."""
    rows = _row_count(node)
    coefficients = np.array(attribute(node, "coefficients"), np.float32).reshape(rows, -1)
    intercepts = np.array(attribute(node, "intercepts", ()), np.float32)
    weights = [coefficients, intercepts] if len(intercepts) == rows else [coefficients]
    return [_mirrored(array) for array in weights] if has_one_row_for_two_classes(node) else weights


def _mirrored(row: Array) -> Array:
    return np.concatenate([-row, row])


def _spell_out(editor: Editor, node: ir.Node, for_new_head: bool) -> None:
    is_classifier = node.op_type == "LinearClassifier"
    weights = _weights(node)
    transform = attribute(node, "post_transform", "NONE")
    if len(weights[0]) == 1 and transform != "PROBIT":
        transform = "NONE"  # The runtime applies no other to a lone target.
    is_mirrored = is_classifier and all(np.array_equal(array, _mirrored(array[-1:])) for array in weights)
    normalizer = _l1_normalizer(node.outputs[-1]) if transform.startswith(("SOFTMAX", "LOGISTIC")) else None
    sums_to_one = transform == "LOGISTIC" and (is_mirrored or normalizer is not None)

    attributes = {name: item for name, item in node.attributes.items() if not name.startswith("classlabels_")}
    if for_new_head and is_classifier:
        _pass_all_scores_on(editor, node.outputs[-1])
        if sums_to_one:
            transform = "SOFTMAX"
            attributes["post_transform"] = ir.AttrString("post_transform", transform)
        is_mirrored = False

    first, gemm = _layer(editor, node, [array[-1:] for array in weights] if is_mirrored else weights)
    raw = gemm.outputs[0]
    if is_mirrored:
        raw = editor.before(node, "Concat", [editor.before(node, "Neg", [raw]), raw], axis=1)
    if transform == "LOGISTIC" and sums_to_one:
        scores = editor.before(node, "Softmax", [_logits_of_sigmoids(editor, node, raw, is_mirrored)], axis=1)
    else:
        scores = _transformed(editor, node, raw, transform)
    results = [editor.before(node, "Identity", [scores])]
    lookup = None
    if is_classifier:
        lookup, label = _label(editor, node, results[0])
        results.insert(0, label)

    gemm.meta[_ORIGINAL] = _Original(
        op=node.op_type,
        attributes=attributes,
        is_mirrored=is_mirrored,
        has_intercepts=len(weights) == 2,
        first=name_of(first),
        scores=name_of(_producer(results[-1])),
        lookup=lookup,
        label=name_of(_producer(results[0])) if is_classifier else None,
        normalizer=name_of(normalizer) if normalizer else None,
    )
    gemm.name = node.name
    if normalizer:
        _become(normalizer, "", "Identity", {})
    _take_over(editor.model, list(node.outputs), results)


def _layer(editor: Editor, node: ir.Node, weights: list[Array]) -> tuple[ir.Node, ir.Node]:
    """Return the node that reads the input, and the Gemm."""
    source = node.inputs[0]
    assert source is not None
    x = editor.before(node, "Cast", [source], to=int(ir.DataType.FLOAT))
    first = _producer(x)
    if source.shape is not None and len(source.shape) == 1:  # A vector is one row.
        x = editor.before(node, "Reshape", [x, np.array([1, -1], np.int64)])
    names = [f"{node.name}.coefficients", f"{node.name}.intercepts"]
    operands: list[ir.Value | Array] = [editor.tensor(*pair) for pair in zip(names, weights, strict=False)]
    if len(operands) == 1:  # Before opset 11, a Gemm needs a third input.
        operands.append(np.zeros((), np.float32))
    return first, _producer(editor.before(node, "Gemm", [x, *operands], transB=1))


def _label(editor: Editor, node: ir.Node, scores: ir.Value) -> tuple[str, ir.Value]:
    """Return the name of the node that looks the class up, and the label. This is how skl2onnx writes an MLP's."""
    table = editor.tensor(f"{node.name}.classes", _classes(node))
    found = editor.before(node, "ArrayFeatureExtractor", [table, editor.before(node, "ArgMax", [scores], axis=1)])
    lookup = _producer(found)
    lookup.domain = DOMAIN
    return name_of(lookup), editor.before(node, "Reshape", [found, np.array([-1], np.int64)])


def _logits_of_sigmoids(editor: Editor, node: ir.Node, raw: ir.Value, is_mirrored: bool) -> ir.Value:
    """Return the logits whose softmax is sigmoid(raw), scaled to a sum of 1. A loss is exact when taken from them."""
    if is_mirrored:
        return editor.before(node, "Mul", [raw, np.array(0.5, np.float32)])
    return editor.before(node, "Neg", [editor.before(node, "Softplus", [editor.before(node, "Neg", [raw])])])


def _transformed(editor: Editor, node: ir.Node, raw: ir.Value, transform: str) -> ir.Value:
    if transform == "LOGISTIC":
        return editor.before(node, "Sigmoid", [raw])
    if transform.startswith("SOFTMAX"):  # SOFTMAX_ZERO differs only for a score of exactly 0.
        return editor.before(node, "Softmax", [raw], axis=1)
    return _probit(editor, node, raw) if transform == "PROBIT" else raw


def _probit(editor: Editor, node: ir.Node, p: ir.Value) -> ir.Value:
    """Return √2·erfinv(2p - 1), where erfinv(x)² ≈ √(v² - l/a) - v, with l = ln(1 - x²) and v = 2/(πa) + l/2."""

    def op(name: str, *operands: ir.Value | float) -> ir.Value:
        return editor.before(node, name, [x if isinstance(x, ir.Value) else np.array(x, np.float32) for x in operands])

    x = op("Sub", op("Mul", p, 2), 1)
    log = op("Log", op("Sub", 1, op("Mul", x, x)))
    v = op("Add", op("Mul", log, 0.5), 2 / (math.pi * _WINITZKI))
    squared = op("Sub", op("Sqrt", op("Sub", op("Mul", v, v), op("Div", log, _WINITZKI))), v)
    size = op("Sqrt", op("Add", op("Mul", squared, 2), 1e-12))  # The root's slope is infinite at 0.
    return op("Mul", size, op("Sign", x))


def _only_reader(value: ir.Value, op: str) -> ir.Node | None:
    readers = value.consumers()
    if value.is_graph_output() or len(readers) != 1:
        return None
    return readers[0] if (readers[0].domain, readers[0].op_type) == (DOMAIN, op) else None


def _l1_normalizer(scores: ir.Value) -> ir.Node | None:
    reader = _only_reader(scores, "Normalizer")
    return reader if reader and attribute(reader, "norm") == "L1" else None


def _pass_all_scores_on(editor: Editor, scores: ir.Value) -> None:
    """A binary LinearSVC gives only the second class's score. With more classes, skl2onnx gives them all."""
    picker = _only_reader(scores, "ArrayFeatureExtractor")
    picked = stored_input(picker, 1) if picker else None
    if picker is None or picked is None or picked.ravel().tolist() != [1]:
        return
    index = picker.inputs[1]
    picker.resize_inputs(1)
    _become(picker, "", "Identity", {})
    picker.outputs[0].shape = ir.Shape([None, 2])
    remove_unused(editor.model, [index])


def _put_together(model: ir.Model, gemm: ir.Node, original: _Original, nodes: dict[str, ir.Node]) -> None:
    attributes = dict(original.attributes)
    names = ["coefficients", "intercepts"] if original.has_intercepts else ["coefficients"]
    for index, name in enumerate(names, start=1):
        array = np.asarray(stored_input(gemm, index))
        rows = len(array)
        attributes[name] = ir.AttrFloat32s(name, (_mirrored(array) if original.is_mirrored else array).ravel().tolist())

    results = [nodes[original.scores].outputs[0]]
    if original.lookup and original.label:
        results.insert(0, nodes[original.label].outputs[0])
        classes = np.asarray(stored_input(nodes[original.lookup], 0)).ravel()
        table = _table_attribute(classes)
        attributes[table.name] = table
    elif rows > 1 or "targets" in attributes:
        attributes["targets"] = ir.AttrInt64("targets", rows)

    inputs = nodes[original.first].inputs[:1]
    node = ir.Node(DOMAIN, original.op, inputs, attributes.values(), num_outputs=len(results), name=gemm.name)
    gemm.prepend(node)
    _take_over(model, results, list(node.outputs))
    if original.normalizer:
        _become(nodes[original.normalizer], DOMAIN, "Normalizer", {"norm": ir.AttrString("norm", "L1")})


def _table_attribute(classes: Array) -> ir.Attr:
    if classes.dtype.kind in "OSU":
        texts = [text.decode() if isinstance(text, bytes) else text for text in classes.tolist()]
        return ir.AttrStrings("classlabels_strings", texts)
    return ir.AttrInt64s("classlabels_ints", classes.astype(np.int64).tolist())


def _take_over(model: ir.Model, old_values: list[ir.Value], new_values: list[ir.Value]) -> None:
    """Give the new values the names, the types and the readers of the old ones, and remove those."""
    for old, new in zip(old_values, new_values, strict=True):
        new.name = old.name
        new.type = old.type
        new.shape = old.shape
        old.replace_all_uses_with(new, replace_graph_outputs=True)
    remove_unused(model, old_values)


def _become(node: ir.Node, domain: str, op: str, attributes: dict[str, ir.Attr]) -> None:
    node.domain = domain
    node.op_type = op
    node.attributes.clear()
    node.attributes.update(attributes)


def _producer(value: ir.Value) -> ir.Node:
    node = value.producer()
    assert node is not None
    return node
