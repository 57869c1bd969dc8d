"""An `onnxfit serve` on a free port, which ends with this process and leaves no files."""

import os
import re
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from onnxfit.core.errors import Problem

_THIS_PROGRAM = (sys.executable, "-P", "-m", "app.cli")
_KEEPER = (sys.executable, "-I", str(Path(__file__).with_name("keeper.py")))
# Any other variable could point it at the database, the files or the address of the user's real service.
_INHERITED = re.compile(r"(?!ONNXFIT_).*|ONNXFIT_(DEVICE|THREADS|(CHECK|JOB|MAX)_\w+)")


@contextmanager
def temporary_service(
    flags: Sequence[str] = (),
    *,
    program: Sequence[str] = _THIS_PROGRAM,
    variables: Mapping[str, str] | None = None,
    log: IO[bytes] | None = None,
) -> Iterator[str]:
    """Start the service, and yield its URL. Without a `log`, the service writes to standard error."""
    command = [*_KEEPER, *program, "serve", "--port", "0", "--data-dir", "data", *flags]
    environment = {name: value for name, value in os.environ.items() if _INHERITED.fullmatch(name)}
    environment |= variables or {}
    # In a session of its own, Ctrl-C does not reach it, and it can still hand over the checkpoint.
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, env=environment, start_new_session=True
    ) as keeper:
        assert keeper.stdin and keeper.stdout
        try:
            yield ready_url(line.decode(errors="replace") for line in keeper.stdout)
        finally:
            keeper.stdin.close()
            keeper.wait()


def ready_url(output: Iterator[str]) -> str:
    for line in output:
        if found := re.search(r"ready at (\S+)", line):
            return found[1]
    raise Problem("service_failed", "The service did not start; the cause is above.")
