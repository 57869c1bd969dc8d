"""The records. A change here needs a migration: what a release has stored must open in every later one."""

import secrets
from datetime import UTC, datetime
from typing import Any, ClassVar

from sqlalchemy import JSON, BigInteger, DateTime, Dialect, ForeignKey, Index, Integer, String, TypeDecorator
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from onnxfit.core.unicode import valid_text

Json = dict[str, Any]
UNFINISHED = ("queued", "running")
LONG_AGO = datetime(2000, 1, 1, tzinfo=UTC)
_SERIAL = BigInteger().with_variant(Integer, "sqlite")  # SQLite numbers rows only in a column of that name


def now() -> datetime:
    return datetime.now(UTC)


def new_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(10)}"


class UtcDateTime(TypeDecorator[datetime]):
    """SQLite forgets the time zone."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and (value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC))


class Text(TypeDecorator[str]):
    """PostgreSQL takes no zero byte, and neither database half of a surrogate pair."""

    impl = String
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and valid_text(value).replace("\0", "\ufffd")


class Base(DeclarativeBase):
    type_annotation_map: ClassVar = {str: Text, Json: JSON, list[Json]: JSON, list[str]: JSON, datetime: UtcDateTime}


class Listed(Base):
    """A resource that is listed newest first, by `position`."""

    __abstract__ = True
    noun: ClassVar[str]

    position: Mapped[int] = mapped_column(_SERIAL, primary_key=True, sort_order=-1)
    id: Mapped[str] = mapped_column(unique=True, sort_order=-1)
    created_at: Mapped[datetime] = mapped_column(default=now, sort_order=-1)


class Upload(Listed):
    __abstract__ = True

    filename: Mapped[str]
    size: Mapped[int] = mapped_column(BigInteger)
    sha256: Mapped[str] = mapped_column(index=True)
    report: Mapped[Json]

    @property
    def hashes(self) -> list[str]:
        """Those of all its files."""
        return [self.sha256]


class Model(Upload):
    __tablename__ = "models"
    noun = "model"

    sidecar_sha256: Mapped[str | None] = mapped_column(index=True)
    tokenizer_sha256: Mapped[str | None] = mapped_column(index=True)

    @property
    def hashes(self) -> list[str]:
        return [sha256 for sha256 in (self.sha256, self.sidecar_sha256, self.tokenizer_sha256) if sha256]


class Dataset(Upload):
    __tablename__ = "datasets"
    noun = "dataset"


class Job(Listed):
    __tablename__ = "jobs"
    __table_args__ = (
        Index("ix_jobs_status", "status", "position"),
        Index("ix_jobs_line", "status", "queue", "position"),
    )
    noun = "job"

    name: Mapped[str | None]
    status: Mapped[str] = mapped_column(default="queued")
    attempt: Mapped[int] = mapped_column(default=1)
    lost_attempts: Mapped[int] = mapped_column(default=0)
    cancel_requested: Mapped[bool] = mapped_column(default=False)
    # No foreign keys: a finished job outlives its uploads.
    model_id: Mapped[str] = mapped_column(index=True)
    dataset_id: Mapped[str] = mapped_column(index=True)
    validation_dataset_id: Mapped[str | None] = mapped_column(index=True)
    model_filename: Mapped[str]
    dataset_filename: Mapped[str]
    search_text: Mapped[str] = mapped_column(default="", server_default="", deferred=True)
    """Its name and its files' names, folded as `search.py` says."""
    sweep_id: Mapped[str | None] = mapped_column(index=True)
    idempotency_key: Mapped[str | None] = mapped_column(unique=True)
    fingerprint: Mapped[str | None]
    queue: Mapped[str]
    checkpoint_step: Mapped[int] = mapped_column(BigInteger, default=0)
    renewed_at: Mapped[datetime | None]
    lease_until: Mapped[datetime | None]
    requested_config: Mapped[Json]
    config: Mapped[Json]
    plan: Mapped[Json | None] = mapped_column(JSON(none_as_null=True), deferred=True)
    """Only a worker reads it. A job from before migration 0002 gets one at its next attempt."""
    data: Mapped[Json]
    progress: Mapped[Json]
    metrics: Mapped[Json] = mapped_column(default=dict)
    metric_definitions: Mapped[list[Json]] = mapped_column(default=list, server_default="[]")
    baseline: Mapped[Json] = mapped_column(default=dict)
    result: Mapped[Json | None] = mapped_column(JSON(none_as_null=True))
    """What its model.onnx is. It is written together with that file."""
    warnings: Mapped[list[Json]]
    error: Mapped[Json | None]
    worker_id: Mapped[str | None]
    engine: Mapped[str | None]
    device: Mapped[str | None]
    started_at: Mapped[datetime | None]
    finished_at: Mapped[datetime | None] = mapped_column(index=True)
    run_seconds: Mapped[float | None] = mapped_column(default=0)
    """While it runs, up to `renewed_at`. Null if it had several attempts, or ran, before migration 0005."""


