"""A frozen, deterministic backbone runs once, and the job trains on its features from disk."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx_ir as ir

from onnxfit.compiler.backend import Backend
from onnxfit.compiler.builder import Builder
from onnxfit.compiler.vmap import DRAWS
from onnxfit.core.arrays import Arrays
from onnxfit.core.errors import Refusal
from onnxfit.data.cache import mapped
from onnxfit.data.examples import Column, Examples
from onnxfit.model.edit import name_of, values_by_name
from onnxfit.model.flow import captured_by, data_inputs, downstream, nodes_needed_for
from onnxfit.model.reference import relative_error
from onnxfit.runtime.sessions import Device
from onnxfit.training.setup import Setup

_LEAST_WORK_A_BYTE = 50
"""Multiplications saved for each byte of features. With fewer, reading them costs as much as computing them."""
_ROW_TOLERANCE = 1e-4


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
    forward = replace(setup, outputs=features).forward(setup.network.inference_model, backend)
    inputs = forward.inputs_like(setup.training.first(1, setup.input_names), rows)
    try:
        outputs = forward(inputs)
    except Refusal:
        return None
    shapes = [tensor.static_shape for tensor in outputs.values()]
    if len(shapes) < len(features) or not all(shape and shape[0] == rows for shape in shapes):
        return None

    batch_bytes = 4 * sum(math.prod(shape or ()) for shape in shapes)
    total_bytes = batch_bytes / rows * (len(setup.training) + len(setup.validation or ()))
    if _multiplications(forward.g) < _LEAST_WORK_A_BYTE * batch_bytes or total_bytes > room:
        return None
    backbone = Backbone(setup, features, forward.runner(inputs, outputs, device))
    return backbone if _keeps_rows_apart(backbone) else None


def _features(setup: Setup) -> list[str]:
    """Return the last values on the way to the outputs that depend on the data, and on nothing that changes."""
    graph = setup.training_model.graph
    values = values_by_name(setup.training_model)
    updating = {layer.name for layer in setup.updating}
    changing = [values[name] for name in setup.trained if name in values]
    for node in graph.all_nodes():
        if node.op_type in DRAWS or node.name in updating:
            changing += node.outputs
    fixed = downstream(graph, data_inputs(graph)) - downstream(graph, changing)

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


def _keeps_rows_apart(backbone: Backbone) -> bool:
    """A row's features must not depend on the rest of its batch, as they do behind a normalisation over the batch."""
    examples = backbone.setup.training
    rows = backbone.setup.config.rows_a_pass
    together = backbone.run(examples.batch(np.arange(rows)))
    alone = backbone.run(examples.batch(np.full(rows, rows - 1)))
    return all(relative_error(together[name][-1], alone[name][0]) <= _ROW_TOLERANCE for name in together)
