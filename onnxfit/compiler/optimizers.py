"""The optimizers, with PyTorch's formulas. Each names its slots and has one `update`."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from onnxfit.compiler.tape import Call
from onnxfit.compiler.tensor import Tensor, concat
from onnxfit.config.optimizer import USUAL_BETAS, OptimizerConfig

ADAMW = "AdamW"
"""The operator that a kernel may take over: parameter, gradient, both moments, rate and step → the next three."""


class Optimizer(Protocol):
    @property
    def is_adaptive(self) -> bool:
        """Tell whether a step moves a weight by about the rate, whatever its gradient. Default rates follow it."""

    @property
    def slots(self) -> list[str]:
        """Return the names of the tensors that are kept for each parameter. They start as zeros."""

    def factors(self, lr: float, step: int) -> list[float]:
        """Return the numbers that change from step to step. Steps count from 1."""

    def update(self, parameter: Tensor, gradient: Tensor, slots: list[Tensor], factors: list[Tensor]) -> list[Tensor]:
        """Return the next value of the parameter, and then those of its slots."""

    def builtin(self) -> tuple[str, dict[str, Any]] | None:
        """Return the operator of the on-device API that does the same, with its attributes, if there is one."""


@dataclass(frozen=True)
class SGD:
    weight_decay: float
    momentum: float
    is_adaptive = False

    @classmethod
    def of(cls, config: OptimizerConfig) -> "SGD":
        return cls(config.weight_decay or 0, config.momentum or 0)

    @property
    def slots(self) -> list[str]:
        return ["velocity"] if self.momentum else []

    def factors(self, lr: float, step: int) -> list[float]:
        return [lr]

    def update(self, parameter: Tensor, gradient: Tensor, slots: list[Tensor], factors: list[Tensor]) -> list[Tensor]:
        (lr,) = factors
        if self.weight_decay:
            gradient += parameter * self.weight_decay
        if not self.momentum:
            return [parameter - gradient * lr]
        velocity = slots[0] * self.momentum + gradient
        return [parameter - velocity * lr, velocity]

    def builtin(self) -> None:
        return None  # the API's own has neither decay nor momentum


@dataclass(frozen=True)
class AdamW:
    weight_decay: float
    beta1: float
    beta2: float
    eps: float
    is_adaptive = True

    @classmethod
    def of(cls, config: OptimizerConfig) -> "AdamW":
        # Rounded as the runtime's kernels get them, so that every engine keeps the same moments.
        beta1, beta2 = np.array(config.betas or USUAL_BETAS, np.float32).tolist()
        return cls(config.weight_decay or 0.0, beta1, beta2, config.eps or 0.0)

    @property
    def slots(self) -> list[str]:
        return ["momentum0", "momentum1"]  # the checkpoint format's names for the two moments

    def factors(self, lr: float, step: int) -> list[float]:
        """Both bias corrections are folded into the step size and ε."""
        root = math.sqrt(1 - self.beta2**step)
        step_size = lr * root / (1 - self.beta1**step)
        return [1 - lr * self.weight_decay, step_size, self.eps * root, lr, step]

    def update(self, parameter: Tensor, gradient: Tensor, slots: list[Tensor], factors: list[Tensor]) -> list[Tensor]:
        m, v = slots
        decay, step_size, epsilon, lr, step = factors
        constants = {"beta1": self.beta1, "beta2": self.beta2, "eps": self.eps, "weight_decay": self.weight_decay}
        if fused := parameter.g.rewrite(Call(parameter.g, ADAMW, [parameter, gradient, m, v, lr, step], constants)):
            return fused
        m = m * self.beta1 + gradient * (1 - self.beta1)
        v = v * self.beta2 + gradient * gradient * (1 - self.beta2)
        return [parameter * decay - m * step_size / (v.apply("Sqrt") + epsilon), m, v]

    def builtin(self) -> tuple[str, dict[str, Any]]:
        return "AdamWOptimizer", {
            "alpha": self.beta1,
            "beta": self.beta2,
            "epsilon": self.eps,
            "weight_decay": self.weight_decay,
            "correct_bias": 1,
            "adam_mode": 0,  # PyTorch's formula
        }


OPTIMIZERS: dict[str, Callable[[OptimizerConfig], Optimizer]] = {"adamw": AdamW.of, "sgd": SGD.of}


def optimizer_for(config: OptimizerConfig) -> Optimizer:
    return OPTIMIZERS[config.name](config)


def clipped(gradients: dict[Tensor, Tensor], limit: float | None) -> dict[Tensor, Tensor]:
    """Scale the gradients down where their joint L2 norm exceeds the limit."""
    if limit is None:
        return gradients
    squares = concat([(gradient * gradient).sum().reshape([1]) for gradient in gradients.values()], 0)
    norm = squares.sum().reshape([]).apply("Sqrt")
    factor = norm.g.op("Min", limit / (norm + 1e-6), norm.like(1))
    return {parameter: gradient * factor for parameter, gradient in gradients.items()}
