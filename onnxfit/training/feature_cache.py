"""A frozen, deterministic backbone runs once, and the job trains on its features from disk."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import onnx_ir as ir

from onnxfit.compiler.backend import Backend
from onnxfit.compiler.builder import Builder
from onnxfit.compiler.forward import Forward, Tensors
from onnxfit.compiler.independence import find_place, probe_batches
from onnxfit.compiler.vmap import DRAWS
from onnxfit.core.arrays import Arrays
from onnxfit.core.errors import Refusal
from onnxfit.core.rows import FIRST, Place
from onnxfit.data.cache import mapped
from onnxfit.data.examples import Column, Examples
from onnxfit.model.edit import name_of, values_by_name
from onnxfit.model.flow import captured_by, data_inputs, downstream, nodes_needed_for
from onnxfit.objectives.probing import varied_rows
from onnxfit.runtime.sessions import Device
from onnxfit.training.setup import Setup

_LEAST_WORK_A_BYTE = 50
"""Multiplications saved for each byte of features. With fewer, reading them costs as much as computing them."""


@dataclass(frozen=True)
class Backbone:
    setup: Setup
    features: list[str]
    run: Callable[[Arrays], Arrays]

    def cached(self, folder: Path, on_batch: Callable[[], None]) -> Setup:
        """Return the job with the features in place of its inputs."""
        training = self._cache(self.setup.training, folder / "training", on_batch)
        validation = None
        if self.setup.validation:
            validation = self._cache(self.setup.validation, folder / "validation", on_batch)
        return replace(self.setup, training=training, validation=validation)

    def _cache(self, examples: Examples, folder: Path, on_batch: Callable[[], None]) -> Examples:
        inputs = self.setup.input_names
        targets = [name for name in examples.columns if name not in inputs]
        paths = {name: folder / str(index) for index, name in enumerate([*self.features, *targets])}
        folder.mkdir()
        results: Arrays = {}
        for batch, _ in examples.filled_batches(self.setup.config.rows_a_pass):
            on_batch()
            results = self.run(batch) | {name: batch[name] for name in targets}
            for name, array in results.items():
                with paths[name].open("ab") as file:
                    file.write(array.tobytes())
        columns = {
            name: Column(name, mapped(paths[name], x.dtype, (len(examples), *x.shape[1:])), x.dtype, x.shape[1:])
            for name, x in results.items()
        }
        return Examples(columns, np.arange(len(examples)))


def find_backbone(setup: Setup, backend: Backend, device: Device, room: float) -> Backbone | None:
    """Return None if the job has no such part, or none that is worth its space. There are `room` bytes for it."""
    features = _features(setup)
    if not setup.objective.has_fixed_inputs() or set(features) <= set(setup.input_names):
        return None
    rows = setup.config.rows_a_pass
    own_rows = setup.batching.baked_rows or rows  # only there does a feature have the shape that the model gives it
    traced = _trace(setup, features, own_rows, backend)
    if traced is None:
        return None
    forward, inputs, outputs = traced
    batch_bytes = 4 * sum(tensor.size for tensor in outputs.values())
    total_bytes = batch_bytes / own_rows * (len(setup.training) + len(setup.validation or ()))
    if _multiplications(forward.g) < _LEAST_WORK_A_BYTE * batch_bytes or total_bytes > room:
        return None

    run = forward.runner(inputs, outputs, device)
    places = _places(setup, run, own_rows)
    if places is None:
        return None
    if own_rows != rows or places:
        setup = replace(setup, batching=replace(setup.batching, layout=setup.batching.layout.with_places(places)))
        traced = _trace(setup, features, rows, backend)
        if traced is None or any(tensor.shape[:1] != (rows,) for tensor in traced[2].values()):
            return None
        forward, inputs, outputs = traced
        run = forward.runner(inputs, outputs, device)
    return Backbone(setup, features, run)


def _trace(setup: Setup, features: list[str], rows: int, backend: Backend) -> tuple[Forward, Tensors, Tensors] | None:
    """Return the graph of the features, with its inputs and outputs, if each feature has a fixed shape."""
    forward = replace(setup, outputs=features).forward(setup.network.inference_model, backend)
    inputs = forward.inputs_like(setup.training.first(1, setup.input_names), rows)
    try:
        outputs = forward(inputs)
    except Refusal:
        return None
    has_shapes = len(outputs) == len(features) and all(x.static_shape is not None for x in outputs.values())
    return (forward, inputs, outputs) if has_shapes else None


def _features(setup: Setup) -> list[str]:
    """Return the last values on the way to the outputs that depend on the data, and on nothing that changes."""
    graph = setup.training_model.graph
    values = values_by_name(setup.training_model)
    updating = {layer.name for layer in setup.updating}
    changing = [values[name] for name in setup.trained if name in values]
    for node in graph.all_nodes():
        if node.op_type in DRAWS or node.name in updating:
            changing += node.outputs
    fed = [value for value in data_inputs(graph) if value.name not in setup.batching.layout.constants]
    fixed = downstream(graph, fed) - downstream(graph, changing)

    outputs = [values[name] for name in setup.outputs]
    read: list[ir.Value | None] = [*outputs]
    for node in nodes_needed_for(graph, outputs, fixed):
        read += [*node.inputs, *captured_by(node)]
    names = list(dict.fromkeys(name_of(value) for value in read if value and value in fixed))
    return names if set(names) <= set(values_by_name(setup.network.inference_model)) else []


def _multiplications(g: Builder) -> int:
    total = 0
    for entry in g.tape:
        if entry.op not in ("Conv", "ConvTranspose", "Gemm", "MatMul"):
            continue
        weight = entry[1]
        if entry.y.static_shape and weight.static_shape:
            each = weight.count(range(1, weight.rank)) if "Conv" in entry.op else entry.x.shape[-1]
            total += entry.y.size * each
    return total


def _places(setup: Setup, run: Callable[[Arrays], Arrays], rows: int) -> dict[str, Place] | None:
    """Return where the features have their rows, if not first.

    Return None if a row's features depend on the rest of its batch, as they do behind a normalisation over the batch.
    """
    results = list(map(run, probe_batches(partial(varied_rows, setup.training), rows)))
    places = {name: find_place([batch[name] for batch in results], rows) for name in results[0]}
    if None in places.values():
        return None
    return {name: place for name, place in places.items() if place and place != FIRST}
