"""Runs a model as it would be deployed, in its own operators and types. So it needs no gradient and no compiler."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxfit.compiler.forward import FREE_BATCH, Batching
from onnxfit.compiler.probe import fixed_rows
from onnxfit.core.arrays import Array, Arrays
from onnxfit.core.errors import Notice, Refusal
from onnxfit.core.progress import Listener, Progress
from onnxfit.data.examples import Examples
from onnxfit.model.edit import attribute, name_of, nodes_of, values_by_name
from onnxfit.model.flow import downstream
from onnxfit.model.inference import open_model
from onnxfit.model.network import Network
from onnxfit.model.reference import TOLERANCE, relative_error
from onnxfit.objectives.probing import OutputForm, Probe
from onnxfit.runtime.sessions import CPU

Results = dict[str, Any]

_PROBE_ROWS = 3
_RANGE_ROWS = 256
_DATA_SHAPED = ("NonZero", "NonMaxSuppression", "Unique", "Compress")
_KEEP_VALUES = ("Identity", "Cast", "QuantizeLinear", "DequantizeLinear")
_REARRANGING = ("Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze")
_SQUASHING = ("LogSoftmax", "Softmax", "Sigmoid")
_LAYERS = ("Gemm", "MatMul", "Conv", "Add", "LinearRegressor")


def probe_deployed(network: Network, outputs: Sequence[str], inputs: Examples, rows: int) -> Probe:
    model = network.inference_model
    run = open_model(model, outputs, CPU)
    values = values_by_name(model)
    data_shaped = downstream(model.graph, [y for node in nodes_of(model, *_DATA_SHAPED) for y in node.outputs])

    only_rows = fixed_rows(model, inputs.first(1))
    results = run(inputs.first(only_rows or 1))
    ragged = [name for name in outputs if values[name] in data_shaped or not isinstance(results[name], np.ndarray)]
    notices = []
    if only_rows is None and rows > 1 and (ragged or not _takes_batches(network, run, inputs, results)):
        only_rows = 1
        detail = "The model gives a row's outputs only when it gets that row alone, so it runs one row at a time."
        notices.append(Notice("fixed_batch", detail))

    rows = only_rows or rows
    results = {name: with_row_axis(x, only_rows or 1) for name, x in results.items() if name not in ragged}
    forms = dict.fromkeys(outputs, OutputForm(None))
    for name, result in results.items():
        shape = result.shape if only_rows else (rows, *result.shape[1:])
        ending, softmax_axis, is_dense = _ending(values[name], len(shape), model.opset_imports[""])
        may_be_chances = result.dtype.kind == "f" and ending not in (*_LAYERS, *_SQUASHING)
        is_within_unit = may_be_chances and _stays_within_unit(run, name, inputs, only_rows or min(rows, _PROBE_ROWS))
        forms[name] = OutputForm(shape, ending, softmax_axis, is_dense, is_within_unit)
    batching = Batching(only_rows=only_rows) if only_rows else FREE_BATCH
    return Probe(rows, batching, forms, results, notices=notices)


def with_row_axis(result: Array, rows: int) -> Array:
    """The output of a lone row need not have an axis for it."""
    return result[None] if rows == 1 and result.shape[:1] != (1,) else result


def progress_over(sets: Sequence[Examples], rows: int) -> Progress:
    """Such a job has no epochs. Its steps are its batches."""
    return Progress(epoch=0, epochs=0, step=0, steps=sum(math.ceil(len(examples) / rows) for examples in sets))


def reported_batches(sets: Sequence[Examples], rows: int, listener: Listener) -> Iterator[tuple[Arrays, int]]:
    """Yield every batch with its number of real rows, and tell the listener how far the job is."""
    steps = progress_over(sets, rows).steps
    started = time.monotonic()
    step = 0
    for examples in sets:
        for batch in examples.filled_batches(rows):
            listener.check_cancelled()
            yield batch
            step += 1
            seconds_a_step = max(time.monotonic() - started, 1e-9) / step
            speed = round(rows / seconds_a_step, 1)
            listener.advanced(Progress(0, 0, step, steps, speed, round((steps - step) * seconds_a_step, 1)))


def label_output(model: ir.Model, results: Results, table: Sequence[str] | None) -> str | None:
    """Return the output that gives one label of the model's own class table for each row."""
    for name in map(name_of, model.graph.outputs):
        labels = results.get(name)
        if table and isinstance(labels, np.ndarray) and labels.dtype.kind != "f" and labels.size == len(labels):
            if all(str(label) in table for label in labels.ravel().tolist()):
                return name
    return None


def _takes_batches(network: Network, run: Callable[[Arrays], Results], inputs: Examples, alone: Results) -> bool:
    """Tell whether a batch gives each row what that row gives alone. `alone` holds the first row's outputs."""
    try:
        together = run(inputs.first(_PROBE_ROWS))
    except Refusal:  # a batch that is declared free is often baked in as 1 all the same
        return False
    mixes_by_design = any(layer.role == "stateless" for layer in network.layers)
    for name, result in together.items():
        expected = with_row_axis(alone[name], 1)
        if result.shape != (_PROBE_ROWS, *expected.shape[1:]):
            return False
        if result.dtype.kind == "f" and not mixes_by_design and relative_error(result[:1], expected) > TOLERANCE:
            return False
    return True


def _ending(output: ir.Value, rank: int, opset: int) -> tuple[str, int | None, bool]:
    """Return the last operator that does more than rearrange, a final Softmax's axis, and whether it is dense."""
    node = output.producer()
    is_rearranged = False
    while node and (node.op_type in (*_KEEP_VALUES, *_REARRANGING) or _is_clipped_sigmoid(node)):
        is_rearranged |= node.op_type in _REARRANGING
        node = _source(node)
    if node is None:
        return "", None, False
    op = next((name for name in _SQUASHING if node.op_type.endswith(name)), node.op_type)  # as in QLinearSoftmax
    has_axis = "Softmax" in op and opset >= 13 and rank > 2 and not is_rearranged
    axis = attribute(node, "axis", -1) % rank if has_axis else None
    return op, axis, op in ("MatMul", "Add") and not is_rearranged


def _is_clipped_sigmoid(node: ir.Node) -> bool:
    source = _source(node)
    return node.op_type == "Clip" and source is not None and source.op_type == "Sigmoid"


def _source(node: ir.Node) -> ir.Node | None:
    return node.inputs[0].producer() if node.inputs and node.inputs[0] else None


def _stays_within_unit(run: Callable[[Arrays], Results], output: str, inputs: Examples, rows: int) -> bool:
    """Tell probabilities from logits, where the graph does not."""
    for batch, _ in inputs.sample(_RANGE_ROWS, seed=0).filled_batches(rows):
        values = run(batch)[output]
        if values.size == 0 or values.min() < 0 or values.max() > 1:
            return False
    return True
