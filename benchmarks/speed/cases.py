"""The work that every contender is given. Each environment imports this, so it needs only NumPy."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks import MODELS

Batch = tuple[NDArray[Any], NDArray[np.int64]]

CLASSES = 10
LEARNING_RATE, WEIGHT_DECAY = 1e-3, 0.01
BATCHES = 8
"""Contenders cycle through this many, which are in memory before the clock starts."""


@dataclass(frozen=True)
class Case:
    name: str
    batch_size: int
    row_shape: tuple[int, ...]
    label_shape: tuple[int, ...] = ()
    vocabulary: int = 0
    """The number of tokens, if the rows are token ids."""

    @property
    def path(self) -> Path:
        return MODELS / "speed" / f"{self.name}.onnx"

    @property
    def operations_path(self) -> Path:
        """Holds the floating-point operations of a step's products and convolutions, for one row."""
        return self.path.with_suffix(".operations")

    def batches(self, count: int = BATCHES) -> list[Batch]:
        rng = np.random.default_rng(0)
        return [self._batch(rng) for _ in range(count)]

    def _batch(self, rng: np.random.Generator) -> Batch:
        shape = (self.batch_size, *self.row_shape)
        x = rng.integers(self.vocabulary, size=shape) if self.vocabulary else rng.standard_normal(shape, np.float32)
        return x, rng.integers(CLASSES, size=(self.batch_size, *self.label_shape))


_PHOTO = (3, 224, 224)
SMALL = [
    Case("mlp", 64, (784,)),
    Case("cnn", 64, (1, 28, 28)),
    Case("resnet18", 16, (3, 128, 128)),
    Case("mobilenetv2", 16, (3, 128, 128)),
    Case("unet", 8, (3, 64, 64), label_shape=(64, 64)),
    Case("transformer", 32, (64,), vocabulary=1000),
]
FULL_SIZE = [
    Case("minilm", 32, (48,), vocabulary=30_522),
    Case("yolov8n", 8, (3, 320, 320), label_shape=(2100,)),
    Case("resnet18_224", 16, _PHOTO),
    Case("resnet50", 8, _PHOTO),
    Case("efficientnet_b0", 8, _PHOTO),
    Case("vit_tiny", 8, _PHOTO),
    Case("regnety_004", 8, _PHOTO),
    Case("convnext_atto", 8, _PHOTO),
]
RELATIVES = [
    Case("distilbert", 16, (48,), vocabulary=30_522),
    Case("yolov8s", 8, (3, 320, 320), label_shape=(2100,)),
    Case("resnext50_32x4d", 8, _PHOTO),
    Case("efficientnet_b2", 8, _PHOTO),
    Case("vit_small", 8, _PHOTO),
    Case("regnetx_006", 8, _PHOTO),
    Case("convnext_pico", 8, _PHOTO),
]
"""Another model of each full-size family."""
CASES = {case.name: case for case in (*FULL_SIZE, *SMALL, *RELATIVES)}


def write_dataset(path: Path, batches: list[Batch]) -> None:
    inputs, labels = zip(*batches, strict=True)
    np.savez(path, x=np.concatenate(inputs), y=np.concatenate(labels))
