"""Runs a function in a child process, so that a native crash costs one request or one job, and its memory comes back.

Children fork from a server that has imported the compiler but has never run a model or touched CUDA, so they start in
milliseconds. The function is named, not passed, to keep those imports out of the parent.
"""

import errno
import fcntl
import importlib
import logging
import math
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

from onnxfit.core.errors import DiskFull, Problem, one_line
from onnxfit.runtime.memory import is_out_of_memory
from workers.logs import current_ids, logged_as
from workers.machine import private_memory

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["workers.preload"])
_POLL_SECONDS = 0.1
_NICENESS = 10


class Interrupted(Exception):
    """The parent ended the child."""


class Crash(Problem):
    """The child ended without an answer that the user could act on."""


class Death(Problem):
    """The child was killed, or ended without a word."""


@dataclass(frozen=True)
class Bounds:
    seconds: float = math.inf
    memory_bytes: float = math.inf
    flags: tuple[str, str] = ("", "")
    """Those that set the two, for messages."""
    grace_seconds: float = 0
    """How long the child has to end by itself after SIGTERM."""


def run_isolated(
    target: str, *arguments: object, bounds: Bounds | None = None, interrupted: Callable[[], bool] = lambda: False
) -> Any:
    """Call `module:function`, and return its result or raise its `Problem`.

    A child that is asked to stop, and has no result by then, raises `Interrupted`.
    """
    os.environ["PYTHONSAFEPATH"] = "1"  # a folder named `app` or `torch` in the working directory is not ours
    receiver, sender = _CONTEXT.Pipe(duplex=False)
    child = _CONTEXT.Process(target=_serve, args=(sender, target, arguments, current_ids()), daemon=True)
    child.start()
    sender.close()
    try:
        result = _supervise(child, receiver, bounds or Bounds(), interrupted)
    finally:
        child.kill()
        child.join()
        receiver.close()
    if isinstance(result, Problem | Interrupted):
        raise result
    return result


def _supervise(child: BaseProcess, receiver: Connection, bounds: Bounds, interrupted: Callable[[], bool]) -> Any:
    deadline, stop = time.monotonic() + bounds.seconds, None
    while not receiver.poll(_POLL_SECONDS):
        if private_memory(child.pid or 0) > bounds.memory_bytes:
            limit = f"{bounds.memory_bytes / 2**30:.3g} GiB of memory (`{bounds.flags[1]}`)"
            return Problem("out_of_memory", f"This needs more than {limit}. A smaller `batch_size` needs less.")
        if stop and time.monotonic() > deadline:
            return stop
        if not stop and (interrupted() or time.monotonic() > deadline):
            late = Problem("timed_out", f"This took more than {bounds.seconds:g} s (`{bounds.flags[0]}`).")
            stop, deadline = Interrupted() if interrupted() else late, time.monotonic() + bounds.grace_seconds
            child.terminate()
    try:
        result = receiver.recv()
    except (EOFError, OSError):
        child.join()
        return stop or (Interrupted() if interrupted() else _death(child.exitcode or 0))
    return stop if stop and isinstance(result, Interrupted) else result


def _death(exit_code: int) -> Death:
    if exit_code == -signal.SIGKILL:
        detail = (
            "The process was killed with SIGKILL, as when the machine is out of memory. Try a smaller `batch_size`."
        )
        return Death("out_of_memory", detail)
    cause = signal.Signals(-exit_code).name if exit_code < 0 else f"exit status {exit_code}"
    return Death("crashed", f"The process that ran the model ended with {cause}.")


def _serve(sender: Connection, target: str, arguments: tuple[object, ...], ids: dict[str, str]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group; the parent decides
    _end_with_parent()
    os.nice(_NICENESS)  # status polls and heartbeats come first
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")  # and if memory runs out, this process goes first
    module, _, function = target.partition(":")
    with logged_as(**ids):
        try:
            result = getattr(importlib.import_module(module), function)(*arguments)
        except Exception as error:
            result = _as_problem(error)
    sender.send(result)


def _as_problem(error: Exception) -> Problem | Interrupted:
    if isinstance(error, Problem | Interrupted):
        return error
    if is_out_of_memory(error):
        return Problem("out_of_memory", "There is not enough memory for this. Try a smaller `batch_size`.")
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return DiskFull()
    logging.getLogger(__name__).error("Unexpected error in a child process", exc_info=error)
    return Crash("internal_error", f"{type(error).__name__}: {one_line(error)}")


def _end_with_parent() -> None:
    """When the parent's end of their pipe closes, Linux ends this process with SIGIO, even inside a native call."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    fcntl.fcntl(parent.sentinel, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(parent.sentinel, fcntl.F_SETFL, fcntl.fcntl(parent.sentinel, fcntl.F_GETFL) | os.O_ASYNC)

    def watch() -> None:  # for other systems, and for a parent that is gone already
        parent.join()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
