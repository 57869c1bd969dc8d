"""The adapter that gives layers their low-rank updates. Its scaling, its start and its names are those of PEFT."""

import math
from typing import Literal

import numpy as np

from onnxfit.adapters.adapter import Adaptation, Adapted, Adapter
from onnxfit.adapters.lora.branch import add_branch
from onnxfit.adapters.lora.layers import find_layers
from onnxfit.core.arrays import Array, Shape
from onnxfit.core.decided import Decided
from onnxfit.model.edit import Editor
from onnxfit.model.network import Network


class Update(Decided):
    """The low-rank update of one layer."""

    module: str
    nodes: list[str]
    weight: str
    is_stored_transposed: bool = False
    """Whether the model holds the weight as [in, out]."""
    compute_type: int
    obstacle: Literal["quantised", "shared"] | None = None
    """Why it cannot be merged into the weight."""

    @property
    def a(self) -> str:
        return f"{self.module}.lora_A.weight"

    @property
    def b(self) -> str:
        return f"{self.module}.lora_B.weight"


class Lora(Adapter):
    """It is no scaffold: which branches are merged is known only once they are trained."""

    kind: Literal["lora"] = "lora"
    rank: int
    alpha: float
    seed: int
    updates: list[Update]

    @property
    def scale(self) -> float:
        return self.alpha / self.rank

    @property
    def tensors(self) -> list[str]:
        return [name for update in self.updates for name in (update.a, update.b)]

    def apply(self, network: Network) -> Adaptation:
        model = network.model.clone()
        editor = Editor(model)
        uses = {use.node.name: use for layer in find_layers(model) for use in layer.uses}
        rng = np.random.default_rng([self.seed, *b"lora"])
        for update in self.updates:
            outputs, inputs, *kernel = uses[update.nodes[0]].shape
            a = editor.tensor(update.a, _kaiming_uniform(rng, (self.rank, inputs, *kernel)))
            b = editor.tensor(update.b, np.zeros([outputs, self.rank, *(1 for _ in kernel)], np.float32))
            for node in update.nodes:
                add_branch(editor, uses[node], a, b, self.scale)
        return Adaptation(network.with_model(model), self.tensors)


def lora_of(adapted: Adapted) -> Lora | None:
    return next((adapter for adapter in adapted.adapters if isinstance(adapter, Lora)), None)


def _kaiming_uniform(rng: np.random.Generator, shape: Shape) -> Array:
    """With the slope √5, as PyTorch starts a linear layer."""
    bound = 1 / math.sqrt(math.prod(shape[1:]))
    return rng.uniform(-bound, bound, shape).astype(np.float32)
