"""Runs a function in a child process, so that a native crash costs one request or one job, and its memory comes back.

Children fork from a server that has imported the compiler but has never run a model or touched CUDA, so they start in
milliseconds. A parent takes the functions from `workers.in_child`, which keeps those imports out of its own process.
"""

import errno
import faulthandler
import fcntl
import logging
import math
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import TypeVar, TypeVarTuple, cast

from onnxfit.core.errors import DiskFull, Fault, Problem, Refusal, one_line
from onnxfit.runtime.memory import is_out_of_memory
from workers.logs import current_ids, logged_as
from workers.machine import private_memory

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")
logger = logging.getLogger(__name__)
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["workers.preload"])
_POLL_SECONDS = 0.1
_NICENESS = 10
_STACK_BYTES = 1 << 16


class Interrupted(Exception):
    """The parent ended the child."""


class Death(Fault):
    """The child was killed, or ended without an answer."""


@dataclass(frozen=True)
class Bounds:
    seconds: float = math.inf
    memory_bytes: float = math.inf
    time_flag: str = ""
    """The flag that sets `seconds`. It is named in the log, since only the operator can change it."""
    memory_flag: str = ""
    grace_seconds: float = 0
    """How long the child has to end by itself after SIGTERM."""


def run_isolated(
    function: Callable[[*Arguments], T],
    *arguments: *Arguments,
    bounds: Bounds | None = None,
    interrupted: Callable[[], bool] = lambda: False,
) -> T:
    """Call the function in a child process, and return its result or raise its `Problem`.

    A child that passes its bounds raises a `Refusal`, and one that fails in any unforeseen way a `Fault`.
    A child that is asked to stop, and has no result by then, raises `Interrupted`.
    """
    os.environ["PYTHONSAFEPATH"] = "1"  # a folder named `app` or `torch` in the working directory is not ours
    # Under any other name, each child would first run the parent's main module again, with all of its imports.
    sys.modules["__main__"].__spec__ = ModuleSpec("__main__", None)
    answer_reader, answer_writer = _CONTEXT.Pipe(duplex=False)
    stack_reader, stack_writer = _CONTEXT.Pipe(duplex=False)
    for_child = (answer_writer, stack_writer, function, arguments, current_ids())
    child = _CONTEXT.Process(target=_serve, args=for_child, daemon=True)
    with answer_reader, stack_reader:
        with answer_writer, stack_writer:
            child.start()
        try:
            answer = _supervise(child, answer_reader, bounds or Bounds(), interrupted)
        finally:
            child.kill()
            child.join()
        if isinstance(answer, Death):
            logger.error("%s\n%s", answer, _last_stack(stack_reader))
    if isinstance(answer, Problem | Interrupted):
        raise answer
    return cast(T, answer)


def _supervise(child: BaseProcess, answers: Connection, bounds: Bounds, interrupted: Callable[[], bool]) -> object:
    """Return the child's answer, or else the exception that says why there is none."""
    deadline = time.monotonic() + bounds.seconds
    stop_reason: Interrupted | Refusal | None = None
    while not answers.poll(_POLL_SECONDS):
        if private_memory(child.pid or 0) > bounds.memory_bytes:
            logger.warning("A process was ended at the limit that `%s` sets", bounds.memory_flag)
            limit = f"{bounds.memory_bytes / 2**30:.3g} GiB of memory"
            return Refusal("out_of_memory", f"This needs more than the {limit} that the service allows.")
        is_late = time.monotonic() > deadline
        if stop_reason:
            if is_late:
                return stop_reason
        elif is_late or interrupted():
            stop_reason = Interrupted() if interrupted() else _timed_out(bounds)
            deadline = time.monotonic() + bounds.grace_seconds
            child.terminate()
    try:
        answer = answers.recv()
    except (EOFError, OSError):
        child.join()
        if stop_reason:
            return stop_reason
        return Interrupted() if interrupted() else _death(child.exitcode or 0)
    if stop_reason and isinstance(answer, Interrupted):
        return stop_reason
    return answer


def _timed_out(bounds: Bounds) -> Refusal:
    logger.warning("A process was ended at the limit that `%s` sets", bounds.time_flag)
    return Refusal("timed_out", f"This took more than the {bounds.seconds:g} s that the service allows.")


def _death(exit_code: int) -> Death:
    if exit_code == -signal.SIGKILL:
        return Death("out_of_memory", "The process was killed with SIGKILL, as when the machine is out of memory.")
    cause = signal.Signals(-exit_code).name if exit_code < 0 else f"exit status {exit_code}"
    return Death("crashed", f"The process that ran the model ended with {cause}.")


def _last_stack(stacks: Connection) -> str:
    """Return the traceback that `faulthandler` wrote as the child crashed. SIGKILL leaves none."""
    if not stacks.poll():
        return ""
    return os.read(stacks.fileno(), _STACK_BYTES).decode(errors="replace")


def _serve(
    answers: Connection,
    stacks: Connection,
    function: Callable[..., object],
    arguments: tuple[object, ...],
    ids: dict[str, str],
) -> None:
    faulthandler.enable(stacks.fileno(), all_threads=False)  # the parent logs it, in the log's format
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group; the parent decides
    _end_with_parent()
    os.nice(_NICENESS)  # status polls and heartbeats come first
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")  # and if memory runs out, this process goes first
    with logged_as(**ids):
        try:
            answer = function(*arguments)
        except Exception as error:
            answer = _as_problem(error)
            if isinstance(answer, Fault):  # a traceback does not survive pickling
                logger.exception("Unexpected error in a child process")
    answers.send(answer)


def _as_problem(error: Exception) -> Problem | Interrupted:
    if isinstance(error, Problem | Interrupted):
        return error
    if is_out_of_memory(error):
        return Refusal("out_of_memory", "There is not enough memory for this.")
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return DiskFull()
    return Fault("internal_error", f"{type(error).__name__}: {one_line(error)}")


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
