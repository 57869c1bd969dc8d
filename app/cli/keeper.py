"""Runs a command in a temporary folder until standard input closes, then ends it and removes the folder.

The pipe closes however the parent ends, also by `kill -9`, after which the parent could clean up nothing itself.
This file is run as a script, and imports only the standard library.
"""

import os
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

_SHUTDOWN_SECONDS = 30
_LONGEST_TMPDIR = 70  # multiprocessing puts a socket there, whose path has 108 bytes at most


def keep(command: list[str]) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with tempfile.TemporaryDirectory(prefix="onnxfit-", ignore_cleanup_errors=True) as folder:
        if len(os.fsencode(folder)) <= _LONGEST_TMPDIR:
            os.environ["TMPDIR"] = folder
        process = subprocess.Popen(command, cwd=folder, stdin=subprocess.DEVNULL, start_new_session=True)
        try:
            os.close(sys.stdout.fileno())  # so that the parent sees the output end when the command does
            sys.stdin.buffer.read()
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            _end(process)


def _end(process: "subprocess.Popen[bytes]") -> None:
    """Kill the command and its workers.

    Only systems without /proc get an orderly shutdown, which takes seconds to save what is about to be deleted.
    """
    groups = {process.pid}
    if sys.platform == "linux":
        os.kill(process.pid, signal.SIGSTOP)  # it must not replace the workers that are killed
        groups |= _groups_of_children(process.pid)
    else:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(_SHUTDOWN_SECONDS)
    for group in groups:
        with suppress(ProcessLookupError):
            os.killpg(group, signal.SIGKILL)
    process.wait()


def _groups_of_children(pid: int) -> set[int]:
    groups = set()
    for entry in (entry for entry in Path("/proc").iterdir() if entry.name.isdecimal()):
        with suppress(OSError, ValueError):
            _, parent, group, *_ = (entry / "stat").read_bytes().rpartition(b")")[2].split()
            if int(parent) == pid:
                groups.add(int(group))
    return groups


if __name__ == "__main__":
    keep(sys.argv[1:])
