"""Checks a rewrite against the model that it came from, on a probe batch."""

from collections.abc import Iterator, Sequence

import numpy as np
import onnx
import onnx_ir as ir
from onnx.reference import ReferenceEvaluator

from onnxfit.core.arrays import Array, Arrays
from onnxfit.core.errors import Fault, Notice
from onnxfit.core.ports import Port
from onnxfit.model.edit import all_values, attribute, name_of, nodes_of, remove_unused, tensor_of
from onnxfit.model.flow import data_inputs
from onnxfit.model.inference import in_declared_types, label_for_runtime, part_for
from onnxfit.model.network import Network
from onnxfit.model.outline import is_large, to_proto
from onnxfit.runtime.errors import RUNTIME_ERRORS
from onnxfit.runtime.sessions import open_session, run_session, session_options

# Relative error in L2. The runtime's own BatchNormalization loses 1e-3 on a large mean, and 16-bit types far more.
TOLERANCE = 1e-2
TOLERANCE_16_BIT = 1e-1
_GUESSED_LENGTHS = (64, 224)
_GUESSED_ROWS = 2
_16_BIT = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)


def relative_error(actual: Array, expected: Array) -> float:
    if actual.shape != expected.shape:
        return np.inf
    got = actual.astype(np.float64)
    want = expected.astype(np.float64)
    usable = np.isfinite(want)
    error = np.linalg.norm(got[usable] - want[usable]) / (np.linalg.norm(want[usable]) + 1e-4)
    return float(np.nan_to_num(error, nan=np.inf))


def confirm(model: ir.Model, feeds: Arrays, actual: Arrays, subject: str) -> list[Notice]:
    """Raise a `Fault` unless `model` gives `actual`. Return a notice where that cannot be established."""
    tolerance = TOLERANCE_16_BIT if has_16_bit(model) else TOLERANCE
    disagreements = {}
    for oracle, expected in _opinions(model, feeds, list(actual)):
        error, name = max((relative_error(actual[name], expected[name]), name) for name in actual)
        if error <= tolerance:
            return []
        disagreements[oracle] = f"{subject} differs from the model's own {name!r} by {error:.2g} on a probe batch"
    if "runtime" in disagreements and not _has_disputed_pool(model):
        detail = f"{disagreements['runtime']}, so it would train wrongly. This is a fault in onnxfit; please report it."
        raise Fault("probe_mismatch", detail)
    return [Notice("unchecked", f"{subject} could not be checked: this ONNX Runtime does not run the model reliably.")]


def confirm_repairs(network: Network, feeds: Arrays) -> list[Notice]:
    if not (network.rewritten and network.defined_outputs):
        return []
    ports = [Port.of(value) for value in network.model.graph.outputs]
    names = [port.name for port in ports if port.dtype is not None and port.name in network.defined_outputs]
    repaired = _first_opinion(network.inference_model, feeds, names)
    if repaired is not None:
        return confirm(network.upload, feeds, repaired, "The repaired model")
    if _first_opinion(network.upload, feeds, names) is not None:
        raise Fault("probe_mismatch", "The repaired model does not run. This is a fault in onnxfit; please report it.")
    return [Notice("unchecked", "The repairs could not be checked, as the model does not run on a probe batch.")]


def confirm_repairs_without_data(network: Network) -> list[Notice]:
    """Check the repairs on made-up inputs, of each guessed length until the model runs."""
    if not (network.rewritten and network.defined_outputs):
        return []
    ports = [Port.of(value) for value in data_inputs(network.upload.graph)]
    notices: list[Notice] = []
    for length in _GUESSED_LENGTHS:
        notices = confirm_repairs(network, {port.name: _guess(port, length) for port in ports})
        if not notices:
            break
    return notices


def _guess(port: Port, length: int) -> Array:
    """Return noise for floats, ones for ids and masks, and false for switches. A free axis gets `length`."""
    shape = []
    for axis, dim in enumerate(port.shape or ()):
        free_length = _GUESSED_ROWS if axis == 0 else length
        shape.append(dim if isinstance(dim, int) else free_length)
    if port.dtype is None or port.dtype.is_floating_point():
        return np.random.default_rng(0).random(shape)
    is_switch = port.dtype == ir.DataType.BOOL and len(shape) <= 1
    return np.full(shape, not is_switch)


def _first_opinion(model: ir.Model, feeds: Arrays, outputs: Sequence[str]) -> Arrays | None:
    return next((results for _, results in _opinions(model, feeds, outputs)), None)


def _opinions(model: ir.Model, feeds: Arrays, outputs: Sequence[str]) -> Iterator[tuple[str, Arrays]]:
    """Yield what the model gives in ONNX Runtime and then, as old runtimes have faults, in ONNX's own evaluator."""
    if not outputs:
        return
    part = part_for(model, outputs)
    ports = [Port.of(value) for value in data_inputs(part.graph)]
    unfed = {port.name: np.zeros_like(_guess(port, 1)) for port in ports if port.name not in feeds}
    feeds = in_declared_types(feeds | unfed, ports) | _weights_as_inputs(part)
    proto = to_proto(part)
    for oracle, run in (("runtime", _run_in_runtime), ("reference", _run_in_reference)):
        results = run(proto, feeds)
        if results is not None:
            yield oracle, results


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
    options = session_options()
    options.enable_cpu_mem_arena = False  # Each result would keep the arena alive, with the casts of float16 weights.
    try:
        return run_session(open_session(relabelled, options=options), feeds)
    except RUNTIME_ERRORS:
        return None


def _run_in_reference(proto: onnx.ModelProto, feeds: Arrays) -> Arrays | None:
    try:
        with np.errstate(all="ignore"):
            results = [np.asarray(result) for result in ReferenceEvaluator(proto).run(None, feeds)]
    except Exception:  # The evaluator is plain NumPy code, and fails with any exception on a model that it cannot run.
        return None
    return {output.name: result for output, result in zip(proto.graph.output, results, strict=True)}


def _has_disputed_pool(model: ir.Model) -> bool:
    """Return whether the model has a pool that onnxruntime 1.19 and ONNX's evaluator both average wrongly."""
    pools = nodes_of(model, "AveragePool")
    return any(attribute(node, "ceil_mode") and attribute(node, "count_include_pad") for node in pools)


def has_16_bit(model: ir.Model) -> bool:
    declared = any(value.dtype in _16_BIT for value in all_values(model) if name_of(value))
    return declared or any(attribute(node, "to") in _16_BIT for node in nodes_of(model, "Cast"))
