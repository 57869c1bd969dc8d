"""What planning a job adds for a quantised model."""

from collections import Counter

import numpy as np
import onnx_ir as ir

from onnxfit.adapters.adapter import Adapted
from onnxfit.adapters.float_head import FloatHead, quantised_head
from onnxfit.adapters.float_weights import FloatWeights
from onnxfit.config.job import Config
from onnxfit.core.errors import Notice, Refusal, Remedy, listing
from onnxfit.model.edit import name_of, root, stored_input
from onnxfit.model.flow import nodes_needed_for
from onnxfit.model.network import Network
from onnxfit.model.packed import is_packed_product
from onnxfit.model.quantisation import (
    grid_of,
    is_integer,
    is_qdq,
    quantised_tensors,
    type_range,
    untrainable_form,
)
from onnxfit.model.quantised_outputs import dequantised_outputs

_WAY_OUT = (
    "Train the float model and quantise the result, or quantise it in the QDQ form with integers "
    "(`quantize_static` with `QuantFormat.QDQ`), which can be trained."
)
_WITH_LORA = "`lora` trains a low-rank update beside each packed weight."


def before_deciding(adapted: Adapted, config: Config) -> Adapted:
    """Refuse a model whose quantisation leaves nothing to train, and clear the way for a new head."""
    network = adapted.network
    with_lora = _lora_remedies(network.model)
    forms = "" if config.lora and with_lora else _untrainable_forms(network.model)
    if forms and not _has_parameter_behind_them(network):
        detail = f"No parameter can be trained: the model is quantised {forms}. {_WITH_LORA if with_lora else _WAY_OUT}"
        code = "no_gradient" if network.parameters else "nothing_to_train"
        raise Refusal(code, detail, remedies=with_lora, upload="model")
    if config.replace_head and (codes := [name_of(output) for output in dequantised_outputs(network.model)]):
        detail = (
            f"The output {codes[0]!r} is quantised, for a range that holds only for the old head. Export the model "
            "with a float output, or train the float model and quantise the result."
        )
        remedies = [Remedy.setting("Keep the head", "replace_head", False)]
        raise Refusal("no_head", detail, remedies=remedies, setting="replace_head")
    head = quantised_head(network.model) if config.replace_head else None
    return adapted.then(head) if head else adapted


def with_float_weights(adapted: Adapted, trained: list[str]) -> Adapted:
    quantised = quantised_tensors(adapted.network.model)
    weights = [name for name in trained if name in quantised]
    return adapted.then(FloatWeights(weights=weights)) if weights else adapted


def untrainable_notices(model: ir.Model) -> list[Notice]:
    forms = _untrainable_forms(model)
    remedies = _lora_remedies(model)
    way_out = _WITH_LORA if remedies else _WAY_OUT
    detail = f"The model is quantised {forms}. The weights of those nodes cannot be trained. {way_out}"
    return [Notice("quantised_form", detail, remedies)] if forms else []


def _lora_remedies(model: ir.Model) -> tuple[Remedy, ...]:
    is_packed = any(map(is_packed_product, model.graph.all_nodes()))
    return (Remedy.setting("Train with LoRA", "lora", True),) if is_packed else ()


def quantisation_notices(adapted: Adapted) -> list[Notice]:
    model = adapted.deployed_model
    notices = untrainable_notices(model)
    if any(is_qdq(node) and not untrainable_form(node) for node in model.graph.all_nodes()):
        detail = (
            "The model is quantised. It is trained through its quantisation, and returned in the same form with the "
            "same scales, so no weight or activation can leave the range that it was calibrated for."
        )
        limits = filter(None, map(_describe_limits, model.graph.outputs))
        notices.append(Notice("quantised", " ".join([detail, *limits])))
    if any(isinstance(adapter, FloatHead) for adapter in adapted.adapters):
        detail = "The new head and its scores are not quantised, since the old head's ranges do not hold for them."
        notices.append(Notice("float_head", detail))
    return notices


def _untrainable_forms(model: ir.Model) -> str:
    """Return, for example, "to float8e4m3fn ('DequantizeLinear', first 'fc1')". It is empty if there are none."""
    nodes = [node for node in model.graph.all_nodes() if untrainable_form(node)]
    if not nodes:
        return ""
    forms = " and ".join(dict.fromkeys(filter(None, map(untrainable_form, nodes))))
    ops = [op for op, _ in Counter(node.op_type for node in nodes).most_common()]
    return f"{forms} ({listing(ops, 3)}, first in node {name_of(nodes[0])!r})"


def _has_parameter_behind_them(network: Network) -> bool:
    graph = network.model.graph
    untrainable = [value for node in graph if untrainable_form(node) for value in node.outputs]
    in_front = {name_of(node) for node in nodes_needed_for(graph, untrainable)}
    return any(parameter.node not in in_front for parameter in network.parameters.values())


def _describe_limits(output: ir.Value) -> str | None:
    node = root(output).producer()
    if node is None or not is_qdq(node):
        return None
    zero = stored_input(node, 2)
    grid = grid_of(node, ()) if zero is not None and zero.size == 1 and is_integer(zero.dtype) else None
    if zero is None or grid is None:
        return None
    low, high = grid.values(np.array(type_range(zero.dtype)))
    return f"The values of output {output.name!r} stay between {low:.3g} and {high:.3g}."
