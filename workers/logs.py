"""Log lines that carry the id of their request and of their job, as text or as JSON."""

import json
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime

FORMAT_VARIABLE = "ONNXFIT_LOG_FORMAT"
"""Child processes find the format here."""
_ids: ContextVar[dict[str, str] | None] = ContextVar("ids", default=None)


def current_ids() -> dict[str, str]:
    return _ids.get() or {}


@contextmanager
def logged_as(**ids: str) -> Iterator[None]:
    token = _ids.set(current_ids() | ids)
    try:
        yield
    finally:
        _ids.reset(token)


class _Text(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        fields = current_ids() | getattr(record, "fields", {})
        ids = "".join(f" {key}={value}" for key, value in fields.items())
        return f"{self.formatTime(record)} {record.levelname} {record.message}{ids}"


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        at = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        entry = {"at": at, "level": record.levelname.lower(), "logger": record.name, "message": record.getMessage()}
        trace = {"traceback": self.formatException(record.exc_info)} if record.exc_info else {}
        return json.dumps(entry | current_ids() | getattr(record, "fields", {}) | trace)


def configure_logging(style: str | None = None) -> None:
    if style:
        os.environ[FORMAT_VARIABLE] = style
    handler = logging.StreamHandler()
    handler.setFormatter(_Json() if os.environ.get(FORMAT_VARIABLE) == "json" else _Text())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    for name in ("app", "workers"):
        logging.getLogger(name).setLevel(logging.INFO)
