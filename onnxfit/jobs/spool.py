"""Keeps batches of results on disk until they are needed."""

import pickle
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from onnxfit.core.arrays import Arrays


@contextmanager
def spooled(batches: Iterable[Arrays], folder: Path) -> Iterator[Iterator[Arrays]]:
    """Compute all batches now, and give them again one at a time."""
    with tempfile.TemporaryFile(dir=folder) as file:
        count = 0
        for batch in batches:
            pickle.dump(batch, file, pickle.HIGHEST_PROTOCOL)
            count += 1
        file.seek(0)
        yield (pickle.load(file) for _ in range(count))
