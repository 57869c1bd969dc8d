"""Gives a bare encoder a dense layer as a new output: on the mean over a text's tokens, or on each token."""

import math
from typing import Any, Literal

import numpy as np
import onnx_ir as ir

from onnxfit.adapters.adapter import Adaptation, Adapter
from onnxfit.model.classes import CLASS_NAMES_KEY
from onnxfit.model.edit import Editor, name_of, values_by_name
from onnxfit.model.network import Network


class TextHead(Adapter):
    kind: Literal["text_head"] = "text_head"
    source: str
    features: int
    by_token: bool
    mask: str | None
    """The input that tells the real tokens, if their mean is taken."""
    output: str
    units: int
    seed: int

    @classmethod
    def on(
        cls, network: Network, source: str, features: int, by_token: bool, mask: str | None, units: int, seed: int
    ) -> "TextHead":
        output = Editor(network.model).fresh("logits")
        return cls(
            source=source, features=features, by_token=by_token, mask=mask, output=output, units=units, seed=seed
        )

    def apply(self, network: Network) -> Adaptation:
        """It uses only operators that mean the same in every opset, and computes in float32."""
        model = network.model.clone()
        model.metadata_props.pop(CLASS_NAMES_KEY, None)
        editor = Editor(model)
        values = values_by_name(model)

        def add(op: str, *inputs: ir.Value, **attributes: Any) -> ir.Value:
            node = ir.node(op, inputs, attributes, name=editor.fresh(f"/classifier/{op}"))
            node.outputs[0].name = editor.fresh(f"{node.name}_output_0")
            model.graph.append(node)
            return node.outputs[0]

        def reshaped(x: ir.Value, shape: list[int]) -> ir.Value:
            return add("Reshape", x, editor.tensor("/classifier/Constant_output_0", np.array(shape, np.int64)))

        source = values[self.source]
        x = add("Cast", source, to=ir.DataType.FLOAT)
        if self.mask:
            mask = add("Cast", values[self.mask], to=ir.DataType.FLOAT)
            as_row = reshaped(mask, [0, 1, -1])
            count = add("MatMul", as_row, reshaped(mask, [0, -1, 1]))
            x = reshaped(add("Div", add("MatMul", as_row, x), count), [0, -1])

        bound = 1 / math.sqrt(self.features)  # as PyTorch starts a Linear layer
        start = np.random.default_rng(self.seed).uniform(-bound, bound, (self.features, self.units))
        weight = editor.tensor("classifier.weight", start.astype(np.float32))
        bias = editor.tensor("classifier.bias", np.zeros(self.units, np.float32))
        logits = add("Add", add("MatMul", x, weight), bias)
        logits.name = self.output
        logits.type = ir.TensorType(ir.DataType.FLOAT)
        rank = 2 if self.by_token else 1
        logits.shape = ir.Shape([*(list(source.shape)[:rank] if source.shape else [None] * rank), self.units])
        model.graph.outputs.append(logits)
        return Adaptation(network.with_model(model), [name_of(weight), name_of(bias)])
