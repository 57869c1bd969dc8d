"""Two blocks of Conv, BatchNormalization, ReLU and MaxPool, then a linear layer, started as PyTorch would."""

import math

import numpy as np
import onnx


def small_cnn(side: int, channels: tuple[int, int] = (32, 64), classes: int = 10, seed: int = 0) -> onnx.ModelProto:
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 17]>
        small_cnn (float[batch, 1, {side}, {side}] image) => (float[batch, {classes}] logits) {{
            [conv1] c1 = Conv<pads = [1, 1, 1, 1]>(image, "conv1.weight", "conv1.bias")
            [bn1] n1 = BatchNormalization(c1, "bn1.weight", "bn1.bias", "bn1.running_mean", "bn1.running_var")
            r1 = Relu(n1)
            p1 = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(r1)
            [conv2] c2 = Conv<pads = [1, 1, 1, 1]>(p1, "conv2.weight", "conv2.bias")
            [bn2] n2 = BatchNormalization(c2, "bn2.weight", "bn2.bias", "bn2.running_mean", "bn2.running_var")
            r2 = Relu(n2)
            p2 = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(r2)
            flat = Flatten(p2)
            [head] logits = Gemm<transB = 1>(flat, "head.weight", "head.bias")
        }}
    """)
    rng, (first, second) = np.random.default_rng(seed), channels
    layers = {"conv1": (first, 1, 3, 3), "conv2": (second, first, 3, 3), "head": (classes, second * (side // 4) ** 2)}
    tensors = {}
    for name, shape in layers.items():
        bound = 1 / math.sqrt(math.prod(shape[1:]))
        tensors[f"{name}.weight"] = rng.uniform(-bound, bound, shape)
        tensors[f"{name}.bias"] = rng.uniform(-bound, bound, shape[:1])
    for name, size in (("bn1", first), ("bn2", second)):
        fills = {"weight": 1, "bias": 0, "running_mean": 0, "running_var": 1}
        tensors |= {f"{name}.{slot}": np.full(size, fill) for slot, fill in fills.items()}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(v.astype(np.float32), k) for k, v in tensors.items())
    return model
