"""Refuses a BatchNormalization node that is broken, and names it."""

import math

import numpy as np
import onnx_ir as ir

from onnxfit.core.errors import Refusal
from onnxfit.model.batchnorm.classify import tensors_of
from onnxfit.model.batchnorm.layer import DEFAULT_EPSILON, DEFAULT_MOMENTUM
from onnxfit.model.edit import attribute, stored

_SLOTS = ("scale", "bias", "mean", "variance")


def validate(node: ir.Node, input_shape: list[int | None], uses_statistics: bool) -> None:
    def refuse(cause: str) -> Refusal:
        return Refusal("invalid_batchnorm", f"BatchNormalization {node.name!r}: {cause}")

    tensors = tensors_of(node)
    if len(tensors) != 4 or node.inputs[0] is None:
        raise refuse("it must have five inputs: X, scale, bias, mean and variance.")
    momentum, epsilon = attribute(node, "momentum", DEFAULT_MOMENTUM), attribute(node, "epsilon", DEFAULT_EPSILON)
    if not 0 <= momentum <= 1:
        raise refuse(f"its momentum is {momentum:g}, and must lie between 0 and 1.")
    if not 0 <= epsilon < math.inf:
        raise refuse(f"its epsilon is {epsilon:g}, and must be a small positive number.")

    per_element = attribute(node, "spatial", 1) == 0
    channels = input_shape[1] if len(input_shape) > 1 else None
    first = None
    for slot, value in list(zip(_SLOTS, tensors, strict=True))[: 4 if uses_statistics else 2]:
        what = f"its {slot} {value.name!r}"
        if (array := stored(value)) is None:
            if value.is_graph_input() and slot in _SLOTS[2:]:
                raise refuse(f"{what} is an input with no stored value. Export the model with its parameters.")
            continue
        first = first or (slot, array.shape)
        if array.ndim == 0 or (array.ndim > 1 and not per_element):
            raise refuse(f"{what} has shape {list(array.shape)}, and must be a vector with one value a channel.")
        if channels is not None and array.shape[0] != channels:
            raise refuse(f"{what} has shape {list(array.shape)}, but its input has {channels} channels.")
        if array.shape != first[1]:
            raise refuse(f"{what} has shape {list(array.shape)}, but its {first[0]} has {list(first[1])}.")
        numbers = array.astype(np.float64).ravel()
        for bad in np.flatnonzero(~np.isfinite(numbers) | ((numbers < 0) & (slot == "variance")))[:1]:
            rule = "finite and not negative" if slot == "variance" else "finite"
            raise refuse(f"{what} is {numbers[bad]:g} in channel {bad}, and must be {rule}. The export is damaged.")
