"""Turns whatever a user can cause into one message and an exit code."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

import typer

from app.cli.remedies import show_remedies
from app.cli.terminal import err, note, plain, print_json
from onnxfit.client import ClientError, JobError, SweepError
from onnxfit.core.errors import Problem


class ExitCode(IntEnum):
    OTHER = 1
    USAGE = 2
    REFUSED = 3
    JOB_FAILED = 4
    JOB_CANCELLED = 5
    UNAVAILABLE = 6
    UNAUTHORIZED = 7
    INTERRUPTED = 130


class UsageError(Problem):
    """The command cannot be carried out as it was typed."""


_ON_THIS_SIDE = ("invalid_url", "invalid_api_key", "invalid_file", "invalid_usage", "missing_model_data")


@contextmanager
def reported(as_json: bool) -> Iterator[None]:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # `timeout` and batch systems get a checkpoint too
    try:
        yield
    except BrokenPipeError:
        raise
    except (ClientError, Problem, OSError, KeyboardInterrupt) as error:
        problem = _as_problem(error)
        heading = plain("Stopped:") if problem.code == "interrupted" else plain("Error:", "bold red")
        note(heading, _explained(problem))
        show_remedies(problem, to=err)
        if as_json:
            print_json({"error": _as_json(problem)})
        raise typer.Exit(exit_code(error)) from None


def exit_code(error: BaseException) -> ExitCode:
    match error:
        case KeyboardInterrupt():
            return ExitCode.INTERRUPTED
        case JobError() | SweepError():
            return ExitCode.JOB_CANCELLED if error.code == "cancelled" else ExitCode.JOB_FAILED
        case UsageError() | OSError():
            return ExitCode.USAGE
        case ClientError(status=None) if error.code in _ON_THIS_SIDE:
            return ExitCode.USAGE
        case ClientError(status=401 | 403):
            return ExitCode.UNAUTHORIZED
        case (
            ClientError(code="unreachable" | "download_failed" | "unexpected_response" | "no_worker")
            | ClientError(status=503)
        ):
            return ExitCode.UNAVAILABLE
        case ClientError(status=int(status)) if status < 500:
            return ExitCode.REFUSED
    return ExitCode.OTHER


def _as_problem(error: ClientError | Problem | OSError | KeyboardInterrupt) -> ClientError:
    match error:
        case ClientError():
            return error
        case Problem():
            return ClientError(error.code, error.detail)
        case FileExistsError():
            detail = f"{error.filename!r} exists already. Pass --force to replace it, or choose another --output."
            return ClientError("file_exists", detail)
        case OSError():
            where = f": {error.filename!r}" if error.filename else ""
            return ClientError("file_error", f"{error.strerror or error}{where}.")
    return ClientError("interrupted", "The command was interrupted.")


def _explained(problem: ClientError) -> str:
    if problem.status == 401:
        return "The service needs a valid API key. Set ONNXFIT_API_KEY, or pass --api-key."
    if problem.code == "unreachable":
        return f"{problem.detail} Check --url, or start a service with `onnxfit serve`."
    if problem.code == "not_found":  # of a route: a job that is missing has a code of its own
        return f"{problem.detail} Check --url."
    if problem.code == "missing_model_data":
        return f"{problem.detail} The flag for a single file is --model-data FILE."
    return problem.detail


def _as_json(problem: ClientError) -> dict[str, object]:
    return {
        "code": problem.code,
        "detail": problem.detail,
        "status": problem.status,
        "remedies": [remedy.model_dump() for remedy in problem.remedies],
        "setting": problem.setting,
        "upload": problem.upload,
    }
