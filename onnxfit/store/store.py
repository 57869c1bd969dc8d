"""The records and the files, kept in step."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import TypeVar

from sqlalchemy import ColumnElement, delete, exists, or_, select, update
from sqlalchemy.orm import Session

from onnxfit.core.errors import DiskFull, NotFound, Unavailable
from onnxfit.store.database import Database
from onnxfit.store.files import Files
from onnxfit.store.leases import LeaseWatch
from onnxfit.store.records import LONG_AGO, Artifact, Dataset, Hold, Listed, Model, new_id
from onnxfit.store.staging import Staged

Record = TypeVar("Record", bound=Listed)
T = TypeVar("T")
_FILE_REFERENCES = (
    Model.sha256,
    Model.sidecar_sha256,
    Model.tokenizer_sha256,
    Dataset.sha256,
    Artifact.sha256,
    Hold.sha256,
)
_LONGEST_TRANSFER = timedelta(hours=6)
_RETRY_SECONDS = 1


@dataclass(frozen=True)
class StoreSettings:
    data_dir: Path
    database_url: str | None = field(default=None, repr=False)
    files_url: str | None = None


class Store:
    """A file is removed only when no record and no hold names it. Each file without a record has a hold, so that a
    process that dies between the two leaves nothing for ever."""

    def __init__(self, settings: StoreSettings, keep_trying: Callable[[], bool] = lambda: False) -> None:
        self.files = Files(settings.data_dir, settings.files_url)
        self.database = Database(settings.data_dir, settings.database_url)
        self.leases = LeaseWatch()
        self._keep_trying = keep_trying
        self.on_outage: Callable[[Unavailable | DiskFull], None] = lambda outage: None

    def check_room(self) -> None:
        """Raise `DiskFull` unless records and files can be added."""
        self.database.check_room()
        self.files.check_room()

    def patiently(self, action: Callable[[], T], wait_for_room: bool = False) -> T:
        """Retry the action until the database and the bucket answer, for as long as `keep_trying` allows."""
        outages = (Unavailable, DiskFull) if wait_for_room else (Unavailable,)
        warned = False
        while True:
            try:
                return action()
            except outages as outage:
                if not self._keep_trying():
                    raise
                if not warned:
                    logging.getLogger(__name__).warning("Waiting. %s", outage)
                    self.on_outage(outage)
                warned = True
            time.sleep(_RETRY_SECONDS)

    def get(self, table: type[Record], record_id: str) -> Record:
        with self.database.read() as session:
            return require(session, table, record_id)

    def page(
        self, table: type[Record], limit: int, cursor: int | None, *conditions: ColumnElement[bool]
    ) -> tuple[Sequence[Record], str | None]:
        query = select(table).where(*conditions).order_by(table.position.desc()).limit(limit + 1)
        if cursor is not None:
            query = query.where(table.position < cursor)
        with self.database.read() as session:
            records = session.scalars(query).all()
        next_cursor = str(records[limit - 1].position) if len(records) > limit else None
        return records[:limit], next_cursor

    @contextmanager
    def keeping(self, files: Iterable[Staged], needed_here: bool = True) -> Iterator[None]:
        """Store the files. They stay if a record names them by the end of the block."""
        distinct = {file.sha256: file for file in files}
        holder = new_id("hold")

        def hold() -> None:
            with self.database.write() as session:
                until = self.database.clock(session) + _LONGEST_TRANSFER
                session.add_all(Hold(holder=holder, sha256=sha256, until=until) for sha256 in distinct)

        self.database.check_room()
        self.patiently(hold)
        try:
            for file in distinct.values():
                self.patiently(partial(self.files.keep, file, needed_here))
            yield
        finally:
            with suppress(Unavailable, DiskFull), self.database.write(from_reserve=True) as session:
                session.execute(update(Hold).where(Hold.holder == holder).values(until=LONG_AGO))
            self.collect()

    def collect(self) -> None:
        """Remove the files whose last hold has run out. What fails is left for the next call."""
        with suppress(Unavailable, DiskFull):
            with self.database.read() as session:
                if not session.scalar(select(exists().where(Hold.until < self.database.clock(session)))):
                    return
            self.files.check()  # so that a bucket that hangs does so outside the write lock
            while self._collect_one():
                pass

    def _collect_one(self) -> bool:
        with self.database.write(from_reserve=True) as session:
            expired = Hold.until < self.database.clock(session)
            sha256 = session.scalar(select(Hold.sha256).where(expired).limit(1))
            if sha256 is None:
                return False
            session.execute(delete(Hold).where(expired, Hold.sha256 == sha256))
            is_unused = not is_named(session, sha256)
            if is_unused:
                self.files.remove(sha256)
        if is_unused:
            self.files.forget(sha256)
        return True


def release(session: Session, hashes: Iterable[str | None]) -> None:
    """Mark the files of a deleted record, so that the next `Store.collect` removes those that nothing else names."""
    session.add_all(Hold(holder="", sha256=sha256, until=LONG_AGO) for sha256 in hashes if sha256)


def is_named(session: Session, sha256: str) -> bool:
    return bool(session.scalar(select(or_(*(exists().where(column == sha256) for column in _FILE_REFERENCES)))))


def require(session: Session, table: type[Record], record_id: str) -> Record:
    record = session.scalar(select(table).where(table.id == record_id))
    if record is None:
        raise NotFound(f"{table.noun}_not_found", f"There is no {table.noun} {record_id!r}. It may have been deleted.")
    return record
