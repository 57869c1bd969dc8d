"""Chooses the layers that get an update, and the parameters that are trained in full beside them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import chain, count

import onnx_ir as ir

from onnxfit.adapters.adapter import Adapted
from onnxfit.adapters.lora.adapter import Lora, Update
from onnxfit.adapters.lora.layers import Layer, find_layers, source_of, use_of
from onnxfit.config.job import Config
from onnxfit.config.lora import LoraConfig
from onnxfit.core.errors import Refusal, Remedy, listing
from onnxfit.model.edit import input_of, name_of, stored, subgraphs_of, values_by_name
from onnxfit.model.flow import content_inputs, data_inputs, downstream, nodes_needed_for
from onnxfit.model.last_layers import LAYERS
from onnxfit.model.names import matches
from onnxfit.model.network import Network
from onnxfit.model.selection import select_trained
from onnxfit.model.slots import is_lookup, weight_slots

_MOST_HEAD_WEIGHTS = 2**22
"""Twice those of a ResNet-50's head. A larger one gets an update, as any other layer does."""
_LEAST_SHARE_OF_CONVOLUTIONS = 0.25
"""Of a convolutional model's layers. A transformer has only one or a few, in front."""
_MOST_TOKEN_TYPES = 16
"""A head of two classes has the shape of the table of token types, by chance."""
_RESIDUAL_SUMS = ("Add", "Sum", "SkipLayerNormalization", "SkipSimplifiedLayerNormalization")
_WITHOUT_LORA = Remedy.setting("Train without LoRA", "lora", None)


@dataclass(frozen=True)
class Targets:
    lora: Lora
    in_full: list[str]
    """The parameters that are trained as they are without LoRA."""
    unfit: list[str]
    """The weights of layers that should get an update, but cannot take one."""


def choose_targets(adapted: Adapted, outputs: Sequence[str], config: Config, settings: LoraConfig) -> Targets:
    """`outputs` are the values that the loss reads."""
    network = adapted.network
    model = network.model
    values = values_by_name(model)
    results = [values[name] for name in outputs]
    needed = _with_subgraphs(nodes_needed_for(model.graph, results))
    layers = [layer for layer in find_layers(model) if any(use.node in needed for use in layer.uses)]
    layers = [layer for layer in layers if not layer.module.endswith(".lora_A")]  # a branch that an earlier job left
    heads = _heads(model, results, layers)
    small_heads = [layer for layer in heads if _is_small_head(layer, network)]

    if config.train_only is not None:
        wanted = config.train_only
    elif settings.targets is None:
        wanted = [name for layer in small_heads for name in _parameters_of(layer, network)]
    else:
        wanted = []
    # Packed weights are no parameters, so `select_trained` would refuse a glob that matches only those.
    packed = [layer.aliases for layer in layers if layer.weight_name not in network.parameters]
    freeze = [glob for glob in config.freeze if _matches_a_parameter(glob, network) or not _matches_any(glob, packed)]
    in_full = select_trained(network, config.model_copy(update={"train_only": wanted, "freeze": freeze}), adapted.added)

    chosen = _matching(settings.targets, layers) if settings.targets else _by_default(model, layers, heads, small_heads)
    chosen = [layer for layer in chosen if layer.weight_name not in in_full]
    chosen = [layer for layer in chosen if not any(matches(glob, layer.aliases) for glob in config.freeze)]
    if not chosen:
        raise _nothing_to_adapt(layers, config)
    lora = Lora(rank=settings.rank, alpha=settings.alpha, seed=config.seed, updates=_updates(chosen, values))
    unfit = [] if settings.targets else [name for name in _unfit(network, needed, config) if name not in in_full]
    return Targets(lora, in_full, unfit)


def _with_subgraphs(nodes: list[ir.Node]) -> set[ir.Node]:
    return {*nodes, *(inner for node in nodes for graph in subgraphs_of(node) for inner in graph.all_nodes())}


def _heads(model: ir.Model, results: list[ir.Value], layers: list[Layer]) -> list[Layer]:
    """Return the last layers. That of a bare encoder ends in a residual sum, and is no head."""
    varying = downstream(model.graph, data_inputs(model.graph))
    pending = list(results)
    seen = set()
    last = set()
    while pending:
        value = pending.pop()
        node = value.producer()
        if node is None or value in seen:
            continue
        seen.add(value)
        operands = [operand for operand in content_inputs(node) if operand in varying]
        if node.op_type in LAYERS or use_of(node):
            last.add(node)
        elif node.op_type == "If":
            pending += [branch.outputs[node.outputs.index(value)] for branch in subgraphs_of(node)]
        elif node.op_type not in _RESIDUAL_SUMS or len(operands) < 2:
            pending += operands
    return [layer for layer in layers if any(use.node in last for use in layer.uses)]


