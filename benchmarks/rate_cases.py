"""The jobs of `default_rates`, each with its grid."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from benchmarks import MODELS, fashion_mnist
from onnxfit.core.arrays import Arrays
from onnxfit.jobs.example import small_cnn

FOLDER = MODELS / "rates"
SGD = {"name": "sgd", "momentum": 0.9}
ONE_EPOCH = {"epochs": 1}
NEW_HEAD = ONE_EPOCH | {"replace_head": True}
FOLDED = NEW_HEAD | {"batchnorm": {"restore_folded": False}}
HEAD_ONLY = {"replace_head": True, "freeze": ["*"]}

Rates = tuple[float, ...]
"""`lr`, and perhaps `head_lr`."""


@dataclass(frozen=True)
class Case:
    file: str
    data: Callable[[], tuple[Arrays, Arrays]]
    """The training rows and the test rows."""
    config: dict[str, Any]
    grid: list[Rates]
    optimizer: dict[str, Any] = field(default_factory=dict)

    def model(self, folder: Path) -> Path:
        if self.file != "cnn":
            return FOLDER / f"{self.file}.onnx"
        onnx.save(small_cnn(side=28), folder / "cnn.onnx")
        return folder / "cnn.onnx"


def tokens(name: str) -> tuple[Arrays, Arrays]:
    return dict(np.load(FOLDER / f"{name}_train.npz")), dict(np.load(FOLDER / f"{name}_test.npz"))


@cache
def clothes(rows: int = 3200, test_rows: int = 4000, scale: float = 1) -> tuple[Arrays, Arrays]:
    (x, y), (test_x, test_y) = fashion_mnist.load("train", rows), fashion_mnist.load("t10k", test_rows)
    return {"x": x * scale, "y": y}, {"x": test_x * scale, "y": test_y}


def photos() -> tuple[Arrays, Arrays]:
    training, test = (part | {"x": fashion_mnist.as_photos(part["x"], 64)} for part in clothes(1600, 2000))
    return training, test


def each(*rates: float) -> list[Rates]:
    return [(rate,) for rate in rates]


def pairs(rates: Rates, head_rates: Rates) -> list[Rates]:
    return list(product(rates, head_rates))


words, glosses, raw_clothes = partial(tokens, "words"), partial(tokens, "glosses"), partial(clothes, scale=255)
WIDE = each(1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 0.1, 0.3)

CASES = {
    "distilbert": Case("distilbert", words, ONE_EPOCH, each(1e-5, 3e-5, 1e-4, 1e-3)),
    "minilm": Case("minilm", glosses, NEW_HEAD, [*pairs((1e-4, 3e-4), (1e-2, 3e-2)), (1e-3,)]),
    "minilm-sgd": Case("minilm", glosses, NEW_HEAD, pairs((1e-3, 3e-3, 1e-2), (0.3,)), SGD),
    "minilm-head": Case("minilm", glosses, HEAD_ONLY, each(1e-2, 3e-2, 0.1)),
    "resnet-restored": Case("resnet18_folded", photos, NEW_HEAD, pairs((1e-4, 3e-4, 1e-3), (1e-3, 1e-2))),
    "resnet-batchnorm": Case("resnet18_batchnorm", photos, NEW_HEAD, pairs((1e-3, 3e-3, 1e-2), (1e-2,))),
    "resnet-folded": Case("resnet18_folded", photos, FOLDED, pairs((3e-5, 1e-4, 3e-4), (3e-3,))),
    "resnet-sgd": Case("resnet18_folded", photos, NEW_HEAD, pairs((1e-3, 3e-3, 1e-2), (3e-2,)), SGD),
    "resnet-head": Case("resnet18_folded", photos, HEAD_ONLY, each(3e-3, 1e-2, 3e-2)),
    "cnn": Case("cnn", clothes, {}, each(3e-4, 1e-3, 3e-3, 1e-2)),
    "cnn-sgd": Case("cnn", clothes, {}, each(1e-3, 3e-3, 1e-2, 3e-2), SGD),
    "transformer": Case("transformer", clothes, {}, each(3e-4, 1e-3, 3e-3, 1e-2)),
    "transformer-sgd": Case("transformer", clothes, {}, each(3e-3, 1e-2, 3e-2, 0.1), SGD),
    "mlp": Case("mlp", clothes, {}, WIDE),
    "mlp-sgd": Case("mlp", clothes, {}, WIDE, SGD),
    "linear-unscaled": Case("linear", raw_clothes, {}, each(1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 0.1)),
    "linear-unscaled-sgd": Case(
        "linear", raw_clothes, {}, each(1e-7, 3e-7, 1e-6, 3e-6, 1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3), SGD
    ),
}
