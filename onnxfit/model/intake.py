"""Finds what the front of a model does with each input's values, which decides what a dataset may hold."""

from collections.abc import Iterable
from dataclasses import replace

import onnx_ir as ir

from onnxfit.core.intake import Intake
from onnxfit.core.ports import InputSpec
from onnxfit.model.edit import name_of
from onnxfit.model.flow import data_inputs
from onnxfit.model.ml.front import encoded_columns, imputed_columns
from onnxfit.model.ml.text import REARRANGING

_ID_SLOTS = {"Gather": (1,), "GatherND": (1,), "OneHot": (0,), "EmbedLayerNormalization": (0, 1)}
_KEEP_IDS = frozenset({*REARRANGING, "Cast"})


def with_intakes(model: ir.Model, inputs: Iterable[InputSpec]) -> list[InputSpec]:
    """The front is probed once for all inputs, as a pipeline has one for each column of its table."""
    intakes = _read_intakes(model)
    return [replace(spec, intake=intakes[spec.port.name]) for spec in inputs]


def _read_intakes(model: ir.Model) -> dict[str, Intake]:
    imputed = imputed_columns(model)
    encoded = encoded_columns(model)
    return {
        name_of(value): Intake(
            imputed=frozenset(column for name, column in imputed if name == value.name),
            categories={column: found for (name, column), found in encoded.items() if name == value.name},
            holds_ids=_is_looked_up(value),
        )
        for value in data_inputs(model.graph)
    }


def _is_looked_up(source: ir.Value) -> bool:
    """Tell whether the values become the indices of a table. Keras takes them as floats, and casts them."""
    pending = [source]
    seen = {source}
    while pending:
        for node, index in pending.pop().uses():
            if index in _ID_SLOTS.get(node.op_type, ()):
                return True
            if node.op_type in _KEEP_IDS and (index == 0 or node.op_type == "Concat"):
                pending += [value for value in node.outputs if value not in seen]
                seen.update(node.outputs)
    return False
