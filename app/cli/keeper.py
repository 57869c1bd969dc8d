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

_SHUTDOWN_SECONDS = 30


def keep(command: list[str]) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with tempfile.TemporaryDirectory(prefix="onnxfit-", ignore_cleanup_errors=True) as folder:
        process = subprocess.Popen(command, cwd=folder, stdin=subprocess.DEVNULL, start_new_session=True)
        try:
            os.close(sys.stdout.fileno())  # so that the parent sees the output end when the command does
            sys.stdin.buffer.read()
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(_SHUTDOWN_SECONDS)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


if __name__ == "__main__":
    keep(sys.argv[1:])
