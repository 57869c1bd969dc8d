"""Text as numbers, since the engines take only numeric tensors.

A text's number depends on nothing but the text. So a dataset's cells and a graph's categories agree without a shared
table, and a text that the graph does not know equals none of its categories.
"""

import hashlib
from collections.abc import Iterable

import numpy as np

from onnxfit.core.arrays import Array


def decoded(text: str | bytes) -> str:
    return text.decode(errors="replace") if isinstance(text, bytes) else text


def numbers_of(texts: Iterable[str | bytes]) -> Array:
    """Return a 64-bit hash of each text."""
    digests = [hashlib.blake2b(decoded(text).encode(errors="replace"), digest_size=8).digest() for text in texts]
    return np.frombuffer(b"".join(digests), "<i8").astype(np.int64)
