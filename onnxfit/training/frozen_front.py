"""A frozen, deterministic front part of the model runs once, and the job trains on its features from disk."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx_ir as ir

from onnxfit.compiler.backend import Backend
from onnxfit.compiler.forward import Trace
from onnxfit.compiler.vmap import DRAWS
from onnxfit.core.arrays import Arrays
from onnxfit.core.errors import Refusal
from onnxfit.data.cache import mapped
from onnxfit.data.examples import Column, Examples
from onnxfit.model.edit import name_of, values_by_name
from onnxfit.model.flow import captured_by, data_inputs, downstream, nodes_needed_for
from onnxfit.model.reference import relative_error
from onnxfit.runtime.sessions import Device, open_session, run_session
from onnxfit.training.plan import Plan

_LEAST_WORK_A_BYTE = 50
"""Multiplications saved for each byte of features. With fewer, reading them costs as much as computing them."""
_ROW_TOLERANCE = 1e-4


@dataclass(frozen=True)
class Front:
    plan: Plan
    trace: Trace
    run: Callable[[Arrays], Arrays]

    def cached(self, folder: Path, on_batch: Callable[[], None]) -> Plan:
        """The plan for the rest of the model, with the features in place of the inputs."""
        plan = self.plan
        training = self._table(plan.training, folder / "training", on_batch)
        validation = plan.validation and self._table(plan.validation, folder / "validation", on_batch)
        forward = replace(plan.forward, example=training.first(1, self.trace.outputs))
        return replace(plan, forward=forward, training=training, validation=validation)

    def _table(self, table: Examples, folder: Path, on_batch: Callable[[], None]) -> Examples:
        rows, layouts = self.plan.config.batch_size, {}
        targets = [name for name in table.columns if name not in self.plan.forward.example]
        folder.mkdir()
        for start in range(0, len(table), rows):
            on_batch()
            batch = table.batch(np.arange(start, start + rows) % len(table))
            results = self.run(batch) | {name: batch[name] for name in targets}
            for index, (name, array) in enumerate(results.items()):
                layouts[name] = folder / str(index), array.dtype, array.shape[1:]
                with layouts[name][0].open("ab") as file:
                    file.write(array.tobytes())
        columns = {
            name: Column(name, mapped(path, dtype, (len(table), *shape)), dtype, shape)
            for name, (path, dtype, shape) in layouts.items()
        }
        return Examples(columns, np.arange(len(table)))


def find_front(plan: Plan, backend: Backend, device: Device, room: float) -> Front | None:
    """None if the job has no such part, or none that is worth its space, of which `room` bytes are there."""
    rows, names = plan.config.batch_size, _features(plan)
    if plan.augmentation or not names or set(names) <= set(plan.forward.example):
        return None
    try:
        trace = replace(plan.forward, outputs=names).trace(plan.network.inference_model, rows, {}, backend=backend)
    except Refusal:
        return None
    shapes = [trace.outputs[name].static_shape if name in trace.outputs else None for name in names]
    if not all(shape and shape[0] == rows for shape in shapes):
        return None
    batch_bytes = 4 * sum(math.prod(shape or ()) for shape in shapes)
    total = batch_bytes / rows * (len(plan.training) + len(plan.validation or ()))
    if _multiplications(trace) < _LEAST_WORK_A_BYTE * batch_bytes or total > room:
        return None
    session = open_session(trace.g.model(list(trace.inputs.values()), trace.outputs), device, fold_constants=True)
    front = Front(plan, trace, lambda batch: run_session(session, {name: batch[name] for name in trace.inputs}))
    return front if _keeps_rows_apart(front) else None


def _features(plan: Plan) -> list[str]:
    """The last values on the way to the outputs that depend on the data, and on nothing that changes."""
    model = plan.network.model if plan.config.dropout else plan.network.inference_model
    values, updating = values_by_name(model), {layer.name for layer in plan.updating}
    changing = [values[name] for name in plan.trained if name in values]
    changing += [
        y for node in model.graph.all_nodes() if node.op_type in DRAWS or node.name in updating for y in node.outputs
    ]
    fixed = downstream(model.graph, data_inputs(model.graph)) - downstream(model.graph, changing)
    outputs = [values[name] for name in plan.forward.outputs]
    read: list[ir.Value | None] = [*outputs]
    read += [x for node in nodes_needed_for(model.graph, outputs, fixed) for x in (*node.inputs, *captured_by(node))]
    names = list(dict.fromkeys(name_of(value) for value in read if value and value in fixed))
    return names if set(names) <= set(values_by_name(plan.network.inference_model)) else []


def _multiplications(trace: Trace) -> int:
    total = 0
    for step in trace.g.tape:
        if step.op in ("Conv", "ConvTranspose", "Gemm", "MatMul") and step.y.static_shape and step[1].static_shape:
            total += step.y.size * (step[1].count(range(1, step[1].rank)) if "Conv" in step.op else step.x.shape[-1])
    return total


def _keeps_rows_apart(front: Front) -> bool:
    """A row's features must not depend on the rest of its batch, as they do behind a normalisation over the batch."""
    table, rows = front.plan.training, front.plan.config.batch_size
    together, alone = (front.run(table.batch(indices)) for indices in (np.arange(rows), np.full(rows, rows - 1)))
    return all(relative_error(together[name][-1], alone[name][0]) <= _ROW_TOLERANCE for name in together)
