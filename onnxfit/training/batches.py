"""The batch of each step. It is a function of the seed and the step alone, so a job can go on from any step."""

from collections.abc import Callable, Iterator
from functools import lru_cache

import numpy as np

from onnxfit.config.job import Config
from onnxfit.core.arrays import Array, Arrays
from onnxfit.data.examples import Examples
from onnxfit.objectives.objective import ROW_MASK
from onnxfit.training.setup import Setup


def batch_maker(setup: Setup) -> Callable[[int], Arrays]:
    """Steps count from 0."""
    config = setup.config

    @lru_cache(maxsize=1)
    def order(epoch: int) -> Array:
        return epoch_order(config, setup.training, epoch)

    def make(step: int) -> Arrays:
        finished_epochs, position = divmod(step, setup.steps_per_epoch)
        start = position * config.batch_size
        indices = order(finished_epochs + 1)[start : start + config.batch_size]
        return setup.objective.training_batch(setup.training, indices, step_rng(config, step))

    return make


def epoch_order(config: Config, examples: Examples, epoch: int) -> Array:
    """Epochs count from 1."""
    if not config.shuffle:
        return np.arange(len(examples))
    return examples.epoch_order(np.random.default_rng([config.seed, epoch]), config.batch_size)


def step_rng(config: Config, step: int) -> np.random.Generator:
    return np.random.default_rng([config.seed, 0, step])


def passes(setup: Setup, batch: Arrays) -> Iterator[Arrays]:
    """Cut a step's batch into passes of one shape. The last is filled up with the first rows, which its mask hides."""
    if not setup.accumulates(batch):
        yield batch
        return
    size = setup.rows_a_pass(batch)
    rows = len(next(iter(batch.values())))
    batch = setup.objective.for_passes(batch)
    for start in range(0, rows, size):
        positions = np.arange(start, start + size)
        mask = (positions < rows).astype(np.float32)
        yield {name: array[positions % rows] for name, array in batch.items()} | {ROW_MASK: mask}
