"""Recognises and explains a failed allocation, and gives free memory back to the system."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

from onnxfit.core.errors import Problem, Remedy

# The runtime has no error class for a failed allocation.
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
        where = "cpu" if isinstance(error, MemoryError) else device  # Python allocates only on the host.
        raise _out_of_memory(where, batch_size) from error


def _out_of_memory(device: str, batch_size: int) -> Problem:
    cause = f"There is not enough memory on {device} for a batch of {batch_size}."
    smaller = batch_size // 2
    if not smaller:
        return Problem("out_of_memory", f"{cause} Use smaller inputs, or freeze more of the model.")
    detail = f"{cause} Try a `batch_size` of {smaller}, or freeze more of the model."
    remedy = Remedy.setting(f"Use batches of {smaller}", "batch_size", smaller)
    return Problem("out_of_memory", detail, remedies=[remedy], setting="batch_size")


def trim_heap() -> None:
    """Return freed memory to the system. By itself, glibc keeps all that lies below a block that is still in use."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
