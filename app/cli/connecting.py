"""Gives a command its client: of the service at `--url`, or of a temporary one."""

import logging
import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO

from app.cli.following import JobEnded
from app.cli.temporary import temporary_service
from app.cli.terminal import err, note, warn
from onnxfit.client import Client, ClientError
from onnxfit.core.errors import Problem

_LOG_LINES = 30
_TEMPORARY_RETRY_SECONDS = 5  # nobody would start it again
_OF_THE_SERVICE = ("service_failed", "unreachable", "internal_error", "crashed", "worker_lost")


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        warn(record.getMessage())


def remote_client(url: str | None, api_key: str | None) -> Client:
    logger = logging.getLogger("onnxfit.client")
    logger.handlers = [_Warnings()]
    logger.propagate = False
    return Client(url, api_key=api_key)


@contextmanager
def any_client(url: str | None, api_key: str | None, device: object = None) -> Iterator[Client]:
    with remote_client(url, api_key) if url else _temporary_client(device) as client:
        yield client


@contextmanager
def _temporary_client(device: object) -> Iterator[Client]:
    key = secrets.token_hex(16)  # other users of this machine can reach the port
    variables = {"ONNXFIT_API_KEYS": key}
    if device in ("cpu", "cuda") and not os.environ.get("ONNXFIT_DEVICE", "").startswith(str(device)):
        variables["ONNXFIT_DEVICE"] = str(device)
    with tempfile.TemporaryFile("a+b") as log, ExitStack() as stack:
        try:
            with err.status("Starting a temporary service"):
                url = stack.enter_context(temporary_service(variables=variables, log=log))
            yield stack.enter_context(Client(url, api_key=key, retry_seconds=_TEMPORARY_RETRY_SECONDS))
        except JobEnded as ended:
            if ended.job.error and ended.job.error.code in _OF_THE_SERVICE:
                _show(log)
            raise
        except (Problem, ClientError) as problem:
            if problem.code in _OF_THE_SERVICE:
                _show(log)
            if problem.code == "unreachable":
                raise Problem("service_failed", "The temporary service stopped. Is there enough memory?") from problem
            raise


def _show(log: IO[bytes]) -> None:
    log.seek(0)
    for line in log.read().decode(errors="replace").splitlines()[-_LOG_LINES:]:
        note(line)
