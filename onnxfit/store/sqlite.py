"""The database in the data folder: its connections, and the space that it takes."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, create_engine, event

from onnxfit.store.reserve import Reserve
from onnxfit.store.valid_json import ENGINE_OPTIONS

_BUSY_SECONDS = 60
_UPKEEP_BUSY_SECONDS = 2
_WORK_SECONDS = 0.5
_TURN_SECONDS = 0.15  # a writer that waits for SQLite asks again ten times a second
_INCREMENTAL = 2
_SLACK_BYTES = 1 << 18
_MOST_PAGES_AT_ONCE = 4096
_PRAGMAS = (
    "journal_mode=WAL",
    "synchronous=FULL",  # so that after a power cut no record names a checkpoint that a lost transaction had replaced
    "foreign_keys=ON",
    # These three keep the log within what the reserve can pay for.
    "wal_autocheckpoint=128",
    "journal_size_limit=1048576",
    "secure_delete=FAST",
)


def open_sqlite(path: Path) -> Engine:
    url = URL.create("sqlite", database=str(path))
    engine = create_engine(url, connect_args={"timeout": _BUSY_SECONDS}, max_overflow=-1, **ENGINE_OPTIONS)
    event.listen(engine, "connect", _configure)
    event.listen(engine, "begin", _begin)
    return engine


def _configure(connection: Any, record: object) -> None:
    connection.isolation_level = None  # transactions start in `_begin`
    if not _pragma(connection, "page_count"):  # later, it takes a VACUUM
        connection.execute("PRAGMA auto_vacuum=INCREMENTAL")
    for pragma in _PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")


def _begin(connection: Connection) -> None:
    connection.exec_driver_sql("BEGIN IMMEDIATE" if connection.get_execution_options().get("writes") else "BEGIN")


def _pragma(connection: sqlite3.Connection, name: str) -> int:
    return int(connection.execute(f"PRAGMA {name}").fetchone()[0])


class Turns:
    """Pauses a long series of writes now and then, since SQLite has no queue for the writers that wait."""

    def __init__(self) -> None:
        self._since = time.monotonic()

    def let_others_write(self) -> None:
        if time.monotonic() - self._since > _WORK_SECONDS:
            time.sleep(_TURN_SECONDS)
            self._since = time.monotonic()


@contextmanager
def _upkeep(path: Path) -> Iterator[sqlite3.Connection]:
    """Connect outside any transaction. What a busy database or a full disk prevents is left for the next time."""
    with closing(sqlite3.connect(path, _UPKEEP_BUSY_SECONDS)) as connection, suppress(sqlite3.OperationalError):
        yield connection


def make_room(path: Path, reserve: Reserve) -> None:
    """See that one more transaction fits. The log starts over, so that many in a row need no more room than one."""
    if reserve.is_needed():
        reserve.draw()
        with _upkeep(path) as connection:
            connection.execute("PRAGMA wal_checkpoint(RESTART)")
        reserve.draw()


def shrink(path: Path, reserve: Reserve) -> None:
    """Give the file's unused pages back to the disk."""
    with _upkeep(path) as connection:
        _configure(connection, None)
        page_bytes = _pragma(connection, "page_size")
        if _pragma(connection, "freelist_count") * page_bytes < _SLACK_BYTES:
            return
        if _pragma(connection, "auto_vacuum") == _INCREMENTAL:
            _drop_unused_pages(connection, page_bytes, reserve)
        else:
            _rebuild(connection, page_bytes, reserve)


def _drop_unused_pages(connection: sqlite3.Connection, page_bytes: int, reserve: Reserve) -> None:
    turns = Turns()
    while _pragma(connection, "freelist_count"):
        reserve.draw()
        # A page that moves goes through the log, with those that point to it.
        pages = min(_MOST_PAGES_AT_ONCE, 1 + reserve.free_bytes() // (4 * page_bytes))
        connection.executescript(f"PRAGMA incremental_vacuum({pages})")  # `execute` would stop after one page
        connection.execute("PRAGMA wal_checkpoint(PASSIVE)")
        turns.let_others_write()
    connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")


def _rebuild(connection: sqlite3.Connection, page_bytes: int, reserve: Reserve) -> None:
    """Copy a file from an earlier release into the form that can shrink. It holds up every writer, once."""
    unused = _pragma(connection, "freelist_count")
    used = _pragma(connection, "page_count") - unused
    needed_bytes = 2 * used * page_bytes + _SLACK_BYTES  # a temporary copy, and the log
    is_worth_it = unused > used / 10
    if is_worth_it and needed_bytes < reserve.free_bytes() + reserve.held_bytes():
        reserve.draw(needed_bytes)
        connection.executescript("PRAGMA auto_vacuum=INCREMENTAL; VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")
