"""Tells the random nodes that regularise training from the sampling that is part of a model's output.

A draw is a regulariser if its distribution is fixed, and it acts on what the model computes only as
- a mask that drops activations or weights, as dropout and stochastic depth do, or
- noise that is added to them, or scales them by a factor whose mean is not 0, in front of a further layer.
Any other draw is sampling: a policy's action, a latent code, noise whose spread the model computes or has learned.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import onnx_ir as ir

from onnxfit.model.dequantised import parameters_behind_quantisation
from onnxfit.model.edit import all_values, attribute, name_of, nodes_of
from onnxfit.model.flow import content_inputs, data_inputs, downstream
from onnxfit.model.last_layers import behind_all_layers

DRAWS = ("RandomUniform", "RandomUniformLike", "RandomNormal", "RandomNormalLike", "Bernoulli", "Multinomial")
COMPARISONS = ("Less", "LessOrEqual", "Greater", "GreaterOrEqual")
_MASKING = (*COMPARISONS, "Floor")
_SHIFTING = ("Add", "Sub")
_SCALING = ("Mul", "PRelu")  # RReLU draws its slope
_RESHAPING_A_DISTRIBUTION = ("Log", "ArgMax", "TopK")


@dataclass(frozen=True)
class _Noise:
    """A value that only a draw and constants have a part in."""

    value: ir.Value
    is_mask: bool
    is_centred: bool
    """Its mean is 0, so a product with it has the other factor as its spread."""


@dataclass(frozen=True)
class _Flow:
    computed: set[ir.Value]
    """The values that depend on the data or on parameters."""
    random: set[ir.Value]
    behind_layers: set[ir.Value]


def random_outputs(model: ir.Model) -> list[str]:
    """Return the outputs of a returned model that differ from run to run."""
    random = _random_values(model)
    return [name_of(value) for value in model.graph.outputs if value in random]


def regularisers(model: ir.Model) -> list[ir.Node]:
    draws = nodes_of(model, *DRAWS)
    if not draws:
        return []
    parameters = parameters_behind_quantisation(model)
    learned = [value for value in all_values(model) if value.name in parameters]
    computed = downstream(model.graph, [*data_inputs(model.graph), *learned])
    flow = _Flow(computed, _random_values(model), behind_all_layers(model))
    return [draw for draw in draws if _regularises(draw, flow)]


def _random_values(model: ir.Model) -> set[ir.Value]:
    return downstream(model.graph, [node.outputs[0] for node in nodes_of(model, *DRAWS)])


def _regularises(draw: ir.Node, flow: _Flow) -> bool:
    if draw.op_type == "Multinomial" or draw.outputs[0] in flow.computed:
        return False
    if "Uniform" in draw.op_type:
        is_centred = attribute(draw, "low", 0.0) == -attribute(draw, "high", 1.0)
    else:
        is_centred = attribute(draw, "mean", 0.0) == 0
    return all(_verdicts(_Noise(draw.outputs[0], draw.op_type == "Bernoulli", is_centred), flow))


def _verdicts(noise: _Noise, flow: _Flow) -> Iterator[bool]:
    """Say of each use of the noise whether it regularises."""
    if noise.value.is_graph_output():
        yield False
    for node in noise.value.consumers():
        if noise.value not in content_inputs(node):
            continue
        if node.outputs[0] in flow.computed:
            yield _disturbs(node, noise, flow)
        elif node.op_type in _RESHAPING_A_DISTRIBUTION:
            yield False
        else:
            is_mask = noise.is_mask or node.op_type in _MASKING
            is_centred = noise.is_centred and node.op_type not in (*_SHIFTING, "Exp")
            for value in node.outputs:
                yield from _verdicts(replace(noise, value=value, is_mask=is_mask, is_centred=is_centred), flow)


def _disturbs(node: ir.Node, noise: _Noise, flow: _Flow) -> bool:
    """Return whether the node, where the noise meets what the model computes, only disturbs that."""
    has_further_layer = node.outputs[0] not in flow.behind_layers
    if not noise.is_mask:
        scales = node.op_type in _SCALING and not noise.is_centred
        return has_further_layer and (scales or node.op_type in _SHIFTING)
    if node.op_type == "Where" and node.inputs[0] is noise.value:
        drops = any(branch not in flow.computed and branch not in flow.random for branch in node.inputs[1:])
        return drops or has_further_layer
    return node.op_type == "Mul" or has_further_layer
