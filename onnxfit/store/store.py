"""The data folder: its database and its files, kept in step."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TypeVar

from sqlalchemy import ColumnElement, exists, or_, select
from sqlalchemy.orm import Session

from onnxfit.errors import NotFound
from onnxfit.store.database import Database
from onnxfit.store.files import Files
from onnxfit.store.tables import Artifact, Dataset, Listed, Model

Record = TypeVar("Record", bound=Listed)
_FILE_REFERENCES = (Model.sha256, Model.sidecar_sha256, Dataset.sha256, Artifact.sha256)


class Store:
    """A file is added and removed only inside a write transaction, so it is never removed under a new record."""

    def __init__(self, folder: Path) -> None:
        self.files = Files(folder)
        self.database = Database(folder / "onnxfit.db")

    def get(self, table: type[Record], record_id: str) -> Record:
        with self.database.read() as session:
            return require(session, table, record_id)

    def page(
        self, table: type[Record], limit: int, cursor: int | None, *conditions: ColumnElement[bool]
    ) -> tuple[Sequence[Record], str | None]:
        query = select(table).where(*conditions).order_by(table.position.desc()).limit(limit + 1)
        with self.database.read() as session:
            records = session.scalars(query if cursor is None else query.where(table.position < cursor)).all()
        return records[:limit], str(records[limit - 1].position) if len(records) > limit else None

    def release(self, hashes: Iterable[str | None]) -> None:
        """Remove those of the files that no record names any more."""
        with self.database.write() as session:
            for sha256 in filter(None, hashes):
                if not session.scalar(select(or_(*(exists().where(column == sha256) for column in _FILE_REFERENCES)))):
                    self.files.remove(sha256)


def require(session: Session, table: type[Record], record_id: str) -> Record:
    record = session.scalar(select(table).where(table.id == record_id))
    if record is None:
        raise NotFound(f"{table.noun}_not_found", f"There is no {table.noun} {record_id!r}. It may have been deleted.")
    return record
