"""Recognises and explains a failed allocation, and gives free memory back to the system."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

from onnxfit.core.errors import Problem

# The runtime has no error class for a failed allocation.
_WORDS = ("Failed to allocate", "bad_alloc", "out of memory", "ALLOC_FAILED", "ALLOCATION_FAILED")


def is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, MemoryError) or any(words in str(error) for words in _WORDS)


@contextmanager
def out_of_memory_explained(device: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if isinstance(error, Problem) or not is_out_of_memory(error):
            raise
        where = "cpu" if isinstance(error, MemoryError) else device  # Python allocates only on the host.
        raise Problem("out_of_memory", f"There is not enough memory on {where}.") from error


def trim_heap() -> None:
    """Return freed memory to the system. By itself, glibc keeps all that lies below a block that is still in use."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
