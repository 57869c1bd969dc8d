"""PyTorch's optimizers and the schedules.

Clipping, and SGD's decay and momentum, turn gradients into *directions* inside the training graph. What is left for an
engine is AdamW's update, or `p ← p − lr·direction`.
"""

import math

import numpy as np

from onnxfit.compiler.tensor import FLOAT, Tensor, concat
from onnxfit.config.job import Config, OptimizerConfig


def learning_rate(config: Config, step: int, steps: int) -> float:
    """The rate of the step with this index, from 0."""
    peak, warmup = config.optimizer.lr, config.schedule.warmup_steps
    if step < warmup:
        return peak * (step + 1) / warmup
    done = (step - warmup) / (steps - warmup)
    return (
        peak * {"constant": 1, "linear": 1 - done, "cosine": (1 + math.cos(math.pi * done)) / 2}[config.schedule.name]
    )


def clipped(gradients: dict[Tensor, Tensor], limit: float) -> dict[Tensor, Tensor]:
    squares = concat([(gradient * gradient).sum().reshape([1]) for gradient in gradients.values()], 0)
    norm = squares.sum().reshape([]).apply("Sqrt")
    factor = norm.g.op("Min", limit / (norm + 1e-6), norm.like(1))
    return {parameter: gradient * factor for parameter, gradient in gradients.items()}


def directions(gradients: dict[Tensor, Tensor], config: Config) -> tuple[dict[Tensor, Tensor], dict[Tensor, Tensor]]:
    """Each parameter's direction, and the next value of each velocity, which is a new input of the graph."""
    optimizer = config.optimizer
    result = clipped(gradients, config.clip_grad_norm) if config.clip_grad_norm else dict(gradients)
    velocities = {}
    for parameter in result if optimizer.name == "sgd" else ():
        if optimizer.weight_decay:
            result[parameter] += parameter * optimizer.weight_decay
        if optimizer.momentum:
            velocity = parameter.g.input(f"onnxfit/velocity/{parameter.name}", FLOAT, parameter.shape)
            velocities[velocity] = result[parameter] = velocity * optimizer.momentum + result[parameter]
    return result, velocities


def betas(optimizer: OptimizerConfig) -> tuple[float, float]:
    """Rounded to float32, as the on-device kernel gets them, so that both engines keep the same moments."""
    first, second = np.array(optimizer.betas, np.float32).tolist()
    return first, second


def adamw_factors(optimizer: OptimizerConfig, lr: float, step: int) -> list[float]:
    """The decay, the step size and ε of the step with this number, from 1, with both bias corrections folded in."""
    first, second = betas(optimizer)
    root = math.sqrt(1 - second**step)
    return [1 - lr * (optimizer.weight_decay or 0), lr * root / (1 - first**step), (optimizer.eps or 0) * root]


def adamw(
    optimizer: OptimizerConfig, factors: list[Tensor], parameter: Tensor, gradient: Tensor, m: Tensor, v: Tensor
) -> list[Tensor]:
    (first, second), (decay, step_size, epsilon) = betas(optimizer), factors
    m = m * first + gradient * (1 - first)
    v = v * second + gradient * gradient * (1 - second)
    return [parameter * decay - m * step_size / (v.apply("Sqrt") + epsilon), m, v]
