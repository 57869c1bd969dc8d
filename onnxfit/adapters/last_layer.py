"""Finds the layer that gives an output its classes, and the nodes between the two.

Those may rearrange, pool, scale or squash the scores, pick those of one token, normalise them as a spelled-out softmax
does, or make two classes of one score, as scikit-learn's Concat(1 - p, p) does.
"""

import onnx_ir as ir

from onnxfit.core.errors import Refusal
from onnxfit.model.class_outputs import source_of
from onnxfit.model.edit import attribute, input_of, root, stored, stored_input
from onnxfit.model.slots import CONTRIB

LAYERS = ("Gemm", "MatMul", "Conv")
ARITHMETIC = ("Add", "Sub", "Mul", "Div")
_KEEP_CLASSES = frozenset(
    """Identity Cast Softmax LogSoftmax Sigmoid HardSigmoid Relu Clip Exp Log Neg Reciprocal Dropout Flatten Squeeze
    Unsqueeze Reshape Transpose Resize Upsample GlobalAveragePool GlobalMaxPool AveragePool ReduceMean LpNormalization
    Normalizer""".split()
)
_PICKING = ("Gather", "GatherND")
_TOTALS = ("ReduceSum", "ReduceMax", "ReduceLogSumExp", "ReduceL1")
_AFTER_A_TOTAL = "Identity Cast Reshape Squeeze Unsqueeze Expand Log Reciprocal Max Clip Add Not".split()
_BEFORE_A_TOTAL = "Identity Cast Reshape Exp Abs Add Sub".split()


def tail_of(scores: ir.Value, output: str) -> list[ir.Node]:
    """Return the nodes from the scores back to their layer. A refusal names the `output`."""
    nodes = []
    value = scores
    while node := value.producer():
        nodes.append(node)
        if _is_layer(node):
            _check_picks(nodes, output)
            return nodes
        sources = _sources(node)
        if len(sources) != 1:
            break
        value = sources[0]
    raise no_head(output, f"it comes from {node.op_type} {node.name!r}" if node else "it is not computed")


def _check_picks(tail: list[ir.Node], output: str) -> None:
    """Only a dense layer on a sequence has its tokens in front of its classes. Any other pick may be of a class."""
    has_classes_last = tail[-1].op_type.endswith("MatMul") and not any(node.op_type == "Transpose" for node in tail)
    for node in tail:
        if node.op_type in _PICKING and not (has_classes_last and attribute(node, "axis", 0) in (0, 1)):
            raise no_head(output, f"it comes from {node.op_type} {node.name!r}")


def _is_layer(node: ir.Node) -> bool:
    if attribute(node, "group", 1) != 1:
        return False
    if node.domain == CONTRIB and node.op_type.removeprefix("Fused") in LAYERS:
        # A FusedConv's fourth input is a summand that has the old classes.
        return attribute(node, "activation", "Identity") in _KEEP_CLASSES and input_of(node, 3) is None
    return node.domain == "" and node.op_type in LAYERS


def no_head(output: str, cause: str) -> Refusal:
    detail = f"`replace_head` needs output {output!r} to end in a Gemm, MatMul or Conv layer, but {cause}."
    return Refusal("no_head", detail, setting="replace_head")


def reshaped_tensor(value: ir.Value | None) -> ir.Node | None:
    """The node, if the value is a stored tensor in another shape. Paddle adds a bias this way."""
    node = value.producer() if value else None
    return node if node and node.op_type in ("Reshape", "Unsqueeze") and stored_input(node, 0) is not None else None


def totalled(value: ir.Value) -> ir.Value | None:
    """Return what the value is the sum or the maximum of, if it is that."""
    node = source_of(value, _AFTER_A_TOTAL).producer()
    return input_of(node, 0) if node and node.op_type in _TOTALS else None


def _sources(node: ir.Node) -> list[ir.Value]:
    """Return the inputs from which the node's classes come."""
    if node.domain not in ("", "ai.onnx.ml"):
        return []
    if node.op_type in (*_KEEP_CLASSES, *_PICKING):
        return [value for value in _computed(node)[:1] if value is node.inputs[0]]
    if node.op_type == "Concat":
        return _computed(node)[1:] if _is_pair(node) else []
    if node.op_type not in ARITHMETIC:
        return []
    operands = _computed(node)
    if len(operands) == 2:
        for scores, other in (operands, operands[::-1]):
            total = totalled(other)
            if total and source_of(total, _BEFORE_A_TOTAL) is source_of(scores, _BEFORE_A_TOTAL):
                return [scores]
    return operands


def _computed(node: ir.Node) -> list[ir.Value]:
    given = [value for value in node.inputs if value is not None]
    return [value for value in given if stored(root(value)) is None and not reshaped_tensor(value)]


def _is_pair(concat: ir.Node) -> bool:
    """Tell whether the node joins the opposite of a score, as 1 - p or as -z, with that score."""
    if len(concat.inputs) != 2 or concat.inputs[0] is None:
        return False
    opposite = concat.inputs[0].producer()
    if opposite is None or opposite.op_type not in ("Sub", "Neg", "Mul"):
        return False
    return _computed(opposite) == [concat.inputs[1]]
