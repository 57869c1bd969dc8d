"""What the lowerings of fused operators share."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import onnx_ir as ir

from onnxfit.compiler.lowerings.registry import LOWERINGS
from onnxfit.compiler.schemas import default_attributes
from onnxfit.compiler.tensor import Mismatch, Tensor, as_list
from onnxfit.compiler.versions import ModelNode
from onnxfit.model.edit import is_used

_ATTRIBUTES = {
    ir.AttributeType.FLOAT: """activation_alpha activation_beta activation_gamma alpha beta epsilon mask_filter_value
        qk_norm_epsilon scale softcap""",
    ir.AttributeType.FLOATS: "activation_params",
    ir.AttributeType.INTS: "dilations kernel_shape pads qkv_hidden_sizes strides",
    ir.AttributeType.STRING: "auto_pad",
}
_TYPES = {name: kind for kind, names in _ATTRIBUTES.items() for name in names.split()}
"""Any other attribute is an integer. ONNX has no schemas for these operators, so its checker cannot tell."""


@dataclass(frozen=True)
class Covers:
    """The forms of an operator that its lowering computes. It is that lowering's `limit`."""

    inputs: int
    outputs: int = 1
    attributes: str = ""
    """The names of those that may have any value."""
    only: Mapping[str, Collection[object]] = field(default_factory=dict)
    """The other attributes, with the values that they may have."""

    def __call__(self, node: ir.Node) -> str | None:
        for name, attribute in node.attributes.items():
            if not self._covers(name, attribute):
                return f"onnxfit has no gradient for it with {name}={attribute.value!r}"
        for value in node.inputs[self.inputs :]:
            if value is not None:
                return f"onnxfit has no gradient for it with the input {value.name!r}"
        for value in node.outputs[self.outputs :]:
            if is_used(value):
                return f"onnxfit has no gradient for it with the output {value.name!r}"
        return None

    def _covers(self, name: str, attribute: ir.Attr) -> bool:
        if name in self.attributes.split():
            return attribute.type == _TYPES.get(name, ir.AttributeType.INT)
        return attribute.value in tuple(self.only.get(name, ()))


def unfused(n: ModelNode, op: str, *inputs: Tensor | None, **attrs: Any) -> list[Tensor]:
    """Add a standard operator, with those of the fused node's attributes that are given here."""
    part = replace(n, op=op, inputs=list(inputs), attrs={**default_attributes(op), **attrs}, outputs=1)
    return as_list(LOWERINGS[op](part)) if op in LOWERINGS else part.emit()


def picked(n: ModelNode, names: str) -> dict[str, Any]:
    return {name: n.attrs[name] for name in names.split() if name in n.attrs}


def required(n: ModelNode, name: str) -> Any:
    if name not in n.attrs:
        raise Mismatch(f"it has no {name!r}")
    return n.attrs[name]


def plus(x: Tensor, *addends: Tensor | None) -> Tensor:
    """Add those that the node has."""
    return sum(filter(None, addends), start=x)
