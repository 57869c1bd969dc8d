"""Makes a loaded model uniform without changing what it computes.

Local functions are inlined, nodes are sorted, every node and value has a name of its own, and opset 6 becomes 7,
the oldest that ONNX Runtime loads.
"""

import onnx_ir as ir
from onnx_ir.passes.common import InlinePass, RemoveUnusedFunctionsPass

from onnxfit.core.errors import Refusal
from onnxfit.model.edit import Editor, all_values, attribute, name_of, stored
from onnxfit.model.shapes import Shapes, inferred_shapes
from onnxfit.model.weights import damaged_tensor

TRAINING_FLAG = "onnxfit.training"
"""The key in a node's `meta` for opset 6's training mode, which opset 7 cannot express for a single output."""
_CALLER = "onnxfit.caller"
_OWN_NAME = "onnxfit.name"


def normalise(model: ir.Model) -> ir.Model:
    """Change the model in place, and return it."""
    model.graph.name = model.graph.name or "main"
    _check_references(model)
    model.graph.sort()
    if model.functions:
        _inline_functions(model)
    _make_names_unique(model)
    _import_runtime_domains(model)
    if model.opset_imports[""] < 7:
        _upgrade_opset_6(model)
    return model


def _import_runtime_domains(model: ir.Model) -> None:
    """ONNX Runtime's optimiser may leave its own domain out. The runtime assumes it, and other tools do not."""
    for node in model.graph.all_nodes():
        if node.domain.startswith("com.microsoft"):
            model.opset_imports.setdefault(node.domain, 1)


def _check_references(model: ir.Model) -> None:
    defined = set(all_values(model))
    for node in model.graph.all_nodes():
        for value in node.inputs:
            if value is not None and value not in defined:
                reader = node.name or node.op_type
                raise Refusal(
                    "invalid_model", f"Node {reader!r} reads {value.name!r}, which the model does not define."
                )
    for value in model.graph.outputs:
        if value not in defined:
            raise Refusal("invalid_model", f"No node computes the model's output {value.name!r}.")
    for value in defined:
        try:
            stored(value)
        except (ValueError, TypeError) as error:
            raise damaged_tensor(value.name) from error


def _inline_functions(model: ir.Model) -> None:
    """Inline the local functions. A node is named after its call, so that two calls can be told apart."""
    for node in model.graph.all_nodes():
        if node.name and node.op_identifier() in model.functions:
            node.metadata_props[_CALLER] = node.name
    for function in model.functions.values():
        for domain in function.opset_imports.keys() & model.opset_imports.keys():
            function.opset_imports[domain] = model.opset_imports[domain]
        for node in function:
            node.metadata_props[_OWN_NAME] = node.name or node.op_type
    InlinePass()(model)
    RemoveUnusedFunctionsPass()(model)
    for node in model.graph.all_nodes():
        caller = node.metadata_props.pop(_CALLER, None)
        own_name = node.metadata_props.pop(_OWN_NAME, None)
        if caller and own_name:
            node.name = f"{caller}/{own_name}"


def _make_names_unique(model: ir.Model) -> None:
    editor = Editor(model)
    seen: set[str] = set()
    for node in model.graph.all_nodes():
        if not node.name or node.name in seen:
            node.name = editor.fresh(node.name or node.op_type)
        seen.add(node.name)
    seen.clear()
    for value in list(all_values(model)):  # Sibling subgraphs may repeat each other's names.
        if value.name in seen:
            value.name = editor.fresh(name_of(value))
        if value.name:
            seen.add(value.name)


def _upgrade_opset_6(model: ir.Model) -> None:
    """Opset 7 dropped `is_test`, and replaced `broadcast` and `axis` by NumPy's rules."""
    shapes = inferred_shapes(model)
    editor = Editor(model)
    for node in list(model.graph.all_nodes()):
        if node.op_type in ("BatchNormalization", "Dropout"):
            node.meta[TRAINING_FLAG] = not attribute(node, "is_test", 0)
        axis = 1 if node.op_type == "PRelu" else None
        if "broadcast" in node.attributes and "axis" in node.attributes:
            axis = node.attributes.pop("axis").value
        if axis is not None:
            _align(editor, node, axis, shapes)
        for name in ("is_test", "broadcast", "consumed_inputs"):
            node.attributes.pop(name, None)
    model.opset_imports[""] = 7


def _align(editor: Editor, node: ir.Node, axis: int, shapes: Shapes) -> None:
    """Give the second operand the trailing axes that make NumPy's broadcasting start at `axis`."""
    first, second = node.inputs[:2]
    if first is None or second is None or first.name not in shapes or second.name not in shapes:
        raise Refusal("unsupported_opset", f"Node {node.name!r} broadcasts in opset 6's way over unknown ranks.")
    first_rank = len(shapes[first.name])
    second_rank = len(shapes[second.name])
    trailing = first_rank - axis % max(first_rank, 1) - second_rank
    if trailing > 0:
        axes = list(range(second_rank, second_rank + trailing))
        node.replace_input_with(1, editor.before(node, "Unsqueeze", [second], axes=axes))
