"""Splits tensors that an exporter merged because they happened to be equal.

An untrained BatchNormalization arrives as BN(x, w, b, b, w), often shared between layers, and updating its
statistics would destroy its scale and bias. So:
- each layer owns its running statistics;
- a parameter that is a constant fill belongs to one layer;
- any other shared parameter is truly tied, and so are nodes that share four distinct tensors with some training
  in them: they are one layer, called twice.
"""

from collections.abc import Hashable, Iterable

import onnx_ir as ir

from onnxfit.model.edit import Editor, final_uses, is_fill, name_of, remove_unused, root, stored
from onnxfit.model.flow import content_inputs
from onnxfit.model.parameters import find_parameters, is_float

Use = tuple[ir.Node, int]
_BATCHNORM_SLOTS = {1: "weight", 2: "bias", 3: "running_mean", 4: "running_var"}


def split_merged(model: ir.Model, running: Iterable[ir.Node]) -> dict[str, list[str]]:
    """Returns what was done, by node name."""
    editor, parameters = Editor(model), find_parameters(model)
    layers = {node: _layer_key(node) for node in running}
    used = (root(value) for node in model.graph.all_nodes() for value in node.inputs if value is not None)
    plans = []
    for value in dict.fromkeys(used):
        if is_float(array := stored(value)) and array is not None:
            fill = value.name in parameters and is_fill(array)
            owners: dict[tuple[Hashable, ...], list[Use]] = {}
            for node, index in final_uses(value):
                if node.inputs[index] in content_inputs(node):
                    owners.setdefault(_owner(node, index, layers.get(node), fill), []).append((node, index))
            plans.append((value, owners))

    repairs: dict[str, list[str]] = {}
    for value, owners in plans:
        # The name stays with a parameter rather than a statistic, and with a node that reads it directly.
        ranked = sorted(owners, key=lambda key: (key[0] == "statistic", not _reads_directly(owners[key], value)))
        for uses in (owners[key] for key in ranked[1:]):
            copy = _give_copy(editor, value, uses)
            for node, _ in uses:
                note = f"{value.name!r} was merged with other tensors; this node now has its own, {copy!r}."
                repairs.setdefault(name_of(node), []).append(note)
    return repairs


def _layer_key(node: ir.Node) -> Hashable:
    tensors = tuple(root(value) for value in node.inputs[1:] if value is not None)
    trained = any(array is not None and not is_fill(array) for array in map(stored, tensors))
    return tensors if trained and len(set(tensors)) == 4 else node


def _owner(node: ir.Node, index: int, layer: Hashable | None, fill: bool) -> tuple[Hashable, ...]:
    if layer is not None and index >= 3:
        return "statistic", layer, index
    if not fill:
        return "shared", layer is not None and index == 2
    # A zero bias beside a tied weight is tied with it.
    tensors = [root(value) for value in node.inputs if value is not None]
    tied = tuple(value for value in tensors if is_float(a := stored(value)) and a is not None and not is_fill(a))
    return "fill", layer or tied or node, index


def _reads_directly(uses: list[Use], value: ir.Value) -> bool:
    return any(node.inputs[index] is value for node, index in uses)


def _give_copy(editor: Editor, value: ir.Value, uses: list[Use]) -> str:
    node, index = uses[0]
    read, array = node.inputs[index], stored(value)
    assert read is not None and array is not None
    slot = _BATCHNORM_SLOTS[index] if node.op_type == "BatchNormalization" and index else f"input{index}"
    copy = editor.tensor(f"{node.name}.{slot}", array)
    via = read.producer()
    for user, position in uses:
        old, new = user.inputs[position], copy
        for cast in reversed(_casts(old)):
            new = editor.before(user, "Cast", [new], to=cast)
        user.replace_input_with(position, new)
        remove_unused(editor.model, [old])
    if via and via.op_type == "Identity" and via.graph is None:
        copy.name = read.name  # the legacy exporter names that Identity's output after the tensor it replaced
    return name_of(copy)


def _casts(value: ir.Value | None) -> list[int]:
    casts = []
    while value is not None and value is not root(value) and (node := value.producer()):
        casts += [node.attributes["to"].value] if node.op_type == "Cast" else []
        value = node.inputs[0]
    return casts
