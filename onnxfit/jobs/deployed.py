"""Runs a model as it would be deployed, in its own operators and types. So it needs no gradient and no compiler."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxfit.compiler.forward import Batching
from onnxfit.compiler.independence import PROBE_ROWS, RowCheck, place_beside, probe_batches
from onnxfit.core.arrays import Array, Arrays, Shape
from onnxfit.core.errors import Notice, Refusal, listing
from onnxfit.core.ports import Port
from onnxfit.core.progress import Listener, Progress
from onnxfit.core.rows import FIRST, Place, RowLayout, rows_of
from onnxfit.data.examples import Examples
from onnxfit.model.edit import attribute, nodes_of, stored_input, subgraphs_of, values_by_name
from onnxfit.model.flow import data_inputs, downstream
from onnxfit.model.inference import open_model
from onnxfit.model.ml.estimator import REGRESSOR, is_regressor
from onnxfit.model.network import Network
from onnxfit.model.reference import TOLERANCE, relative_error
from onnxfit.objectives.probing import DENSE_ENDINGS, OutputForm, Probe, varied_rows
from onnxfit.runtime.sessions import CPU, Device

Results = dict[str, Any]

SAMPLE_ROWS = 256
_DATA_SHAPED = ("NonZero", "NonMaxSuppression", "Unique", "Compress")
_KEEP_VALUES = ("Identity", "Cast", "QuantizeLinear", "DequantizeLinear")
_REARRANGING = ("Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze", "Gather", "Slice")
_SQUASHING = ("LogSoftmax", "Softmax", "Sigmoid")


def open_rows_first(
    model: ir.Model, outputs: Sequence[str], batching: Batching, device: Device, scratch: Path | None = None
) -> Callable[[Arrays], Results]:
    """Like `open_model`, with the rows first in every array. Pass `batching.own_rows` rows, where that is set."""
    run = open_model(model, outputs, device, scratch)
    layout = batching.layout

    def run_rows_first(batch: Arrays) -> Results:
        rows = rows_of(batch)
        results = run(layout.feeds(batch))
        unprobed = {name: x for name, x in results.items() if name not in layout.places and isinstance(x, np.ndarray)}
        whole = layout.with_places({name: place_beside(layout, x.shape, rows) for name, x in unprobed.items()})
        return {name: whole.rows_first(name, result, rows) for name, result in results.items()}

    return run_rows_first


def probe_deployed(network: Network, outputs: Sequence[str], inputs: Examples, rows: int, check: RowCheck) -> Probe:
    model = network.inference_model
    opened = open_model(model, outputs, CPU)
    values = values_by_name(model)
    data_shaped = downstream(model.graph, [y for node in nodes_of(model, *_DATA_SHAPED) for y in node.outputs])

    def run(batch: Arrays) -> Results:
        return opened(check.layout.feeds(batch))

    only_rows = check.own_rows(model, inputs.columns)
    own = run(inputs.first(only_rows or 1))
    may_vary = [name for name in outputs if values[name] in data_shaped and not _declares_rows(model, values[name])]
    ragged = [name for name in outputs if name in may_vary or not isinstance(own[name], np.ndarray)]
    notices = []
    batched = None
    if only_rows is None and rows > 1:
        batched = None if ragged else _in_batches(run, inputs, check)
        if batched is None:
            only_rows = 1
            detail = "The model gives a row's outputs only when it gets that row alone, so it runs one row at a time."
            notices.append(Notice("fixed_batch", detail))

    rows = only_rows or rows
    if batched:
        layout, results = batched
    else:
        own = {name: x for name, x in own.items() if name not in ragged}
        seen = [own] if rows == 1 else list(map(run, probe_batches(partial(varied_rows, inputs), rows)))
        layout, mixed = check.place_outputs([{name: x[name] for name in own} for x in seen], rows)
        layout = layout.with_places(dict.fromkeys(ragged, FIRST))
        results = {name: layout.rows_first(name, x, rows) for name, x in own.items()}
        notices += _mixing_notices([name for name in mixed if results[name].shape[:1] == (rows,)], rows)
        only_rows = only_rows or (None if layout.is_plain else 1)

    forms = dict.fromkeys(outputs, OutputForm(None))
    for name, result in results.items():
        shape = result.shape if only_rows else (rows, *result.shape[1:])
        ending, softmax_axis, is_dense = _placed_ending(model, values[name], shape, layout.place(name))
        forms[name] = OutputForm(shape, ending, softmax_axis, is_dense)
    return Probe(rows, Batching(only_rows=only_rows, layout=layout), forms, results, notices=notices)


def with_row_axis(result: Array, rows: int) -> Array:
    """The output of a lone row need not have an axis for it."""
    return result[None] if rows == 1 and result.shape[:1] != (1,) else result


def progress_over(examples: Examples, rows: int) -> Progress:
    """Such a job has no epochs. Its steps are its batches."""
    return Progress(epoch=0, epochs=0, step=0, steps=examples.batch_count(rows))


def reported_batches(examples: Examples, rows: int, listener: Listener) -> Iterator[tuple[Arrays, int]]:
    """Yield every batch with its number of real rows, and tell the listener how far the job is."""
    steps = progress_over(examples, rows).steps
    started = time.monotonic()
    for step, batch in enumerate(examples.filled_batches(rows), start=1):
        listener.check_cancelled()
        yield batch
        seconds_a_step = max(time.monotonic() - started, 1e-9) / step
        speed = round(rows / seconds_a_step, 1)
        listener.advanced(Progress(0, 0, step, steps, speed, round((steps - step) * seconds_a_step, 1)))


def _declares_rows(model: ir.Model, output: ir.Value) -> bool:
    """Tell whether an output is declared with an input's batch axis, and with fixed sizes behind that."""
    shape = Port.of(output).shape
    batch_axes = [port.shape[0] for port in map(Port.of, data_inputs(model.graph)) if port.shape]
    return bool(shape and shape[0] and shape[0] in batch_axes and all(isinstance(size, int) for size in shape[1:]))


