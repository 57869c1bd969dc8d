"""A small untrained CNN, and pictures of shapes that it learns to tell apart in a few seconds."""

import math
from pathlib import Path

import numpy as np
import onnx

from onnxfit.core.arrays import Array, Arrays

SIDE = 16


def small_cnn(side: int, channels: tuple[int, int] = (32, 64), classes: int = 10, seed: int = 0) -> onnx.ModelProto:
    """Two blocks of Conv, BatchNormalization, ReLU and MaxPool, then a linear layer, started as PyTorch would."""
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


def shapes(rows: int = 3000, seed: int = 0) -> Arrays:
    """One shape in each noisy grey picture, at a random place, size and tilt."""
    rng = np.random.default_rng(seed)

    def each(low: float, high: float) -> Array:
        return rng.uniform(low, high, (rows, 1, 1))

    grid = np.linspace(-1, 1, SIDE)
    across, down = grid - each(-0.2, 0.2), grid[:, None] - each(-0.2, 0.2)
    tilt, size = each(-0.3, 0.3), each(0.5, 0.8)
    x = (across * np.cos(tilt) - down * np.sin(tilt)) / size
    y = (across * np.sin(tilt) + down * np.cos(tilt)) / size
    distances = _distances(x, y)
    labels = np.arange(rows) % len(distances)
    ink = np.clip(0.5 - 5 * np.stack(list(distances.values()))[labels, np.arange(rows)], 0, 1)
    grey = np.clip(0.2 + ink * each(0.4, 0.7) + rng.normal(0, 0.12, ink.shape), 0, 1)
    return {"images": grey[:, None].astype(np.float32), "labels": labels, "classes": np.array(list(distances))}


def _distances(x: Array, y: Array) -> Arrays:
    """How far each point lies outside each shape."""
    radius, box = np.hypot(x, y), np.maximum(abs(x), abs(y))
    return {
        "circle": radius - 0.95,
        "ring": abs(radius - 0.8) - 0.2,
        "square": box - 0.85,
        "frame": abs(box - 0.75) - 0.2,
        "triangle": np.maximum(y - 0.7, 0.87 * abs(x) - 0.5 * y - 0.5),
        "cross": np.maximum(box - 1, np.minimum(abs(x), abs(y)) - 0.28),
    }


def write_example(path: Path) -> None:
    """The model if the name ends in `.onnx`, else the dataset."""
    data = shapes()
    if path.suffix == ".onnx":
        onnx.save(small_cnn(SIDE, channels=(16, 32), classes=len(data["classes"])), path)
    else:
        np.savez(path, allow_pickle=False, **data)
