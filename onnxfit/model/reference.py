"""Checks a rewrite against the model that it came from, on a probe batch."""

from collections.abc import Iterator, Sequence

import numpy as np
import onnx
import onnx_ir as ir
from onnx.reference import ReferenceEvaluator

from onnxfit.core.arrays import Array, Arrays
from onnxfit.core.errors import Notice, Refusal
from onnxfit.core.ports import Port
from onnxfit.model.edit import all_values, attribute, name_of, nodes_of, remove_unused, values_by_name
from onnxfit.model.flow import data_inputs
from onnxfit.model.network import Network
from onnxfit.runtime.sessions import IR_VERSION, newest_opset, run_once

# Relative error in L2. The runtime's own BatchNormalization loses 1e-3 on a large mean, and 16-bit types far more.
TOLERANCE = 1e-2
TOLERANCE_16_BIT = 1e-1
_GUESSED_LENGTHS = (64, 224)
_16_BIT = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)


def relative_error(actual: Array, expected: Array) -> float:
    if actual.shape != expected.shape:
        return np.inf
    got, want = actual.astype(np.float64), expected.astype(np.float64)
    usable = np.isfinite(want)
    error = np.linalg.norm(got[usable] - want[usable]) / (np.linalg.norm(want[usable]) + 1e-4)
    return float(np.nan_to_num(error, nan=np.inf))


def confirm(model: ir.Model, feeds: Arrays, actual: Arrays, subject: str) -> list[Notice]:
    """Raise unless `model` gives `actual`. Where that cannot be established, say so."""
    tolerance = TOLERANCE_16_BIT if _has_16_bit(model) else TOLERANCE
    disagreements = {}
    for oracle, expected in _opinions(model, feeds, list(actual)):
        error, name = max((relative_error(actual[name], expected[name]), name) for name in actual)
        if error <= tolerance:
            return []
        disagreements[oracle] = f"{subject} differs from the model's own {name!r} by {error:.2g} on a probe batch"
    if "runtime" in disagreements and not _has_disputed_pool(model):
        detail = f"{disagreements['runtime']}, so it would train wrongly. This is a fault in onnxfit; please report it."
        raise Refusal("probe_mismatch", detail)
    return [Notice("unchecked", f"{subject} could not be checked: this ONNX Runtime does not run the model reliably.")]


def confirm_repairs(network: Network, feeds: Arrays) -> list[Notice]:
    if not (network.rewritten and network.defined_outputs):
        return []
    ports = [Port.of(value) for value in network.model.graph.outputs]
    names = [port.name for port in ports if port.dtype is not None and port.name in network.defined_outputs]
    for _, repaired in _opinions(network.inference_model, feeds, names):
        return confirm(network.upload, feeds, repaired, "The repaired model")
    for _ in _opinions(network.upload, feeds, names):
        raise Refusal(
            "probe_mismatch", "The repaired model does not run. This is a fault in onnxfit; please report it."
        )
    return [Notice("unchecked", "The repairs could not be checked, as the model does not run on a probe batch.")]


def confirm_repairs_without_data(network: Network) -> list[Notice]:
    ports = [Port.of(value) for value in data_inputs(network.upload.graph)]
    notices: list[Notice] = []
    for length in _GUESSED_LENGTHS:
        if not (notices := confirm_repairs(network, {port.name: _guess(port, length) for port in ports})):
            break
    return notices


def _guess(port: Port, length: int) -> Array:
    """Noise for floats, ones for ids and masks, false for switches."""
    shape = [dim if isinstance(dim, int) else length if axis else 2 for axis, dim in enumerate(port.shape or ())]
    if port.dtype is None or port.dtype.is_floating_point():
        return np.random.default_rng(0).random(shape)
    return np.full(shape, port.dtype != ir.DataType.BOOL or len(shape) > 1)


def _opinions(model: ir.Model, feeds: Arrays, outputs: Sequence[str]) -> Iterator[tuple[str, Arrays]]:
    """What the model gives in ONNX Runtime and then, as old runtimes have their faults, in ONNX's own evaluator."""
    if not outputs:
        return
    proto, feeds = _cut(model, feeds, outputs)
    for oracle, run in (("runtime", _run_in_runtime), ("reference", _run_in_reference)):
        try:
            results = run(proto, feeds)
        except Exception:  # neither has a base class for its errors
            continue
        yield oracle, results


def _run_in_runtime(proto: onnx.ModelProto, feeds: Arrays) -> Arrays:
    """Most newer opsets only add types, so a model that is too new for the runtime is tried under an older label."""
    relabelled = onnx.ModelProto()
    relabelled.CopyFrom(proto)
    relabelled.ir_version = min(proto.ir_version, IR_VERSION)
    for entry in relabelled.opset_import:
        entry.version = entry.version if entry.domain else min(entry.version, newest_opset())
    return run_once(relabelled, feeds)


def _run_in_reference(proto: onnx.ModelProto, feeds: Arrays) -> Arrays:
    with np.errstate(all="ignore"):
        results = ReferenceEvaluator(proto).run(None, feeds)
    return {output.name: np.asarray(result) for output, result in zip(proto.graph.output, results, strict=True)}


def _cut(model: ir.Model, feeds: Arrays, outputs: Sequence[str]) -> tuple[onnx.ModelProto, Arrays]:
    """The part of the model that computes the outputs, and the feeds in its types."""
    model = model.clone()
    values, former = values_by_name(model), list(model.graph.outputs)
    model.graph.outputs.clear()
    model.graph.outputs.extend(values[name] for name in outputs)
    remove_unused(model, former)
    for node in model.graph.all_nodes():  # shapes noted at export may be for another batch
        for value in node.outputs:
            value.shape = None
    typed = {}
    for port in map(Port.of, data_inputs(model.graph)):
        array = feeds[port.name] if port.name in feeds else np.zeros_like(_guess(port, 1))
        typed[port.name] = array.astype(port.dtype.numpy()) if port.dtype else array
    return ir.to_proto(model), typed


def _has_disputed_pool(model: ir.Model) -> bool:
    """Here onnxruntime 1.19 and ONNX's evaluator both divide otherwise than PyTorch and current runtimes do."""
    pools = nodes_of(model, "AveragePool")
    return any(attribute(node, "ceil_mode") and attribute(node, "count_include_pad") for node in pools)


def _has_16_bit(model: ir.Model) -> bool:
    declared = any(value.dtype in _16_BIT for value in all_values(model) if name_of(value))
    return declared or any(attribute(node, "to") in _16_BIT for node in nodes_of(model, "Cast"))
