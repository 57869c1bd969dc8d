"""What a model shows when it runs on the first rows of the data: its batch sizes, and what its outputs are."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from onnxfit.compiler.forward import Batching, Forward
from onnxfit.compiler.independence import RowCheck
from onnxfit.compiler.probe import Compiled, Rows, fit_batch
from onnxfit.compiler.tape import TapeEntry
from onnxfit.compiler.vmap import DRAWS
from onnxfit.core.arrays import Arrays, Shape
from onnxfit.core.errors import Notice
from onnxfit.core.rows import FIRST
from onnxfit.data.examples import Examples
from onnxfit.model.edit import name_of, nodes_of
from onnxfit.model.export import frozen_tensors
from onnxfit.model.flow import data_inputs, downstream
from onnxfit.model.network import Network
from onnxfit.objectives.logits import Ending

DENSE_ENDINGS = ("MatMul", "Gemm", "Add")


@dataclass(frozen=True)
class OutputForm:
    shape: Shape | None
    """With the batch axis. None if it depends on the data."""
    ending: str = ""
    """The last operator that does more than rearrange."""
    softmax_axis: int | None = None
    is_dense: bool = False
    """It comes from a dense layer, which writes its units last, and they have stayed there."""


@dataclass(frozen=True)
class Probe:
    rows: int
    """The rows of one pass: as many as were asked for, unless the model takes only its own number."""
    batching: Batching
    forms: dict[str, OutputForm]
    results: Arrays
    """The outputs on the first rows."""
    shapes: dict[str, Shape] = field(default_factory=dict)
    """Of the values inside the model."""
    notices: list[Notice] = field(default_factory=list)


Prober = Callable[[Network, Sequence[str], Examples, int, RowCheck], Probe]
"""From a model, its wanted outputs, its inputs, the wanted rows and what is known about them."""


def probe_compiled(network: Network, outputs: Sequence[str], inputs: Examples, rows: int, check: RowCheck) -> Probe:
    """Probe the model as the compiler restates it for training."""
    model = network.inference_model
    tensors = frozen_tensors(model, network.weights)
    draws = bool(nodes_of(network.model, "RandomUniform", "RandomNormal"))
    fit = fit_batch(
        Compiled(model, outputs, tensors), Rows(inputs.first, partial(varied_rows, inputs)), rows, draws, check
    )

    rows = fit.batching.only_rows or rows
    forward = Forward(model, outputs, tensors, fit.batching)
    traced = forward(forward.inputs_like(inputs.first(1), rows))
    forms = {name: _form_of(Ending.of(tensor)) for name, tensor in traced.items()}
    if moved := [name for name in outputs if fit.batching.layout.place(name) != FIRST]:
        # The steps that bring the rows to the front hide that an output comes straight from a layer.
        raw = Forward(model, moved, tensors, Batching(layout=check.layout))
        for name, tensor in raw(raw.inputs_like(inputs.first(1), fit.batching.own_rows or rows)).items():
            is_flat = tensor.rank == 2 and fit.batching.layout.place(name).axis != 1  # [N*T, V] or [T, V]
            forms[name] = replace(forms[name], is_dense=is_flat or _form_of(Ending.of(tensor)).is_dense)
    shapes = {name_of(value): x.shape for value, x in forward.values.items() if x.static_shape}
    return Probe(rows, fit.batching, forms, fit.results, shapes, fit.notices)


def unprovable(network: Network, outputs: Sequence[str]) -> list[str]:
    """Return the outputs that no row reaches, or that lie behind a batch's statistics or a random draw."""
    graph = network.inference_model.graph
    stateless = {layer.name for layer in network.layers if layer.role == "stateless"}
    mixing = [node for node in graph.all_nodes() if node.name in stateless or node.op_type in DRAWS]
    behind = downstream(graph, [y for node in mixing for y in node.outputs])
    provable = set(map(name_of, downstream(graph, data_inputs(graph)) - behind))
    return [name for name in outputs if name not in provable]


def varied_rows(inputs: Examples, count: int) -> Arrays:
    """Return rows from all over the data. Where there are too few, the repeated ones shrink, so that they differ."""
    batch = inputs.sample(count, seed=0).first(count)
    repeat = np.arange(count) // len(inputs)
    factors = 1 - repeat / (repeat.max() + 1) / 2
    for array in batch.values():
        if array.dtype.kind == "f":
            array *= factors.reshape(-1, *[1] * (array.ndim - 1))
    return batch


def _form_of(ending: Ending) -> OutputForm:
    if ending.output.static_shape is None:
        return OutputForm(None)
    is_dense = ending.op in DENSE_ENDINGS and all(map(_keeps_last_axis, ending.rearranging))
    return OutputForm(ending.output.shape, ending.op, ending.softmax_axis, is_dense)


def _keeps_last_axis(step: TapeEntry) -> bool:
    if step.op == "Transpose":
        return bool(step.attrs["perm"][-1] == step.x.rank - 1)
    return step.x.shape[-1:] == step.y.shape[-1:]