def _in_batches(run: Callable[[Arrays], Results], inputs: Examples, check: RowCheck) -> tuple[RowLayout, Arrays] | None:
    """Return the layout and the first row's outputs, if a batch gives each row what that row gives alone."""
    batch = inputs.first(PROBE_ROWS)
    try:
        together = run(batch)
        seen = list(map(run, probe_batches(partial(varied_rows, inputs), PROBE_ROWS)))
    except Refusal:  # a batch that is declared free is often baked in as 1 all the same
        return None
    layout, mixed = check.place_outputs(seen, PROBE_ROWS)
    if mixed:
        return None
    results = {name: layout.rows_first(name, x, PROBE_ROWS) for name, x in together.items()}
    alone = [run({name: array[[row]] for name, array in batch.items()}) for row in range(PROBE_ROWS)]
    for name, result in results.items():
        rows = [outputs[name].ravel() for outputs in alone]
        is_one_row = layout.place(name).merged_behind and len(together[name]) == 1
        if is_one_row or result.shape[:1] != (PROBE_ROWS,) or any(row.size != result[:1].size for row in rows):
            return None
        is_compared = result.dtype.kind == "f" and name not in check.by_design
        if is_compared and relative_error(result.ravel(), np.concatenate(rows)) > TOLERANCE:
            return None
    return layout, {name: result[:1] for name, result in results.items()}


def _mixing_notices(mixed: list[str], rows: int) -> list[Notice]:
    if not mixed:
        return []
    detail = f"In {listing(mixed)}, a row depends on the others among the {rows} that the model takes at a time."
    return [Notice("rows_mixed", f"{detail} If its rows lie on another axis, set `data.batch_axes`.")]


def _placed_ending(model: ir.Model, output: ir.Value, shape: Shape, place: Place) -> tuple[str, int | None, bool]:
    """Return `_ending`, and whether the output is dense. It has this shape once its rows are first."""
    has_new_axis = place.axis is None or place.merged_behind is not None
    own_rank = len(shape) - has_new_axis
    while (node := output.producer()) and node.op_type == "If":  # its branches are taken to end alike
        output = subgraphs_of(node)[0].outputs[output.index() or 0]
    op, softmax_axis = _ending(output, own_rank, model.opset_imports[""])
    is_dense = op in DENSE_ENDINGS and _has_units_last(output, shape)
    is_flat = has_new_axis and own_rank == 2 and place.axis != 1  # [N*T, V] or [T, V]
    return op, None if softmax_axis is None else place.axis_with_rows_first(softmax_axis), is_dense or is_flat


def _ending(output: ir.Value, rank: int, opset: int) -> tuple[str, int | None]:
    """Return the last operator that does more than rearrange, and a final Softmax's axis.

    Operators of one family get one name, so QLinearSoftmax is a Softmax and SVMRegressor a Regressor.
    """
    node = output.producer()
    is_rearranged = False
    while node and (node.op_type in (*_KEEP_VALUES, *_REARRANGING) or _is_clipped_sigmoid(node)):
        is_rearranged |= node.op_type in _REARRANGING
        node = _source(node)
    if node is None:
        return "", None
    if is_regressor(node):
        return REGRESSOR, None
    op = next((name for name in _SQUASHING if node.op_type.endswith(name)), node.op_type)
    has_axis = "Softmax" in op and opset >= 13 and rank > 2 and not is_rearranged
    axis = attribute(node, "axis", -1) % rank if has_axis else None
    return op, axis


def _has_units_last(output: ir.Value, shape: Shape) -> bool:
    """Behind a new shape, only the size of the layer's weights tells that its last axis is still whole."""
    node = output.producer()
    is_reshaped = False
    while node and node.op_type in (*_KEEP_VALUES, *_REARRANGING):
        order = attribute(node, "perm", ())
        if node.op_type == "Transpose" and (not order or order[-1] != len(order) - 1):
            return False
        is_reshaped |= node.op_type not in (*_KEEP_VALUES, "Transpose")
        node = _source(node)
    weights = [stored_input(node, index) for index in range(len(node.inputs))] if node else []
    return not is_reshaped or any(weight is not None and weight.shape[-1:] == shape[-1:] for weight in weights)


def _is_clipped_sigmoid(node: ir.Node) -> bool:
    source = _source(node)
    return node.op_type == "Clip" and source is not None and source.op_type == "Sigmoid"


def _source(node: ir.Node) -> ir.Node | None:
    return node.inputs[0].producer() if node.inputs and node.inputs[0] else None
