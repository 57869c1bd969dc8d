"""The worker processes of `onnxfit serve`. Each is this module, run with its settings on standard input.

A worker has its own process group, so that only `serve` decides when it stops. It does so by closing that pipe, which
also happens if `serve` is killed.
"""

import logging
import os
import pickle
import signal
import subprocess
import sys
import threading
from types import TracebackType

from onnxfit.core.errors import Problem
from workers.logs import configure_logging
from workers.worker import CHECKPOINT_GRACE_SECONDS, JobWorker, WorkerSettings

_READY = "ready"
_WATCH_SECONDS = 2
_SHUTDOWN_SECONDS = CHECKPOINT_GRACE_SECONDS + 10


class EmbeddedWorkers:
    def __init__(self, settings: WorkerSettings, count: int) -> None:
        self._settings = settings
        self._count = count
        self._processes: list[subprocess.Popen[bytes]] = []
        self._closing = threading.Event()
        self._watcher = threading.Thread(target=self._replace_the_dead, daemon=True)

    def __enter__(self) -> "EmbeddedWorkers":
        self._processes += [self._start() for _ in range(self._count)]
        return self

    def _start(self) -> "subprocess.Popen[bytes]":
        command = [sys.executable, "-P", "-m", __name__]
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)
        assert process.stdin
        pickle.dump(self._settings, process.stdin)
        process.stdin.flush()
        return process

    def wait_until_ready(self) -> None:
        for process in self._processes:
            assert process.stdout
            if (answer := process.stdout.readline().decode().strip()) != _READY:
                raise Problem("worker_failed", answer or "A worker could not start; the cause is above.")
        self._watcher.start()

    def _replace_the_dead(self) -> None:
        while not self._closing.wait(_WATCH_SECONDS):
            for index, process in enumerate(self._processes):
                if process.poll() is not None:
                    logging.getLogger(__name__).warning("A worker ended (%s); starting another", process.returncode)
                    self._processes[index] = self._start()

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, at: TracebackType | None) -> None:
        self._closing.set()
        if self._watcher.is_alive():
            self._watcher.join()
        for process in self._processes:
            assert process.stdin
            process.stdin.close()
        for process in self._processes:
            try:
                process.wait(_SHUTDOWN_SECONDS)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)


def _stop_when_input_closes() -> None:
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)


def _run_worker() -> None:
    configure_logging()
    settings = pickle.load(sys.stdin.buffer)
    answer = os.fdopen(os.dup(sys.stdout.fileno()), "w", buffering=1)
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # nobody reads the pipe after the first line
    threading.Thread(target=_stop_when_input_closes, daemon=True).start()
    try:
        JobWorker(settings).run(on_ready=lambda: print(_READY, file=answer))
    except Problem as problem:
        print(problem, file=answer)


if __name__ == "__main__":
    _run_worker()
