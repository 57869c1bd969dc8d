"""The learning rate over the steps of a job."""

import math

from onnxfit.config.job import Config
from onnxfit.core.errors import Remedy


def learning_rate(config: Config, step: int, steps: int) -> float:
    """Return the rate of the step with this index, from 0."""
    peak = config.optimizer.lr
    warmup = config.schedule.warmup_steps
    if step < warmup:
        return peak * (step + 1) / warmup
    done = (step - warmup) / (steps - warmup)
    shares = {"constant": 1, "linear": 1 - done, "cosine": (1 + math.cos(math.pi * done)) / 2}
    return peak * shares[config.schedule.name]


def slower_rate(config: Config) -> Remedy:
    lower = config.optimizer.lr / 10
    return Remedy.setting(f"Use a learning rate of {lower:g}", "optimizer.lr", float(f"{lower:g}"))
