"""Prepares the next batches in a second process while the step runs.

A thread would not do: the on-device API holds Python's lock for the whole step.
"""

import mmap
import os
import signal
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from statistics import median
from timeit import timeit

import numpy as np

from onnxfit.core.arrays import Arrays

QUICK_SECONDS = 0.0005
"""A batch that is made more quickly is not worth waking a second process, which holds up the step's threads."""
_TIMED_BATCHES = 3
_SLOTS = 2


@contextmanager
def prefetched(make_batch: Callable[[int], Arrays], steps: range) -> Iterator[Iterator[Arrays]]:
    """Give the batches of these steps. Each is valid until the next one is asked for.

    Enter this before the engine opens, or the second process keeps a copy of the engine's memory.
    """
    seconds = [timeit(partial(make_batch, step), number=1) for step in steps[:_TIMED_BATCHES]]
    if len(steps) <= _TIMED_BATCHES or median(seconds) < QUICK_SECONDS:
        yield map(make_batch, steps)
        return
    example = make_batch(steps[0])
    slots = [_shared_like(example) for _ in range(_SLOTS)]
    filled_in, filled_out = os.pipe()
    freed_in, freed_out = os.pipe()
    with warnings.catch_warnings(action="ignore"):  # It warns of other threads, whose locks the child never takes.
        child = os.fork()
    if child == 0:
        try:
            os.close(freed_out)  # The pipe must end when the parent dies.
            for count, step in enumerate(steps):
                if count >= _SLOTS and not os.read(freed_in, 1):
                    break
                for name, array in make_batch(step).items():
                    slots[count % _SLOTS][name][...] = array
                os.write(filled_out, b".")
        finally:
            os._exit(0)
    os.close(filled_out)

    def batches() -> Iterator[Arrays]:
        for count, step in enumerate(steps):
            if os.read(filled_in, 1):
                yield slots[count % _SLOTS]
                os.write(freed_out, b".")
            else:  # The child has ended. If the data is the cause, the error shows here.
                yield make_batch(step)

    try:
        yield batches()
    finally:
        with suppress(ProcessLookupError):
            os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
        for descriptor in (filled_in, freed_in, freed_out):
            os.close(descriptor)


def _shared_like(batch: Arrays) -> Arrays:
    """Return empty arrays of the same shapes, in memory that a forked child shares."""
    return {
        name: np.ndarray(array.shape, array.dtype, mmap.mmap(-1, max(1, array.nbytes))) for name, array in batch.items()
    }
