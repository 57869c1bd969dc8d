"""Brings a node's arguments from its own opset to opset 18, and its types to float32."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from onnxfit.compiler.builder import Unsupported
from onnxfit.compiler.noise import Noise
from onnxfit.compiler.schemas import OPSET, default_attributes, infer_types, schema_of
from onnxfit.compiler.tape import Call
from onnxfit.compiler.tensor import FLOAT, Mismatch, Tensor

_T = onnx.TensorProto
FLOAT_TYPES = frozenset({_T.FLOAT, _T.FLOAT16, _T.BFLOAT16, _T.DOUBLE})
REDUCTIONS = tuple(f"Reduce{name}" for name in "Sum Mean Max Min Prod L1 L2 LogSum LogSumExp SumSquare".split())

# Operator: the opset from which these attributes are inputs, in order after the first.
_BECAME_INPUTS: dict[str, tuple[int, tuple[str, ...]]] = {
    **dict.fromkeys(REDUCTIONS, (18, ("axes",))),
    "ReduceSum": (13, ("axes",)),
    "Clip": (11, ("min", "max")),
    "Dropout": (12, ("ratio",)),
    "Pad": (11, ("pads", "value")),
    "Slice": (10, ("starts", "ends", "axes")),
    "Split": (13, ("split",)),
    "Squeeze": (13, ("axes",)),
    "TopK": (10, ("k",)),
    "Unsqueeze": (13, ("axes",)),
    "Upsample": (9, ("scales",)),
}
_FLOAT_INPUTS = ("min", "max", "ratio", "value", "scales")
RENAMED = {"Scatter": "ScatterElements", "Upsample": "Resize"}


@dataclass(eq=False)
class ModelNode(Call):
    """A node of the model, with the attributes and defaults of its own opset."""

    opset: int
    outputs: int
    """How many outputs the model asks for."""
    noise: Noise | None = None

    def emit(self, *inputs: Tensor | None, **changes: Any) -> list[Tensor]:
        """Add the node as it is, or with other inputs or attributes."""
        if not onnx.defs.has(self.op, OPSET):
            raise Unsupported(f"it has no form in opset {OPSET}")
        attrs = {}
        for name, value in (self.attrs | changes).items():
            if name in schema_of(self.op).attributes:
                attrs[name] = value
            elif value != default_attributes(self.op, self.opset).get(name):
                raise Unsupported(f"{name}={value!r} has no form in opset {OPSET}")
        attrs = {name: value for name, value in attrs.items() if value != []}
        try:
            return self.g.ops(self.op, inputs or self.inputs, attrs, self.outputs)
        except Mismatch as error:
            if self.opset > OPSET and self._is_valid():
                raise Unsupported(f"it has no form in opset {OPSET} ({error})") from error
            raise

    def _is_valid(self) -> bool:
        """Say whether the node fits its inputs in its own opset, which may allow more types."""
        names = [x.name if x else "" for x in self.inputs]
        attrs = {name: value for name, value in self.attrs.items() if value != []}
        proto = onnx.helper.make_node(self.op, names, [f"output{i}" for i in range(self.outputs)], **attrs)
        try:
            infer_types(proto, self.given, self.opset)
        except Mismatch:
            return False
        return True


def training_type(dtype: int) -> int:
    return FLOAT if dtype in FLOAT_TYPES else dtype


def modernise(node: ModelNode) -> None:
    """Change the node in place to the form that the lowerings expect."""
    _refuse_newer_types(node)
    _move_attributes_to_inputs(node)
    if node.op in ("Resize", "Upsample") and node.opset < 11:
        _spell_out_old_resize(node)
    if node.op == "RoiAlign" and node.opset < 16:
        node.attrs["coordinate_transformation_mode"] = "output_half_pixel"
    if node.op == "DFT" and node.opset >= 20:
        axis = node.optional(2)
        node.attrs["axis"] = axis.first_int() if axis else -2
        node.inputs = node.inputs[:2]
    if node.op == "Optional" and "type" in node.attrs:
        node.attrs["type"] = ir.serde.serialize_type(node.attrs["type"].type)
    node.op = RENAMED.get(node.op, node.op)
    for name in ("to", "dtype"):
        if name in node.attrs:
            node.attrs[name] = training_type(node.attrs[name])


def _refuse_newer_types(node: ModelNode) -> None:
    """A valid Cast to or from a type that opset 18 lacks is our limit, and no fault of the model's."""
    if node.op not in ("Cast", "CastLike") or node.opset <= OPSET:
        return
    for dtype in (*(x.dtype for x in node.given), node.attrs.get("to", FLOAT)):
        if dtype > _T.BFLOAT16 and dtype in _T.DataType.values():
            raise Unsupported(f"the type {_T.DataType.Name(dtype).lower()} has no form in opset {OPSET}")


def _move_attributes_to_inputs(node: ModelNode) -> None:
    since, names = _BECAME_INPUTS.get(node.op, (0, ()))
    if node.opset >= since:
        return
    for name in names:
        value = node.attrs.pop(name, None)
        if value is None:
            node.inputs.append(None)
            continue
        array = np.array(value, np.float32 if name in _FLOAT_INPUTS else np.int64)
        node.inputs.append(node.g.constant(array.reshape(-1) if name == "k" else array))


def _spell_out_old_resize(node: ModelNode) -> None:
    node.inputs.insert(1, None)  # it had no `roi`
    scales = node[2].value
    shrinks = scales is not None and (scales < 1).any()
    old_meaning = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "ceil" if shrinks else "floor"}
    node.attrs = {**default_attributes("Resize"), **node.attrs, **old_meaning}
