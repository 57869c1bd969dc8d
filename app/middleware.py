"""What happens around every request: its id, the access check, its log line and its measurements."""

import logging
import re
import secrets
import time

from fastapi import Request
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.errors import problem_response, render_error
from app.service import Service
from workers.logs import logged_as

logger = logging.getLogger(__name__)
MAX_JSON_BYTES = 1 << 20
_UPLOADS = ("/v1/train", "/v1/models", "/v1/datasets")
_JOB_ID = re.compile(r"job_[0-9a-f]{20}")
_REQUEST_ID = re.compile(r"[\w.:-]{1,100}", re.ASCII)


class RequestMiddleware:
    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app = app
        self._service = service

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
                handler = self._service.settings.access.refusal(request) or _oversized(request) or self._app
                await handler(scope, receive, answer)
            except Exception as error:
                response = render_error(request, error)
                if not status:
                    await response(scope, receive, answer)
            self._record(request, status, location, time.monotonic() - started)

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
