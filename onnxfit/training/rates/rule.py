"""The rates that suit a job, from its traits. `benchmarks/default_rates.py` holds them against a grid.

An adaptive optimizer moves each weight by about the rate, whatever its gradient. So a convolution gets a share of its
weights' size, and a larger share where a normalisation takes up the change. In a stack of dense layers, as a
transformer is, the changes of all weights add up, and the rate falls with their number. A head changes its outputs by
the rate times its features.

Any other moves a weight by its gradient. Behind a normalisation that is inversely as large as the filter, so the rate
grows with the filter's square. A head's curvature is the square of its features.
"""

import math

from onnxfit.adapters.lora.adapter import Lora
from onnxfit.compiler.optimizers import optimizer_for
from onnxfit.config.job import Config
from onnxfit.config.optimizer import USUAL_BETAS
from onnxfit.training.rates.traits import Body, Features

_USUAL_BATCH = 32
_USUAL_MOMENTUM = 0.9
_USUAL_WEIGHTS = 1e7
_FINE_TUNING_STEPS = 50
_TRAINING_STEPS = 300
_MEMORIES_IN_A_JOB = 25
_USUAL_ALPHA = 16
_USUAL_RANK = 8
_LORA_SGD_FACTOR = 3
_LORA_CONVOLUTIONS = 1e-3
_SHARE_OF_A_WEIGHT = {(True, True): 0.007, (True, False): 0.0015, (False, True): 0.05, (False, False): 0.03}
"""For convolutions under an adaptive optimizer, by whether they are pretrained and whether they are normalised."""


def body_rate(config: Config, body: Body, steps: int, factor: float = 1) -> float:
    """`factor` is the objective's, for pretrained layers under an adaptive optimizer."""
    is_adaptive = optimizer_for(config.optimizer).is_adaptive
    rate = _adaptive_rate(body) if is_adaptive else _gradient_rate(body) * _for_momentum(config)
    usual_steps = _FINE_TUNING_STEPS if body.is_pretrained else _TRAINING_STEPS
    rate *= _for_batch(config) * _within((usual_steps / steps) ** 0.25, 0.4, 1)
    if is_adaptive and body.is_pretrained:
        return min(rate * factor, max(rate, 3e-3))
    return rate


def lora_rate(config: Config, lora: Lora, body: Body, steps: int) -> float:
    """`body` has the layers that get an update. A step changes their weights by far less than it changes A and B."""
    if not optimizer_for(config.optimizer).is_adaptive:  # the curvature grows with the squared scale and the rank
        stiffness = (lora.alpha**2 / lora.rank) / (_USUAL_ALPHA**2 / _USUAL_RANK)
        rate = _gradient_rate(body) * _LORA_SGD_FACTOR / stiffness * _for_momentum(config)
    else:
        rate = _within(3e-3 * (_USUAL_WEIGHTS / body.weights) ** 0.75, 3e-4, 3e-3)
        rate = min(rate, _LORA_CONVOLUTIONS) if body.is_convolutional else rate
        rate *= math.sqrt(_USUAL_ALPHA / lora.alpha)
    return rate * _for_batch(config) * _within((_FINE_TUNING_STEPS / steps) ** 0.25, 0.4, 1)


def head_rate(config: Config, features: Features, steps: int, is_alone: bool) -> float:
    """Return the rate of a head that has yet to learn. Above a body that learns too, it must leave that some work."""
    if optimizer_for(config.optimizer).is_adaptive:
        rate = _within(0.1 / features.norm * min(1, math.sqrt(512 / features.count)), 1e-9, 0.1)
    else:
        rate = _within(10 / features.norm**2, 1e-15, 10) * _for_momentum(config)
    alone = 3 if is_alone else 1
    return rate * alone * _for_batch(config) * _within((_FINE_TUNING_STEPS / steps) ** 0.5, 0.1, 1)


def betas_under_a_new_head(body: Body, steps: int) -> tuple[float, float]:
    """A new head changes quickly, and so do the gradients below it. In a short job, ten steps' mean lags too far."""
    first, second = USUAL_BETAS
    if body.is_pretrained and not body.is_convolutional:
        first = round(_within(1 - _MEMORIES_IN_A_JOB / steps, 0.5, first), 2)
    return first, second


def _adaptive_rate(body: Body) -> float:
    if not body.weights:  # only biases, scales or tables
        return 3e-3
    if body.is_convolutional:
        share = _SHARE_OF_A_WEIGHT[body.is_pretrained, body.is_normalised]
        return _within(share * body.typical_weight, 1e-5, 3e-3)
    rate = 2e-4 * (_USUAL_WEIGHTS / body.weights) ** 0.75
    return _within(rate, 1e-5, 1e-3) if body.is_pretrained else _within(3 * rate, 1e-4, 3e-3)


def _gradient_rate(body: Body) -> float:
    if not body.is_pretrained or not body.weights:
        return 0.01 if body.is_convolutional else 0.03
    if body.is_convolutional:
        return _within(2e-3 * body.typical_filter**2, 1e-3, 0.1) if body.is_normalised else 1e-3
    return _within(3e-3 * (_USUAL_WEIGHTS / body.weights) ** 0.75, 5e-4, 0.01)


def _for_momentum(config: Config) -> float:
    """Momentum lengthens a step by 1 / (1 − momentum). Without it a rate that much higher would be unstable."""
    ratio = (1 - (config.optimizer.momentum or 0)) / (1 - _USUAL_MOMENTUM)
    return min(ratio, math.sqrt(ratio))


def _for_batch(config: Config) -> float:
    return _within(math.sqrt(config.batch_size / _USUAL_BATCH), 0.25, 2)


def _within(value: float, least: float, most: float) -> float:
    return min(max(value, least), most)
