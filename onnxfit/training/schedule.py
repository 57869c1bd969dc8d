"""The learning rates over the steps of a job."""

import math

from onnxfit.config.job import Config
from onnxfit.core.errors import Remedy


def learning_rates(config: Config, step: int, steps: int) -> tuple[float, float]:
    """Return the rate of the step with this index, from 0, and that of the head."""
    peak, head_peak = config.optimizer.rates
    return _scheduled(peak, config, step, steps), _scheduled(head_peak, config, step, steps)


def _scheduled(peak: float, config: Config, step: int, steps: int) -> float:
    warmup = config.schedule.warmup_steps
    if step < warmup:
        return peak * (step + 1) / warmup
    done = (step - warmup) / (steps - warmup)
    shares = {"constant": 1, "linear": 1 - done, "cosine": (1 + math.cos(math.pi * done)) / 2}
    return peak * shares[config.schedule.name]


def slower_rate(config: Config) -> Remedy:
    rates = config.optimizer.model_dump(include={"lr", "head_lr"}, exclude_none=True)
    lower = {key: float(f"{rate / 10:g}") for key, rate in rates.items()}
    for_head = f", and {lower['head_lr']:g} for the head" if len(set(lower.values())) > 1 else ""
    name = config.optimizer.model_dump(include={"name"}, exclude_defaults=True)  # rates alone would replace "sgd"
    return Remedy(f"Use a learning rate of {lower['lr']:g}{for_head}", {"optimizer": name | lower})


def with_rates(config: Config, rate: float, head_rate: float | None) -> Config:
    return config.model_copy(update={"optimizer": config.optimizer.with_rates(rate, head_rate)})
