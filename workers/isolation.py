"""Runs a function in a child process, so that a native crash costs one request or one job, and its memory comes back.

Children fork from a server that has imported the compiler but has never run a model or touched CUDA, so they start in
milliseconds. The function is named, not passed, to keep those imports out of the parent.
"""

import errno
import importlib
import logging
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

from onnxfit.errors import Problem, one_line

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["workers.preload"])
_POLL_SECONDS = 0.1


class Interrupted(Exception):
    """The parent ended the child, because it is shutting down."""


class Crash(Problem):
    """The child ended without an answer that the user could act on."""


def run_isolated(
    target: str, *arguments: object, seconds: float | None = None, interrupted: Callable[[], bool] = lambda: False
) -> Any:
    """Call `module:function`, and return its result or raise its `Problem`."""
    os.environ["PYTHONSAFEPATH"] = "1"  # a folder named `app` or `torch` in the working directory is not ours
    receiver, sender = _CONTEXT.Pipe(duplex=False)
    child = _CONTEXT.Process(target=_serve, args=(sender, target, arguments), daemon=True)
    child.start()
    sender.close()
    deadline = None if seconds is None else time.monotonic() + seconds
    try:
        while not receiver.poll(_POLL_SECONDS):
            if interrupted():
                raise Interrupted
            if deadline and time.monotonic() > deadline:
                raise Problem("timed_out", f"Checking the files took more than {seconds:g} s (`--check-seconds`).")
        result = receiver.recv()
    except EOFError:
        child.join()
        raise (Interrupted() if interrupted() else _death(child.exitcode or 0)) from None
    finally:
        child.kill()
        child.join()
        receiver.close()
    if isinstance(result, Problem):
        raise result
    return result


def _death(exit_code: int) -> Problem:
    if exit_code == -signal.SIGKILL:
        return Problem("out_of_memory", "The process was killed, most likely for memory. Try a smaller `batch_size`.")
    cause = signal.Signals(-exit_code).name if exit_code < 0 else f"exit status {exit_code}"
    return Problem("crashed", f"The process that ran the model ended with {cause}.")


def _serve(sender: Connection, target: str, arguments: tuple[object, ...]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group; the parent decides
    threading.Thread(target=_end_with_parent, daemon=True).start()
    module, _, function = target.partition(":")
    try:
        result = getattr(importlib.import_module(module), function)(*arguments)
    except Exception as error:
        result = _as_problem(error)
    sender.send(result)


def _as_problem(error: Exception) -> Problem:
    if isinstance(error, Problem):
        return error
    if isinstance(error, MemoryError) or any(words in str(error) for words in ("Failed to allocate", "bad_alloc")):
        return Problem("out_of_memory", "There is not enough memory for this. Try a smaller `batch_size`.")
    if isinstance(error, OSError) and error.errno == errno.ENOSPC:
        return Crash("disk_full", "The service's disk is full. Delete jobs or uploads, and try again.")
    logging.getLogger(__name__).error("Unexpected error in a child process", exc_info=error)
    return Crash("internal_error", f"{type(error).__name__}: {one_line(error)}")


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
