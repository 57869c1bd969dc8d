"""The batch of each step. It is a function of the seed and the step alone, so a job can go on from any step."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from onnxfit.core.arrays import Array, Arrays
from onnxfit.training.plan import Plan


def batch_maker(plan: Plan) -> Callable[[int], Arrays]:
    """Steps count from 0."""
    config, rows = plan.config, len(plan.training)

    @lru_cache(maxsize=1)
    def order(epoch: int) -> Array:
        return np.random.default_rng([config.seed, epoch]).permutation(rows) if config.shuffle else np.arange(rows)

    def make(step: int) -> Arrays:
        finished, position = divmod(step, plan.steps_per_epoch)
        batch = plan.training.batch(order(finished + 1)[position * config.batch_size :][: config.batch_size])
        if plan.augmentation:
            return plan.augmentation.apply(batch, np.random.default_rng([config.seed, 0, step]))
        return batch

    return make
