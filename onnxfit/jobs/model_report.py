"""What an upload is: its ports, parameters and BatchNormalization layers, and what stands in the way of training."""

import math
from dataclasses import asdict
from typing import Any

import onnx_ir as ir

from onnxfit.adapters.linear import with_linear_weights
from onnxfit.core.errors import Notice
from onnxfit.core.ports import Port
from onnxfit.jobs.quantised import untrainable_notices
from onnxfit.jobs.trainability import Verdict, judge_trainability
from onnxfit.model.detector.head import find_head
from onnxfit.model.detector.kinds import other_kind
from onnxfit.model.doubtful import weights_in_custom_operators
from onnxfit.model.early_layer_norm import raise_opset_for_layer_norm
from onnxfit.model.edit import name_of, stored, values_by_name
from onnxfit.model.flow import data_inputs
from onnxfit.model.hub import text_settings, tokenizer_json
from onnxfit.model.ml.linear import linear_nodes
from onnxfit.model.network import Network
from onnxfit.model.outline import to_outline
from onnxfit.model.parameters import Parameter, is_float
from onnxfit.model.reference import confirm_repairs_without_data
from onnxfit.model.validity import complaint_about, refused_if_invalid
from onnxfit.objectives.detection.classes import own_names


def describe_model(network: Network) -> dict[str, Any]:
    with refused_if_invalid(lambda: to_outline(network.upload).proto):
        return _describe(with_linear_weights(network).network, judge_trainability(network))


def _describe(network: Network, verdict: Verdict) -> dict[str, Any]:
    graph = network.model.graph
    parameters = network.parameters
    notices = [*network.notices, *confirm_repairs_without_data(network), *_checker_notices(network)]
    notices += weights_in_custom_operators(network)
    if quantised := untrainable_notices(network.model):
        notices += quantised
    elif verdict.refusal:
        notices.append(Notice(verdict.refusal.code if parameters else "no_parameters", verdict.refusal.detail))
    ops = {name_of(node): node.op_type for node in linear_nodes(network.upload)}
    return {
        "inputs": [_port(value) for value in data_inputs(graph)],
        "outputs": [_port(value) for value in graph.outputs],
        "opset": network.model.opset_imports[""],
        "parameters": [_parameter(parameter, ops) for parameter in parameters.values()],
        "constants": _constants(network),
        "parameter_count": sum(math.prod(parameter.shape) for parameter in parameters.values()),
        "trainable": verdict.refusal is None,
        "unsupported": [asdict(blocker) for blocker in verdict.blockers],
        "batchnorm": [layer.describe() for layer in network.layers],
        "tokenizer": _tokenizer(network.model),
        "detector": _detector(network.inference_model),
        "warnings": [asdict(notice) for notice in notices],
    }


def _tokenizer(model: ir.Model) -> dict[str, Any] | None:
    if tokenizer_json(model) is None:
        return None
    settings = text_settings(model)
    return {"max_length": settings.max_length, "has_chat_template": settings.chat_template is not None}


def _detector(model: ir.Model) -> dict[str, Any] | None:
    """Its `trainable` is about boxes. A head of another kind may still train on arrays."""
    head = find_head(model)
    if other := other_kind(model, head):
        return {"head": other, "trainable": False, "classes": None}
    if head is None:
        return None
    return {"head": "a head of the YOLOv8 kind", "trainable": True, "classes": own_names(model, head.classes)}


def _parameter(parameter: Parameter, ops: dict[str, str]) -> dict[str, Any]:
    """`ops` has the operator of each node that was spelled out in others."""
    op = ops.get(parameter.node, parameter.op)
    return {"name": parameter.name, "shape": list(parameter.shape), "node": parameter.node, "op": op}


def _constants(network: Network) -> list[dict[str, Any]]:
    """Describe the float tensors, scalars aside, that are neither parameters nor statistics."""
    known = {*network.parameters, *network.statistics}
    constants = []
    for name, value in values_by_name(network.model).items():
        array = None if name in known else stored(value)
        if array is not None and is_float(array) and array.size > 1:
            constants.append({"name": name, "dtype": array.dtype.name, "shape": list(array.shape)})
    return constants


def _port(value: ir.Value) -> dict[str, Any]:
    port = Port.of(value)
    dtype = port.dtype.numpy().name if port.dtype else None
    shape = None if port.shape is None else list(port.shape)
    return {"name": port.name, "dtype": dtype, "shape": shape}


def _checker_notices(network: Network) -> list[Notice]:
    model = network.inference_model.clone()
    notices = raise_opset_for_layer_norm(model)
    if complaint := complaint_about(to_outline(model).proto):
        notices.append(Notice("checker_failed", f"onnx.checker rejects the model, and will the result: {complaint}"))
    return notices
