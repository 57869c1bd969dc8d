"""Refuses a BatchNormalization node that is broken, and names it."""

import math

import numpy as np
import onnx_ir as ir

from onnxfit.core.arrays import Array, Shape
from onnxfit.core.errors import Refusal
from onnxfit.model.batchnorm.classify import tensors_of
from onnxfit.model.batchnorm.layer import DEFAULT_EPSILON, DEFAULT_MOMENTUM
from onnxfit.model.edit import attribute, input_of, name_of, stored
from onnxfit.model.shapes import Shapes

_SLOTS = ("scale", "bias", "mean", "variance")


def validate(node: ir.Node, shapes: Shapes, uses_statistics: bool) -> None:
    x = input_of(node, 0)
    tensors = tensors_of(node)
    if x is None or len(tensors) != len(_SLOTS):
        raise _refusal(node, "it must have five inputs: X, scale, bias, mean and variance.")
    _check_attributes(node)

    input_shape = shapes.get(name_of(x), [])
    channels = input_shape[1] if len(input_shape) > 1 else None
    first: tuple[str, Shape] | None = None
    for slot, value in zip(_SLOTS, tensors, strict=True):
        is_statistic = slot in ("mean", "variance")
        if is_statistic and not uses_statistics:
            continue
        subject = f"its {slot} {value.name!r}"
        array = stored(value)
        if array is None:
            if is_statistic and value.is_graph_input():
                cause = f"{subject} is an input with no stored value. Export the model with its parameters."
                raise _refusal(node, cause)
            continue
        if first is None:
            first = (slot, array.shape)
        _check_shape(node, subject, array.shape, channels, first)
        _check_numbers(node, subject, array, is_variance=slot == "variance")


def _refusal(node: ir.Node, cause: str) -> Refusal:
    return Refusal("invalid_batchnorm", f"BatchNormalization {node.name!r}: {cause}")


def _check_attributes(node: ir.Node) -> None:
    momentum = attribute(node, "momentum", DEFAULT_MOMENTUM)
    if not 0 <= momentum <= 1:
        raise _refusal(node, f"its momentum is {momentum:g}, and must lie between 0 and 1.")
    epsilon = attribute(node, "epsilon", DEFAULT_EPSILON)
    if not 0 <= epsilon < math.inf:
        raise _refusal(node, f"its epsilon is {epsilon:g}, and must be a small positive number.")


def _check_shape(node: ir.Node, subject: str, shape: Shape, channels: int | None, first: tuple[str, Shape]) -> None:
    """`first` is the slot and the shape of the node's first stored tensor, which the others must match."""
    found = f"{subject} has shape {list(shape)}"
    per_element = attribute(node, "spatial", 1) == 0
    if not shape or (len(shape) > 1 and not per_element):
        raise _refusal(node, f"{found}, and must be a vector with one value a channel.")
    if channels is not None and shape[0] != channels:
        raise _refusal(node, f"{found}, but its input has {channels} channels.")
    first_slot, first_shape = first
    if shape != first_shape:
        raise _refusal(node, f"{found}, but its {first_slot} has {list(first_shape)}.")


def _check_numbers(node: ir.Node, subject: str, array: Array, is_variance: bool) -> None:
    numbers = array.astype(np.float64).ravel()
    is_bad = ~np.isfinite(numbers)
    rule = "finite"
    if is_variance:
        is_bad |= numbers < 0
        rule = "finite and not negative"
    if is_bad.any():
        channel = is_bad.argmax()
        found = f"{subject} is {numbers[channel]:g} in channel {channel}"
        raise _refusal(node, f"{found}, and must be {rule}. The export is damaged.")
