"""Knows a failed allocation by its words, since the runtime has no error class for one."""

from collections.abc import Iterator
from contextlib import contextmanager

from onnxfit.core.errors import Problem

_WORDS = ("Failed to allocate", "bad_alloc", "out of memory", "ALLOC_FAILED", "ALLOCATION_FAILED")


def is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, MemoryError) or any(words in str(error) for words in _WORDS)


@contextmanager
def out_of_memory_explained(device: str, batch_size: int) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if isinstance(error, Problem) or not is_out_of_memory(error):
            raise
        where = "cpu" if isinstance(error, MemoryError) else device  # Python allocates only on the host
        smaller = batch_size // 2
        remedy = f"Try a `batch_size` of {smaller}, or freeze" if smaller else "Use smaller inputs, or freeze"
        detail = f"There is not enough memory on {where} for a batch of {batch_size}. {remedy} more of the model."
        raise Problem("out_of_memory", detail) from error
