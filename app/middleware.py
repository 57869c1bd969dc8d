"""What happens around every request: its id, the access check, its log line and its measurements."""

import logging
import re
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager

import anyio
from fastapi import Request, Response
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.errors import Stalled, problem_response, render_error
from app.service import Service
from onnxfit.core.errors import Unavailable
from workers.logs import logged_as

logger = logging.getLogger(__name__)
MAX_JSON_BYTES = 1 << 20
_UPLOADS = ("/v1/train", "/v1/train/sweep", "/v1/models", "/v1/datasets")
_JOB_ID = re.compile(r"job_[0-9a-f]{20}")
_REQUEST_ID = re.compile(r"[\w.:-]{1,100}", re.ASCII)


class RequestMiddleware:
    def __init__(self, app: ASGIApp, service: Service, max_uploads: int) -> None:
        self._app = _with_range_problems(app)
        self._service = service
        self._max_uploads = max_uploads
        self._uploads = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        request = Request(scope)
        started = time.monotonic()
        given = request.headers.get("x-request-id", "")
        request_id = given if _REQUEST_ID.fullmatch(given) else f"req_{secrets.token_hex(8)}"
        status = 0
        location = ""

        async def answer(message: Message) -> None:
            nonlocal status, location
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update({"X-Request-Id": request_id, "X-Content-Type-Options": "nosniff"})
                status = message["status"]
                location = headers.get("location", "")
            await send(message)

        with logged_as(request_id=request_id):
            try:
                handler = self._service.settings.access.refusal(request) or _oversized(request)
                if handler:
                    await handler(scope, receive, answer)
                else:
                    with self._counted(request):
                        await self._app(scope, _impatient(receive, self._service.settings.idle_seconds), answer)
            except Exception as error:
                response = render_error(request, error)
                if not status:
                    await response(scope, receive, answer)
            self._record(request, status, location, time.monotonic() - started)

    @contextmanager
    def _counted(self, request: Request) -> Iterator[None]:
        """Turn an upload away before its body is read, if there is no room for it."""
        if request.method != "POST" or request.scope["path"] not in _UPLOADS:
            yield
            return
        self._service.checks.refuse_if_full()
        if self._uploads >= self._max_uploads:
            detail = f"{self._uploads} uploads are under way, as many as the service's limit on open files allows."
            raise Unavailable("too_many_uploads", f"{detail} Send the request again later.")
        self._uploads += 1
        try:
            yield
        finally:
            self._uploads -= 1

    def _record(self, request: Request, status: int, location: str, seconds: float) -> None:
        route = getattr(request.scope.get("route"), "path", None)
        self._service.measurements.count_request(request.method if route else "", route or "", status, seconds)
        if status >= 400 or request.method not in ("GET", "HEAD"):  # polls would drown the rest
            path = request.scope["raw_path"].decode("ascii", "replace")
            fields: dict[str, object] = {"status": status, "seconds": round(seconds, 3)}
            if job_id := _JOB_ID.search(path + location):
                fields["job_id"] = job_id[0]
            logger.info("%s %s", request.method, path, extra={"fields": fields})


def _oversized(request: Request) -> ASGIApp | None:
    """Refuse a large body unless it is an upload, since any other is read into memory."""
    if request.scope["path"] in _UPLOADS:
        return None
    if "transfer-encoding" in request.headers:
        return problem_response(411, "length_required", "Send this request with a Content-Length header.")
    if int(request.headers.get("content-length", 0)) > MAX_JSON_BYTES:
        return problem_response(413, "upload_too_large", f"A JSON body may have {MAX_JSON_BYTES >> 20} MiB.")
    return None


def _impatient(receive: Receive, seconds: float) -> Receive:
    """Limit the wait for each piece of a request's body. After the last, a route only waits for its client to go."""
    has_more = True

    async def receive_in_time() -> Message:
        nonlocal has_more
        with anyio.move_on_after(seconds if has_more else None):
            message = await receive()
            has_more = message.get("more_body", False)
            return message
        raise Stalled("upload_stalled", f"Nothing of the request came for {seconds:g} s. Send it again.")

    return receive_in_time


def _with_range_problems(app: ASGIApp) -> ASGIApp:
    """Starlette answers a bad `Range` by itself, in plain text."""

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        is_replaced = False

        async def answer(message: Message) -> None:
            nonlocal is_replaced
            if message["type"] == "http.response.start" and (problem := _range_problem(message)):
                is_replaced = True
                await problem(scope, receive, send)
            elif not is_replaced:
                await send(message)

        await app(scope, receive, answer)

    return serve


def _range_problem(start: Message) -> Response | None:
    headers = Headers(raw=start["headers"])
    if start["status"] not in (400, 416) or not headers.get("content-type", "").startswith("text/plain"):
        return None
    if start["status"] == 400:
        return problem_response(400, "invalid_range", "The `Range` header is malformed. One example is `bytes=0-99`.")
    size = headers["content-range"].rpartition("/")[2]
    response = problem_response(416, "range_not_satisfiable", f"The `Range` lies beyond the file's {size} bytes.")
    response.headers["Content-Range"] = headers["content-range"]
    return response
