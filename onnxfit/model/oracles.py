"""What a model itself gives on a probe batch, in ONNX Runtime and in ONNX's own evaluator."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import onnx
import onnx_ir as ir
from onnx.reference import ReferenceEvaluator

from onnxfit.core.arrays import Array, Arrays
from onnxfit.core.ports import Port
from onnxfit.model.batchnorm.classify import in_training_mode
from onnxfit.model.edit import Editor, all_values, name_of, nodes_of, remove_unused, tensor_of
from onnxfit.model.flow import data_inputs
from onnxfit.model.inference import in_declared_types, label_for_runtime, part_for
from onnxfit.model.ml.text import text_restorer
from onnxfit.model.outline import is_large, to_proto
from onnxfit.runtime.errors import RUNTIME_ERRORS
from onnxfit.runtime.probe_memory import probe_options, run_probe
from onnxfit.runtime.sessions import open_session, run_session

_GUESSED_ROWS = 2


def first_opinion(model: ir.Model, feeds: Arrays, outputs: Sequence[str]) -> Arrays | None:
    return next((results for _, results in opinions(model, feeds, outputs)), None)


def opinions(model: ir.Model, feeds: Arrays, outputs: Sequence[str]) -> Iterator[tuple[str, Arrays]]:
    """Yield what the model gives in ONNX Runtime and then, as old runtimes have faults, in ONNX's own evaluator."""
    if not outputs:
        return
    part = part_for(model, outputs)
    _protect_statistics(part)
    ports = [Port.of(value) for value in data_inputs(part.graph)]
    unfed = {port.name: np.zeros_like(made_up_input(port, 1)) for port in ports if port.name not in feeds}
    feeds = in_declared_types(text_restorer(part)(feeds) | unfed, ports) | _weights_as_inputs(part)
    proto = to_proto(part)
    for oracle, run in (("runtime", _run_in_runtime), ("reference", _run_in_reference)):
        results = run(proto, feeds)
        if results is not None:
            yield oracle, results


def _protect_statistics(model: ir.Model) -> None:
    """Give each training-mode BatchNormalization copies of its mean and variance, since the runtime writes over them.

    Old tf2onnx layer norms pass one tensor as both scale and variance. An Identity would share the memory.
    """
    editor = Editor(model)
    for node in filter(in_training_mode, nodes_of(model, "BatchNormalization")):
        for index, statistic in enumerate(node.inputs[3:], start=3):
            if statistic is not None:
                negated = editor.before(node, "Neg", [statistic])
                node.replace_input_with(index, editor.before(node, "Neg", [negated]))


def _weights_as_inputs(model: ir.Model) -> Arrays:
    """Turn the large tensors into inputs, and return their feeds. The runtime copies initializers, but not feeds."""
    feeds = {}
    for value in list(all_values(model)):
        tensor = tensor_of(value)
        if tensor is None or not is_large(tensor.dtype, tensor.size) or value.is_graph_output():
            continue
        if tensor.dtype.numpy().isbuiltin != 1:  # The runtime takes no arrays of bfloat16, float8 or int4.
            continue
        fed = ir.val(value.name, tensor.dtype, ir.Shape(tensor.shape.numpy()))
        value.replace_all_uses_with(fed)
        remove_unused(model, [value])
        model.graph.inputs.append(fed)
        feeds[name_of(fed)] = tensor.numpy()
    return feeds


def _run_in_runtime(proto: onnx.ModelProto, feeds: Arrays) -> Arrays | None:
    relabelled = onnx.ModelProto()
    relabelled.CopyFrom(proto)
    label_for_runtime(relabelled)
    try:
        session = open_session(relabelled, options=probe_options())
        return run_probe(partial(run_session, session), feeds)
    except RUNTIME_ERRORS:
        return None


def _run_in_reference(proto: onnx.ModelProto, feeds: Arrays) -> Arrays | None:
    try:
        with np.errstate(all="ignore"):
            results = [np.asarray(result) for result in ReferenceEvaluator(proto).run(None, feeds)]
    except Exception:  # The evaluator is plain NumPy code, and fails with any exception on a model that it cannot run.
        return None
    return {output.name: result for output, result in zip(proto.graph.output, results, strict=True)}


def made_up_input(port: Port, length: int) -> Array:
    """Return noise for floats, ones for ids and masks, and false for switches. A free axis gets `length`."""
    shape = []
    for axis, dim in enumerate(port.shape or ()):
        free_length = _GUESSED_ROWS if axis == 0 else length
        shape.append(dim if isinstance(dim, int) else free_length)
    if port.dtype is None or port.dtype.is_floating_point():
        return np.random.default_rng(0).random(shape)
    is_switch = port.dtype == ir.DataType.BOOL and len(shape) <= 1
    return np.full(shape, not is_switch)