class Sweep(Listed):
    """Its status and its best job follow from its jobs. It is deleted with the last of them."""

    __tablename__ = "sweeps"
    noun = "sweep"

    name: Mapped[str | None]
    grid: Mapped[Json]
    ranking: Mapped[Json]
    """How its jobs compare, as it was decided when they were planned."""
    cancel_requested: Mapped[bool] = mapped_column(default=False)
    model_id: Mapped[str]
    dataset_id: Mapped[str]
    validation_dataset_id: Mapped[str | None]
    idempotency_key: Mapped[str | None] = mapped_column(unique=True)
    fingerprint: Mapped[str | None]


class Point(Base):
    """One of the newest steps of a job's curve."""

    __tablename__ = "points"

    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True)
    step: Mapped[int] = mapped_column(BigInteger, primary_key=True)
    figures: Mapped[Json]


class CurveBlock(Base):
    """Earlier steps of a job's curve, packed as `curves.py` says. They all come before the job's first `Point`."""

    __tablename__ = "curve_blocks"

    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True)
    last_step: Mapped[int] = mapped_column(BigInteger, primary_key=True)
    packed: Mapped[bytes]


class Event(Base):
    __tablename__ = "events"
    __table_args__ = (Index("ix_events_job_id", "job_id", "id"),)

    id: Mapped[int] = mapped_column(_SERIAL, primary_key=True)
    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"))
    at: Mapped[datetime] = mapped_column(default=now)
    level: Mapped[str]
    message: Mapped[str]


class Artifact(Base):
    __tablename__ = "artifacts"

    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True)
    name: Mapped[str] = mapped_column(primary_key=True)
    size: Mapped[int] = mapped_column(BigInteger)
    sha256: Mapped[str] = mapped_column(index=True)
    step: Mapped[int | None] = mapped_column(BigInteger)
    metrics: Mapped[Json] = mapped_column(default=dict, server_default="{}")


class Delivery(Base):
    """A webhook's message that its receiver has not accepted yet. It outlives its job."""

    __tablename__ = "outbox"

    id: Mapped[str] = mapped_column(primary_key=True)
    payload: Mapped[Json]
    tries: Mapped[int] = mapped_column(default=0)
    due_at: Mapped[datetime] = mapped_column(index=True)


class Worker(Base):
    __tablename__ = "workers"

    id: Mapped[str] = mapped_column(primary_key=True)
    engines: Mapped[list[str]]
    runtime: Mapped[str]
    runtime_version: Mapped[str]
    device: Mapped[str]
    renewed_at: Mapped[datetime | None]
    lease_until: Mapped[datetime]


class Hold(Base):
    """Keeps a file that may have no record, until a time after which it is removed if it still has none."""

    __tablename__ = "holds"

    id: Mapped[int] = mapped_column(_SERIAL, primary_key=True)
    holder: Mapped[str]
    sha256: Mapped[str]
    until: Mapped[datetime]
