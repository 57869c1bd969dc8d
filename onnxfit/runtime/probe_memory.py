"""Runs probes, whose sessions and results must not keep their working memory.

They work in the shared arena, which is emptied after each run. Without an arena, their large blocks would fragment
glibc's heap, and a probe would take up to twice the memory.
"""

from collections.abc import Callable
from copy import deepcopy
from functools import cache
from typing import Any

import numpy as np
from onnxruntime import RunOptions

from onnxfit.core.arrays import Arrays
from onnxfit.runtime.memory import trim_heap
from onnxfit.runtime.sessions import Session, identity_model, open_session, session_options


def probe_options() -> Any:
    return session_options(shares_memory=True)


def run_probe(run: Callable[[Arrays], Arrays], feeds: Arrays) -> Arrays:
    """`run` calls a session that has `probe_options`."""
    try:
        return deepcopy(run(feeds))  # a result would hold on to its whole region of the arena
    finally:
        _empty_arena()


def _empty_arena() -> None:
    """The runtime shrinks an arena only at the end of a run."""
    options = RunOptions()
    options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
    _smallest_session().run(None, {"x": np.zeros(1, np.float32)}, options)
    trim_heap()


@cache
def _smallest_session() -> Session:
    return open_session(identity_model(18), options=session_options(threads=1, shares_memory=True))
