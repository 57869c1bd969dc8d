"""Tells the layers that keep running statistics from those that only borrow the operator."""

from collections.abc import Iterable, Mapping

import onnx_ir as ir

from onnxfit.core.errors import Refusal
from onnxfit.model.batchnorm.layer import Role
from onnxfit.model.edit import attribute, is_fill, name_of, root, stored
from onnxfit.model.names import aliases, is_anonymous, matches
from onnxfit.model.normalise import TRAINING_FLAG


def in_training_mode(node: ir.Node) -> bool:
    """Opset 6 says so with `is_test`, 7 to 13 with extra outputs, and 14 on with `training_mode`."""
    if TRAINING_FLAG in node.meta:
        return bool(node.meta[TRAINING_FLAG])
    return bool(attribute(node, "training_mode", any(value.name for value in node.outputs[1:])))


def tensors_of(node: ir.Node) -> list[ir.Value]:
    """Return the scale, bias, mean and variance, from behind any Identity or Cast."""
    return [root(value) for value in node.inputs[1:] if value is not None]


def layer_aliases(node: ir.Node) -> list[str]:
    return [*aliases(node), *map(name_of, tensors_of(node))]


def declared_mode(declared: Mapping[str, str], names: Iterable[str]) -> str | None:
    """Return what `batchnorm.layers` says of a layer. The last glob that matches wins."""
    known = list(names)
    modes = [mode for glob, mode in declared.items() if matches(glob, known)]
    return modes[-1] if modes else None


def role_of(node: ir.Node, on_activations: bool, declared: str | None) -> Role:
    """Guess whether the node keeps running statistics."""
    statistics = tensors_of(node)[2:]
    if declared == "stateless" or not on_activations:
        return "stateless"
    if any(stored(value) is None for value in statistics):
        return "stateless"
    if declared is None and in_training_mode(node) and all(map(_is_placeholder, statistics)):
        return "stateless"
    return "running"


def _is_placeholder(statistic: ir.Value) -> bool:
    """Exporters fill in nameless zeros and ones for a layer that has no statistics."""
    array = stored(statistic)
    return array is not None and is_fill(array) and is_anonymous(name_of(statistic))


def check_globs(declared: Mapping[str, str], nodes: list[ir.Node]) -> None:
    for glob in declared:
        if not any(matches(glob, layer_aliases(node)) for node in nodes):
            known = f"The layers are named like {nodes[0].name!r}." if nodes else "The model has none."
            detail = f"`batchnorm.layers` names {glob!r}, which matches no BatchNormalization layer. {known}"
            raise Refusal("unmatched_glob", detail, setting="batchnorm.layers")
