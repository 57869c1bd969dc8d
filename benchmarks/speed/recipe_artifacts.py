"""The offline half of onnxruntime-training's own recipe: `python -m ... MODEL FOLDER`."""

import os
import sys

import onnx
from onnxruntime.training import artifacts

if __name__ == "__main__":
    model = onnx.load(sys.argv[1])
    os.chdir(sys.argv[2])  # it leaves temporary files in the working folder
    for node in model.graph.node:
        if node.op_type == "LayerNormalization":  # its gradient needs two outputs that exporters leave out
            node.output.extend(f"{node.output[0]}/{name}" for name in ("mean", "inverse_deviation"))
    statistics = {name for node in model.graph.node if node.op_type == "BatchNormalization" for name in node.input[3:]}
    artifacts.generate_artifacts(
        model,
        requires_grad=[tensor.name for tensor in model.graph.initializer if tensor.name not in statistics],
        frozen_params=sorted(statistics),
        loss=artifacts.LossType.CrossEntropyLoss,
        optimizer=artifacts.OptimType.AdamW,
    )
