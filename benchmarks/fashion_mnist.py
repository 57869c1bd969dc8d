"""Fashion-MNIST, by Zalando Research, from Debian's package."""

import gzip
import os
import sys
from pathlib import Path

import numpy as np

from onnxfit.core.arrays import Array

FOLDER = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))


def load(part: str, rows: int | None = None) -> tuple[Array, Array]:
    """The first rows of `train` or `t10k`: images [N, 1, 28, 28] from 0 to 1, and labels."""
    if not FOLDER.exists():
        sys.exit("Run `apt-get install dataset-fashion-mnist`, or set FASHION_MNIST to a folder with its .gz files.")

    def read(name: str, header: int) -> Array:
        return np.frombuffer(
            gzip.decompress((FOLDER / f"{part}-{name}-ubyte.gz").read_bytes()), np.uint8, offset=header
        )

    images = read("images-idx3", 16).reshape(-1, 1, 28, 28)[:rows]
    return images.astype(np.float32) / 255, read("labels-idx1", 8)[:rows].astype(np.int64)


def as_photos(images: Array, side: int) -> Array:
    """Resized bilinearly, in three channels, and normalised as for ImageNet."""
    centres = np.clip((np.arange(side) + 0.5) * 28 / side - 0.5, 0, 27)
    resize = np.maximum(0, 1 - np.abs(centres[:, None] - np.arange(28))).astype(np.float32)
    mean, deviation = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32).reshape(2, 3, 1, 1)
    return np.asarray((resize @ images @ resize.T - mean) / deviation)
