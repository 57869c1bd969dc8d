"""Replays a graph's kernels as one CUDA graph, once that has given what the ordinary run gives.

The runtime refuses to capture a graph that has a node on the CPU. It captures in a session's first call, which runs the
graph several times. A capture may also keep a value that should change, so the comparison is made on the next inputs.
"""

import os
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import onnx

from onnxfit.core.arrays import Array
from onnxfit.engines.buffers import BoundGraph, Buffer
from onnxfit.runtime.errors import RUNTIME_ERRORS
from onnxfit.runtime.sessions import Device

Run = Callable[[], None]

_TOLERANCE = 1e-3
"""Of what a run changes in a tensor. A GPU sums in no fixed order."""
_NOISE = 1e-4
"""Of the median change, since dropout's counters change by millions. A gradient of zero consists of rounding errors."""


def bound_run(
    graph: onnx.ModelProto, buffers: Mapping[str, Buffer], device: Device, shares_memory: bool = False
) -> Run:
    """Return the quickest way to run the graph on these buffers, again and again."""
    ordinary = BoundGraph(graph, buffers, device, shares_memory)
    if device.kind != "cuda" or os.environ.get("ONNXFIT_CUDA_GRAPHS") == "0":
        return ordinary.run
    return CheckedReplay(ordinary.run, lambda: BoundGraph(graph, buffers, device, captures=True).run, ordinary.written)


class CheckedReplay:
    """The first two calls always leave what the ordinary run gives."""

    def __init__(self, ordinary: Run, open_replay: Callable[[], Run], written: Sequence[Buffer]) -> None:
        self._written = written
        self._next: Run = lambda: self._capture(ordinary, open_replay)

    def __call__(self) -> None:
        self._next()

    def _capture(self, ordinary: Run, open_replay: Callable[[], Run]) -> None:
        self._next = ordinary
        ordinary()
        results = self._read()
        try:
            replay = open_replay()
            replay()
        except RUNTIME_ERRORS:
            return
        finally:
            self._write(results)
        self._next = lambda: self._compare(ordinary, replay)

    def _compare(self, ordinary: Run, replay: Run) -> None:
        before = self._read()
        replay()
        replayed = self._read()
        self._write(before)
        ordinary()
        self._next = replay if _agree(before, self._read(), replayed) else ordinary

    def _read(self) -> list[Array]:
        return [buffer.read().copy() for buffer in self._written]

    def _write(self, arrays: Sequence[Array]) -> None:
        for buffer, array in zip(self._written, arrays, strict=True):
            buffer.write(array)


def _agree(before: Sequence[Array], expected: Sequence[Array], found: Sequence[Array]) -> bool:
    changes = np.array([np.linalg.norm(new - old) for old, new in zip(before, expected, strict=True)])
    errors = np.array([np.linalg.norm(a - b) for a, b in zip(expected, found, strict=True)])
    return bool((errors <= _TOLERANCE * changes + _NOISE * np.median(changes)).all())
