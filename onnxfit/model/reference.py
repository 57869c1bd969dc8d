"""Checks a rewrite against the model that it came from, on a probe batch."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import onnx_ir as ir

from onnxfit.core.arrays import Array, Arrays
from onnxfit.core.errors import Fault, Notice
from onnxfit.core.ports import Port
from onnxfit.model.disputed import has_disputed_node
from onnxfit.model.edit import all_values, attribute, name_of, nodes_of, values_by_name
from onnxfit.model.flow import data_inputs
from onnxfit.model.network import Network
from onnxfit.model.node_by_node import Subject, node_by_node
from onnxfit.model.oracles import first_opinion, made_up_input, opinions
from onnxfit.model.packed import rounds_activations

# Relative error in L2. The runtime's own BatchNormalization loses 1e-3 on a large mean, and 16-bit types far more.
TOLERANCE = 1e-2
TOLERANCE_16_BIT = 1e-1
_NODE_SHARE = 1e-2
"""Of the tolerance, what a single node may use when it gets the same inputs on both sides."""
_GUESSED_LENGTHS = (64, 224)
_16_BIT = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)


def relative_error(actual: Array, expected: Array) -> float:
    if actual.shape != expected.shape:
        return np.inf
    got = actual.astype(np.float64)
    want = expected.astype(np.float64)
    usable = np.isfinite(want)
    error = np.linalg.norm(got[usable] - want[usable]) / (np.linalg.norm(want[usable]) + 1e-4)
    return float(np.nan_to_num(error, nan=np.inf))


def confirm(model: ir.Model, feeds: Arrays, actual: Arrays, subject: str, inner: Subject | None = None) -> list[Notice]:
    """Raise a `Fault` unless `model` gives `actual`. Return a notice where that cannot be established.

    `inner` computes any of the model's values as `actual` was computed. With it, outputs may differ if every node
    agrees, since the model then magnifies mere rounding.
    """
    tolerance = TOLERANCE_16_BIT if has_16_bit(model) or rounds_activations(model) else TOLERANCE
    disagreements = {}
    for oracle, expected in opinions(model, feeds, list(actual)):
        error, name = max((relative_error(actual[name], expected[name]), name) for name in actual)
        if error <= tolerance:
            return []
        disagreements[oracle] = f"{subject} differs from the model's own {name!r} by {error:.2g} on a probe batch"

    place = ""
    if disagreements and inner and (results := node_by_node(model, feeds, actual, inner)):
        wrong = [r.node for r in results if relative_error(r.actual, r.expected) > tolerance * _NODE_SHARE]
        if not wrong:
            return []
        place = f", first in node {wrong[0].name!r} ({wrong[0].op_type})"
    if "runtime" in disagreements and not has_disputed_node(model):
        detail = f"{disagreements['runtime']}{place}, so it would train wrongly."
        raise Fault("probe_mismatch", f"{detail} This is a fault in onnxfit; please report it.")
    return [Notice("unchecked", f"{subject} could not be checked: this ONNX Runtime does not run the model reliably.")]


def confirm_repairs(network: Network, feeds: Arrays) -> list[Notice]:
    if not (network.rewritten and network.defined_outputs):
        return []
    ports = [Port.of(value) for value in network.model.graph.outputs]
    names = [port.name for port in ports if port.dtype is not None and port.name in network.defined_outputs]
    repaired = first_opinion(network.inference_model, feeds, names)
    if repaired is not None:
        inner = partial(_repaired_values, network, feeds)
        return confirm(network.upload, feeds, repaired, "The repaired model", inner)
    if first_opinion(network.upload, feeds, names) is not None:
        raise Fault("probe_mismatch", "The repaired model does not run. This is a fault in onnxfit; please report it.")
    return [Notice("unchecked", "The repairs could not be checked, as the model does not run on a probe batch.")]


def _repaired_values(network: Network, feeds: Arrays, names: Sequence[str]) -> Arrays:
    kept = values_by_name(network.inference_model)
    return first_opinion(network.inference_model, feeds, [name for name in names if name in kept]) or {}


def confirm_repairs_without_data(network: Network) -> list[Notice]:
    """Check the repairs on made-up inputs, of each guessed length until the model runs."""
    if not (network.rewritten and network.defined_outputs):
        return []
    ports = [Port.of(value) for value in data_inputs(network.upload.graph)]
    notices: list[Notice] = []
    for length in _GUESSED_LENGTHS:
        notices = confirm_repairs(network, {port.name: made_up_input(port, length) for port in ports})
        if not notices:
            break
    return notices


def has_16_bit(model: ir.Model) -> bool:
    declared = any(value.dtype in _16_BIT for value in all_values(model) if name_of(value))
    return declared or any(attribute(node, "to") in _16_BIT for node in nodes_of(model, "Cast"))
