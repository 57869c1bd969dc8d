"""Renders every error as RFC 9457 problem+json."""

import errno
import json
import logging
from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from onnxfit.config.job import config_refusal
from onnxfit.config.wording import explained
from onnxfit.core.errors import Conflict, DiskFull, NotFound, Problem, Refusal, TooLarge, Unavailable
from workers.isolation import Interrupted

MEDIA_TYPE = "application/problem+json"
_RETRY_SECONDS = 5


class ClientLeft(ClientDisconnect):
    """It sent a whole request and did not wait, as the form does when a setting changes. That is no mistake."""


class Stalled(Problem):
    """The client stopped sending its request."""


_STATUS: dict[type, int] = {
    Stalled: 408,
    NotFound: 404,
    Conflict: 409,
    TooLarge: 413,
    Refusal: 422,
    Unavailable: 503,
    DiskFull: 507,
    Problem: 500,  # a `Fault`, and whatever else does not blame the request
}


def status_of(problem: Problem) -> int:
    """Return the status of the problem's nearest class that has one."""
    return next(_STATUS[kind] for kind in type(problem).__mro__ if kind in _STATUS)


def problem_response(status: int, code: str, detail: str) -> Response:
    return _render(status, Problem(code, detail))


def _render(status: int, problem: Problem) -> Response:
    body = {"type": "about:blank", "title": HTTPStatus(status).phrase, "status": status, **problem.describe()}
    headers = {408: {"Connection": "close"}, 503: {"Retry-After": str(_RETRY_SECONDS)}}.get(status)
    return Response(json.dumps(body), status, headers, MEDIA_TYPE)


def render_error(request: Request, error: Exception) -> Response:
    """Return the answer to an error. A fault of the service is also logged, with its traceback."""
    response = _response_to(request, error)
    if response.status_code == 500:
        logging.getLogger(__name__).error("A request failed through a fault of the service", exc_info=error)
    return response


def _response_to(request: Request, error: Exception) -> Response:
    match error:
        case Problem():
            return _render(status_of(error), error)
        case RequestValidationError():
            return _render_invalid(error)
        case HTTPException(__cause__=Stalled() as stalled):  # FastAPI wraps whatever stops it from reading JSON
            return _response_to(request, stalled)
        case HTTPException():
            detail = f"{error.detail}: {request.method} {request.url.path}."
            response = problem_response(error.status_code, HTTPStatus(error.status_code).name.lower(), detail)
            response.headers.update(error.headers or {})
            return response
        case ClientLeft():  # only the log and the metrics see it, under the status that nginx uses
            return Response(status_code=499)
        case ClientDisconnect():
            return problem_response(400, "upload_incomplete", "The connection closed before the request was answered.")
        case Interrupted():
            return problem_response(503, "shutting_down", "The service is shutting down. Send the request again later.")
        case OSError(errno=errno.ENOSPC | errno.EDQUOT):
            return _response_to(request, DiskFull())
        case OSError(errno=errno.EMFILE | errno.ENFILE):
            detail = "The service has as many files and connections open as it may. Send the request again later."
            return problem_response(503, "too_many_open_files", detail)
    return problem_response(500, "internal_error", "The service failed unexpectedly. Its log has the cause.")


def _render_invalid(error: RequestValidationError) -> Response:
    errors = error.errors()
    if in_config := [item | {"loc": item["loc"][2:]} for item in errors if item["loc"][:2] == ("body", "config")]:
        return _render(422, config_refusal(in_config))
    if errors[0]["type"] == "json_invalid":
        detail = f"The body is not valid JSON: {errors[0]['ctx']['error']} at character {errors[0]['loc'][-1]}."
    elif any(isinstance(item.get("input"), bytes) for item in errors):
        detail = "The body must be JSON, sent as `application/json`."
    else:
        inside = [item | {"loc": item["loc"][1:]} for item in errors]  # without `body`, `query` or `header`
        detail = explained(inside, "The body")
    return problem_response(422, "invalid_request", detail)


def install_error_handlers(api: FastAPI) -> None:
    for kind in (Problem, RequestValidationError, HTTPException, ClientDisconnect, Interrupted):
        api.add_exception_handler(kind, render_error)
