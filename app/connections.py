"""Keeps clients that stall from using up the API's open files."""

import asyncio
import logging
import math
import resource
import time
from contextlib import suppress

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

_MOST_FILES = 65_536
_FILES_AN_UPLOAD = 5
"""Its socket, its folder's lock and the file, and room for as many clients again that are turned away or poll."""
_OWN_FILES = 128
_QUIET_SECONDS = 60


def allow_more_files() -> int:
    """Raise the process's limit on open files as far as it may go, and return how many uploads fit within it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _MOST_FILES if hard == resource.RLIM_INFINITY else min(hard, _MOST_FILES)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        with suppress(ValueError, OSError):  # macOS allows less than it says
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
    files = min(wanted, resource.getrlimit(resource.RLIMIT_NOFILE)[0])
    return max(1, (files - _OWN_FILES) // _FILES_AN_UPLOAD)


class FewAcceptErrors(logging.Filter):
    """With no file left to open, asyncio logs thousands of tracebacks a second. This keeps one a minute."""

    _last_at = -math.inf

    def filter(self, record: logging.LogRecord) -> bool:
        if not record.getMessage().startswith("socket.accept() out of system resource"):
            return True
        if time.monotonic() - self._last_at < _QUIET_SECONDS:
            return False
        self._last_at = time.monotonic()
        return True


def protocol_with_idle_limit(seconds: float) -> type[HttpToolsProtocol]:
    """uvicorn waits for ever for a request's headers, for the rest of a refused body, and for a reader.

    A body that a route is reading has its limit in the middleware, which can still answer.
    """

    class Protocol(HttpToolsProtocol):
        def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
            super().connection_made(transport)
            self._active_at = self.loop.time()
            self._watchdog = self.loop.call_later(seconds, self._look)

        def connection_lost(self, exc: Exception | None) -> None:
            self._watchdog.cancel()
            super().connection_lost(exc)

        def data_received(self, data: bytes) -> None:
            self._active_at = self.loop.time()
            super().data_received(data)
            if self.cycle and self.cycle.response_complete:
                # The rest of a refused body has stopped uvicorn's short timer, and no limit counts such connections.
                close = self.timeout_keep_alive_handler
                self.timeout_keep_alive_task = self.loop.call_later(self.timeout_keep_alive, close)

        def pause_writing(self) -> None:
            self._active_at = self.loop.time()
            super().pause_writing()

        def on_response_complete(self) -> None:
            self._active_at = self.loop.time()
            super().on_response_complete()

        def _look(self) -> None:
            waits_for_client = self.cycle is None or self.cycle.response_complete or self.flow.write_paused
            left = self._active_at + seconds - self.loop.time()
            if waits_for_client and left <= 0:
                self.transport.abort()
            else:
                self._watchdog = self.loop.call_later(left if left > 0 else seconds, self._look)

    return Protocol
