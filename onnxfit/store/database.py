"""Opens SQLite or PostgreSQL, and brings it to the current schema."""

import fcntl
import math
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

from sqlalchemy import Engine, exc, func, select
from sqlalchemy.orm import Session

from onnxfit.core.errors import DiskFull, Problem, Unavailable, one_line
from onnxfit.store.records import now
from onnxfit.store.reserve import Reserve
from onnxfit.store.sqlite import make_room, open_sqlite, shrink

MIGRATIONS = Path(__file__).with_name("migrations")
_WRITE_LOCK = 0x6F6E6E78
_POSTGRES_FULL = "53100"
_FULL = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE, _POSTGRES_FULL)


class Database:
    def __init__(self, folder: Path, url: str | None) -> None:
        self._lock_file = folder / "onnxfit.lock"
        self._file = folder / "onnxfit.db"
        self._is_shared = bool(url)
        self._reserve = None if url else Reserve(folder / "reserve")
        if url:
            from onnxfit.store.postgres import open_postgres  # slow to import

            self.engine = open_postgres(url)
            # A transaction would give most readers nothing but two more round trips.
            self._reader: Engine = self.engine.execution_options(isolation_level="AUTOCOMMIT")
            self._snapshot_reader: Engine = self.engine.execution_options(isolation_level="REPEATABLE READ")
        else:
            self.engine = self._reader = self._snapshot_reader = open_sqlite(self._file)
        self._writer = self.engine.execution_options(writes=True)

    def migrate(self) -> None:
        from alembic import command, config, util  # slow to import, and not needed by a job's process

        settings = config.Config()
        settings.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
        self._draw_on_reserve()
        with self._lock_file.open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # turning SQLite's WAL on does not wait for other processes
            with _outages_named(), Session(self._writer) as session, session.begin():
                settings.attributes["connection"] = connection = session.connection()
                if self._is_shared:
                    from onnxfit.store.postgres import allow_silence

                    allow_silence(connection.connection.dbapi_connection, math.inf)  # a migration may take long
                self._exclude_other_writers(session)
                try:
                    command.upgrade(settings, "head")
                except util.CommandError as error:
                    detail = f"The database is from a newer onnxfit ({error}). Upgrade this one."
                    raise Problem("database_too_new", detail) from error
        with suppress(DiskFull):
            self.check_room()

    @contextmanager
    def read(self, snapshot: bool = False) -> Iterator[Session]:
        """With `snapshot`, all queries see the same moment."""
        reader = self._snapshot_reader if snapshot else self._reader
        with _outages_named(), Session(reader, expire_on_commit=False) as session:
            yield session

    @contextmanager
    def write(self, from_reserve: bool = False) -> Iterator[Session]:
        """Open a transaction that excludes every other writer from its start, so what it reads stays true.

        `from_reserve` is for those that must work on a full disk: they end a job, or delete something.
        """
        if from_reserve:
            self._draw_on_reserve()
        with _outages_named(), Session(self._writer, expire_on_commit=False) as session, session.begin():
            self._exclude_other_writers(session)
            yield session

    def _exclude_other_writers(self, session: Session) -> None:
        session.connection()  # SQLite takes its lock as the transaction begins
        if self._is_shared:
            session.execute(select(func.pg_advisory_xact_lock(_WRITE_LOCK)))

    def _draw_on_reserve(self) -> None:
        if self._reserve:
            make_room(self._file, self._reserve)

    def check_room(self) -> None:
        """Raise `DiskFull` unless the database may grow. Only SQLite's disk can be seen from here."""
        if self._reserve:
            self._reserve.refill()

    def is_full(self) -> bool:
        """Tell without writing whether SQLite's disk is full. Every worker shares it, and then takes no job."""
        return self._reserve is not None and not self._reserve.fits()

    def free_bytes(self) -> float:
        return self._reserve.free_bytes() if self._reserve else math.inf

    def shrink(self) -> None:
        """Give the space of deleted records back to the disk. PostgreSQL's autovacuum does that by itself."""
        if self._reserve:
            shrink(self._file, self._reserve)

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
        if code in _FULL:
            raise DiskFull from error
        if isinstance(error, exc.OperationalError | exc.InterfaceError) or error.connection_invalidated:
            cause = one_line(error.orig or error, 200)
            raise Unavailable("database_unavailable", f"The database cannot be reached: {cause}") from error
        raise