def _is_small_head(layer: Layer, network: Network) -> bool:
    is_own = layer.weight_name in network.parameters and layer.is_only_reader
    return is_own and layer.size <= _MOST_HEAD_WEIGHTS and not _gives_tokens(layer, network.model)


def _gives_tokens(layer: Layer, model: ir.Model) -> bool:
    """Tell whether the layer has the shape of an embedding table, as a language model's output layer has."""
    shapes = []
    for node in model.graph.all_nodes():
        is_packed = node.op_type == "GatherBlockQuantized"  # its rows may be bytes, which hide their width
        if is_lookup(node) or is_packed:
            slots = [input_of(node, index) for index in weight_slots(node) or [0]]
            tables = [stored(source_of(value)[0]) for value in slots if value]
            matrices = [table for table in tables if table is not None and table.ndim == 2]
            shapes += [(len(x), layer.first.shape[1]) if is_packed else x.shape for x in matrices]
    rows = layer.first.shape[0]
    return layer.first.shape in shapes and (rows > _MOST_TOKEN_TYPES or rows == max(shapes)[0])


def _parameters_of(layer: Layer, network: Network) -> list[str]:
    """Return the weight and the bias, which may be added by the next node."""
    nodes = [use.node for use in layer.uses]
    nodes += [after for node in nodes for after in node.outputs[0].consumers() if after.op_type == "Add"]
    names = {node.name for node in nodes}
    return [name for name, parameter in network.parameters.items() if parameter.node in names]


def _by_default(model: ir.Model, layers: list[Layer], heads: list[Layer], small_heads: list[Layer]) -> list[Layer]:
    left_alone = [*small_heads, *(layer for layer in heads if _gives_tokens(layer, model))]
    body = [layer for layer in layers if layer not in left_alone]
    dense = [layer for layer in body if not layer.is_convolution]
    return body if len(body) - len(dense) >= _LEAST_SHARE_OF_CONVOLUTIONS * len(body) else dense


def _matching(globs: list[str], layers: list[Layer]) -> list[Layer]:
    names = [layer.aliases for layer in layers]
    if strays := [glob for glob in globs if not _matches_any(glob, names)]:
        detail = f"`lora.targets` has {strays[0]!r}, which matches no dense layer or convolution."
        if layers:
            detail += f" The layers are {listing(layer.module for layer in layers)}."
        if _matches_any(f"*.{strays[0]}", names):
            detail += f" A glob must match a whole name, as {f'*.{strays[0]}'!r} does."
        kept = [glob for glob in globs if glob not in strays] or None
        remedy = Remedy.setting(f"Remove {listing(strays)}", "lora.targets", kept)
        raise Refusal("unmatched_glob", detail, remedies=[remedy], setting="lora.targets")
    return [layer for layer in layers if any(matches(glob, layer.aliases) for glob in globs)]


def _matches_any(glob: str, names: list[list[str]]) -> bool:
    return any(matches(glob, aliases) for aliases in names)


def _matches_a_parameter(glob: str, network: Network) -> bool:
    return _matches_any(glob, [parameter.aliases for parameter in network.parameters.values()])


def _nothing_to_adapt(layers: list[Layer], config: Config) -> Refusal:
    if not layers:
        cause = "the model has no dense layer or convolution with a stored weight"
    elif config.freeze or config.train_only:
        cause = "each one is the head, or is matched by `freeze` or `train_only`"
    else:
        cause = "the model has only a head"
    return Refusal("nothing_to_train", f"`lora` finds no layer: {cause}.", remedies=[_WITHOUT_LORA], setting="lora")


def _updates(layers: list[Layer], taken: Collection[str]) -> list[Update]:
    updates: dict[str, Update] = {}
    for layer in layers:
        first = layer.first
        names = chain([layer.module], (f"{layer.module}_{number}" for number in count(2)))
        module = next(name for name in names if name not in updates and f"{name}.lora_A.weight" not in taken)
        is_quantised = any(use.is_quantised for use in layer.uses)
        updates[module] = Update(
            module=module,
            nodes=[name_of(use.node) for use in layer.uses],
            weight=layer.weight_name,
            is_stored_transposed=first.is_stored_transposed,
            compute_type=int(first.dtype),
            obstacle="quantised" if is_quantised else None if layer.is_only_reader else "shared",
        )
    return list(updates.values())


def _unfit(network: Network, needed: set[ir.Node], config: Config) -> list[str]:
    """Return the matrices of recurrent layers, of transposed convolutions, and those that are computed with first."""
    nodes = {node.name for node in needed if node.op_type in (*LAYERS, "NhwcConv") and not use_of(node)}
    return [
        name
        for name, parameter in network.parameters.items()
        if parameter.node in nodes and sum(size > 1 for size in parameter.shape) > 1 and ".lora_" not in name
        if not any(matches(glob, parameter.aliases) for glob in config.freeze)
    ]
