"""Opens SQLite or PostgreSQL, and brings it to the current schema."""

import fcntl
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, create_engine, event, exc, func, make_url, select
from sqlalchemy.orm import Session

from onnxfit.core.errors import DiskFull, Problem, Unavailable, one_line
from onnxfit.store.records import now

MIGRATIONS = Path(__file__).with_name("migrations")
_BUSY_SECONDS = 60
_WRITE_LOCK = 0x6F6E6E78
_POSTGRES_FULL = "53100"
_POOL = {"pool_size": 20, "max_overflow": 10, "pool_use_lifo": True}  # connecting takes longer than ten polls
_POSTGRES = {
    "connect_timeout": 5,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 30_000,
    # A process that is paused in a write must not keep the lock.
    "options": "-c idle_in_transaction_session_timeout=10s",
}


class Database:
    def __init__(self, folder: Path, url: str | None) -> None:
        self._lock_file = folder / "onnxfit.lock"
        self.engine = _postgres(url) if url else _sqlite(folder / "onnxfit.db")
        self._is_shared = bool(url)
        # In PostgreSQL a transaction would give a reader nothing but two more round trips.
        self._reader = self.engine.execution_options(isolation_level="AUTOCOMMIT") if url else self.engine
        self._writer = self.engine.execution_options(writes=True)

    def migrate(self) -> None:
        from alembic import command, config, util  # slow to import, and not needed by a job's process

        settings = config.Config()
        settings.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
        with self._lock_file.open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # turning SQLite's WAL on does not wait for other processes
            with self.write() as session:
                settings.attributes["connection"] = session.connection()
                try:
                    command.upgrade(settings, "head")
                except util.CommandError as error:
                    detail = f"The database is from a newer onnxfit ({error}). Upgrade this one."
                    raise Problem("database_too_new", detail) from error

    @contextmanager
    def read(self) -> Iterator[Session]:
        with _outages_named(), Session(self._reader, expire_on_commit=False) as session:
            yield session

    @contextmanager
    def write(self) -> Iterator[Session]:
        """Open a transaction that excludes every other writer from its start, so what it reads stays true."""
        with _outages_named(), Session(self._writer, expire_on_commit=False) as session, session.begin():
            session.connection()
            if self._is_shared:
                session.execute(select(func.pg_advisory_xact_lock(_WRITE_LOCK)))
            yield session

    def clock(self, session: Session) -> datetime:
        """Return the database's time, since the clocks of the machines that share it may disagree."""
        return session.execute(select(func.clock_timestamp())).scalar_one() if self._is_shared else now()

    def check(self) -> None:
        with self.read() as session:
            session.execute(select(1))


@contextmanager
def _outages_named() -> Iterator[None]:
    try:
        yield
    except exc.TimeoutError as error:
        raise Unavailable("database_unavailable", "The database is too busy. Try again.") from error
    except exc.DBAPIError as error:
        code = getattr(error.orig, "sqlite_errorcode", None) or getattr(error.orig, "sqlstate", None)
        if code in (sqlite3.SQLITE_FULL, _POSTGRES_FULL):
            raise DiskFull from error
        if isinstance(error, exc.OperationalError | exc.InterfaceError) or error.connection_invalidated:
            cause = one_line(error.orig or error, 200)
            raise Unavailable("database_unavailable", f"The database cannot be reached: {cause}") from error
        raise


def _postgres(text: str) -> Engine:
    try:
        url = make_url(text)
    except (exc.ArgumentError, ValueError):
        url = None
    if url is None or not url.drivername.startswith("postgres"):
        raise Problem("invalid_setting", "`--database-url` must look like postgresql://USER:PASSWORD@HOST/DATABASE.")
    options = {key: value for key, value in _POSTGRES.items() if key not in url.query}
    return create_engine(url.set(drivername="postgresql+psycopg"), connect_args=options, pool_pre_ping=True, **_POOL)


def _sqlite(path: Path) -> Engine:
    url = URL.create("sqlite", database=str(path))
    engine = create_engine(url, connect_args={"timeout": _BUSY_SECONDS}, max_overflow=-1)
    event.listen(engine, "connect", _configure)
    event.listen(engine, "begin", _begin)
    return engine


def _configure(connection: Any, record: object) -> None:
    connection.isolation_level = None  # transactions start in `_begin`
    # FULL, so that after a power cut no record names a checkpoint that a lost transaction had replaced.
    for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON"):
        connection.execute(f"PRAGMA {pragma}")


def _begin(connection: Connection) -> None:
    connection.exec_driver_sql("BEGIN IMMEDIATE" if connection.get_execution_options().get("writes") else "BEGIN")
