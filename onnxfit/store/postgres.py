"""Connections to PostgreSQL that give up on a silent server.

A server that is paused still has its kernel acknowledge every packet. So neither TCP's timeouts nor the server's own
ever end the wait.
"""

import time
from collections.abc import Generator
from typing import Any

import psycopg
from sqlalchemy import Engine, create_engine, event, exc, make_url

from onnxfit.core.errors import Problem
from onnxfit.store.valid_json import ENGINE_OPTIONS

_PING_SECONDS = 3
_STATEMENT_SECONDS = 20
"""Longer than a paused process can keep the write lock."""
_POOL = {"pool_size": 20, "max_overflow": 10, "pool_use_lifo": True}  # connecting takes longer than ten polls
_OPTIONS = {
    "connect_timeout": 5,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 30_000,
    # A process that is paused in a write must not keep the lock.
    "options": "-c idle_in_transaction_session_timeout=10s",
}


class _Connection(psycopg.Connection[Any]):
    silence_seconds: float = _STATEMENT_SECONDS

    def wait(self, gen: Generator[Any, Any, Any], *arguments: Any, **options: Any) -> Any:
        return super().wait(self._until_silent(gen), *arguments, **options)

    def _until_silent(self, exchange: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """Pass on one of psycopg's exchanges, which is told ten times a second whether its socket is ready."""
        heard_at = time.monotonic()
        try:
            awaited = next(exchange)
            while True:
                is_ready = yield awaited
                if is_ready:
                    heard_at = time.monotonic()
                elif time.monotonic() - heard_at > self.silence_seconds:
                    self.close()
                    raise psycopg.OperationalError(f"the server has not answered for {self.silence_seconds:g} s")
                awaited = exchange.send(is_ready)
        except StopIteration as end:
            return end.value


def open_postgres(text: str) -> Engine:
    try:
        url = make_url(text)
    except (exc.ArgumentError, ValueError):
        url = None
    if url is None or not url.drivername.startswith("postgres"):
        raise Problem("invalid_setting", "`--database-url` must look like postgresql://USER:PASSWORD@HOST/DATABASE.")
    options = {key: value for key, value in _OPTIONS.items() if key not in url.query}
    url = url.set(drivername="postgresql+psycopg")
    engine = create_engine(url, connect_args=options, pool_pre_ping=True, **_POOL, **ENGINE_OPTIONS)
    event.listen(engine, "do_connect", _connect)
    # The pool pings a connection between these two events.
    event.listen(engine, "checkin", lambda connection, *_: allow_silence(connection, _PING_SECONDS))
    event.listen(engine, "checkout", lambda connection, *_: allow_silence(connection, _STATEMENT_SECONDS))
    return engine


def _connect(dialect: object, record: object, arguments: list[Any], options: dict[str, Any]) -> _Connection:
    return _Connection.connect(*arguments, **options)


def allow_silence(connection: object, seconds: float) -> None:
    if isinstance(connection, _Connection):  # the pool passes None for one that it has dropped
        connection.silence_seconds = seconds
