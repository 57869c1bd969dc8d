"""Splits tensors that an exporter merged because they happened to be equal.

An untrained BatchNormalization arrives as BN(x, w, b, b, w), often shared between layers, and updating its
statistics would destroy its scale and bias. So:
- each layer owns its running statistics;
- where the exporter left word of the source's parameters, each of those is one tensor;
- any other parameter that is a constant fill belongs to one layer;
- any other shared parameter is truly tied, and so are nodes that share four distinct tensors with some training
  in them: they are one layer, called twice.
"""

from collections.abc import Hashable, Iterable
from typing import Literal, NamedTuple

import onnx_ir as ir

from onnxfit.model.edit import Editor, final_uses, is_fill, name_of, remove_unused, root, stored
from onnxfit.model.flow import content_inputs
from onnxfit.model.parameters import find_parameters, is_float
from onnxfit.model.sources import Use, find_sources

_BATCHNORM_SLOTS = {1: "weight", 2: "bias", 3: "running_mean", 4: "running_var"}


class _Owner(NamedTuple):
    """The uses of a tensor that have equal owners go on sharing it."""

    kind: Literal["statistic", "source", "shared", "fill"]
    key: Hashable


def split_merged(model: ir.Model, running: Iterable[ir.Node], by_source: bool) -> dict[str, list[str]]:
    """Split the tensors in place. Return a sentence on each split, by node name."""
    editor = Editor(model)
    repairs: dict[str, list[str]] = {}
    for value, owners in _find_owners(model, running, by_source).items():
        for uses in _by_claim_to_name(value, owners)[1:]:
            copy = _give_copy(editor, value, uses)
            note = f"{value.name!r} was merged with other tensors; this node now has its own, {copy!r}."
            for node, _ in uses:
                repairs.setdefault(name_of(node), []).append(note)
    return repairs


def _find_owners(
    model: ir.Model, running: Iterable[ir.Node], by_source: bool
) -> dict[ir.Value, dict[_Owner, list[Use]]]:
    """Return the uses of each stored float tensor, grouped by their owner."""
    parameters = find_parameters(model)
    shared = _shared_tensors(model)
    shared_parameters = {value: uses for value, uses in shared.items() if value.name in parameters}
    sources = find_sources(model, shared_parameters) if by_source else {}
    layers = {node: sources.get((node, 1)) or _layer_key(node) for node in running}
    found: dict[ir.Value, dict[_Owner, list[Use]]] = {}
    for value, uses in shared.items():
        is_untrained = value.name in parameters and not _is_trained_float(value)
        found[value] = {}
        for node, index in uses:
            owner = _owner(node, index, layers.get(node), sources.get((node, index)), is_untrained)
            found[value].setdefault(owner, []).append((node, index))
    return found


def _shared_tensors(model: ir.Model) -> dict[ir.Value, list[Use]]:
    """Return the stored float tensors that have several uses, with those."""
    used = [root(value) for node in model.graph.all_nodes() for value in node.inputs if value is not None]
    shared = {}
    for value in dict.fromkeys(used):
        if not is_float(stored(value)):
            continue
        uses = [(node, index) for node, index in final_uses(value) if node.inputs[index] in content_inputs(node)]
        if len(uses) > 1:
            shared[value] = uses
    return shared


def _layer_key(node: ir.Node) -> Hashable:
    """Return what the nodes that are one layer, called twice, have in common."""
    tensors = tuple(root(value) for value in node.inputs[1:] if value is not None)
    is_trained = any(array is not None and not is_fill(array) for array in map(stored, tensors))
    return tensors if is_trained and len(set(tensors)) == 4 else node


def _owner(node: ir.Node, index: int, layer: Hashable | None, source: str | None, is_untrained: bool) -> _Owner:
    if layer is not None and index >= 3:
        return _Owner("statistic", (layer, index))
    if source is not None:
        return _Owner("source", source)
    if not is_untrained:
        is_layer_bias = layer is not None and index == 2
        return _Owner("shared", is_layer_bias)
    # A zero bias beside a tied weight is tied with it.
    tensors = [root(value) for value in node.inputs if value is not None]
    tied = tuple(filter(_is_trained_float, tensors))
    return _Owner("fill", (layer or tied or node, index))


def _is_trained_float(value: ir.Value) -> bool:
    array = stored(value)
    return array is not None and is_float(array) and not is_fill(array)


def _by_claim_to_name(value: ir.Value, owners: dict[_Owner, list[Use]]) -> list[list[Use]]:
    """Return each owner's uses. The first keeps the name: a parameter before a statistic, then a direct reader."""

    def rank(owner: _Owner) -> tuple[bool, bool]:
        reads_directly = any(node.inputs[index] is value for node, index in owners[owner])
        return owner.kind == "statistic", not reads_directly

    return [owners[owner] for owner in sorted(owners, key=rank)]


def _give_copy(editor: Editor, value: ir.Value, uses: list[Use]) -> str:
    """Let these uses read a tensor of their own, and return its name."""
    node, index = uses[0]
    read = node.inputs[index]
    array = stored(value)
    assert read is not None and array is not None
    slot = _BATCHNORM_SLOTS[index] if node.op_type == "BatchNormalization" and index else f"input{index}"
    copy = editor.tensor(f"{node.name}.{slot}", array)
    via = read.producer()
    for user, position in uses:
        old = user.inputs[position]
        new = copy
        for dtype in _casts(old):
            new = editor.before(user, "Cast", [new], to=dtype)
        user.replace_input_with(position, new)
        remove_unused(editor.model, [old])
    if via and via.op_type == "Identity" and via.graph is None:
        copy.name = read.name  # The legacy exporter names that Identity's output after the tensor that it replaced.
    return name_of(copy)


def _casts(value: ir.Value | None) -> list[int]:
    """Return the types that the stored tensor is cast to on its way to `value`, in order."""
    if value is None or value is root(value):
        return []
    node = value.producer()
    assert node is not None
    casts = _casts(node.inputs[0])
    if node.op_type == "Cast":
        casts.append(node.attributes["to"].value)
    return casts
