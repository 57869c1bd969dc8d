"""What each artifact is from, a job's running time and search text, sweeps, and the webhook's outbox.

The results of earlier jobs are described later, from their reports: a migration cannot reach the files.
"""

import unicodedata

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

_SECONDS_RUN = {
    "sqlite": "(julianday(finished_at) - julianday(started_at)) * 86400",
    "postgresql": "EXTRACT(EPOCH FROM finished_at - started_at)",
}


def upgrade() -> None:
    op.add_column("artifacts", sa.Column("step", sa.BigInteger(), nullable=True))
    op.add_column("artifacts", sa.Column("metrics", sa.JSON(), nullable=False, server_default="{}"))
    op.add_column("jobs", sa.Column("result", sa.JSON(), nullable=True))
    op.add_column("jobs", sa.Column("run_seconds", sa.Double(), nullable=True))
    op.add_column("jobs", sa.Column("search_text", sa.String(), nullable=False, server_default=""))
    op.add_column("jobs", sa.Column("sweep_id", sa.String(), nullable=True))
    op.create_index(op.f("ix_jobs_sweep_id"), "jobs", ["sweep_id"], unique=False)
    _create_sweeps()
    _create_outbox()
    _fill_run_seconds()
    _fill_search_text()


def _create_sweeps() -> None:
    op.create_table(
        "sweeps",
        sa.Column("position", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("name", sa.String(), nullable=True),
        sa.Column("grid", sa.JSON(), nullable=False),
        sa.Column("ranking", sa.JSON(), nullable=False),
        sa.Column("cancel_requested", sa.Boolean(), nullable=False),
        sa.Column("model_id", sa.String(), nullable=False),
        sa.Column("dataset_id", sa.String(), nullable=False),
        sa.Column("validation_dataset_id", sa.String(), nullable=True),
        sa.Column("idempotency_key", sa.String(), nullable=True),
        sa.Column("fingerprint", sa.String(), nullable=True),
        sa.PrimaryKeyConstraint("position"),
        sa.UniqueConstraint("id"),
        sa.UniqueConstraint("idempotency_key"),
    )


def _create_outbox() -> None:
    op.create_table(
        "outbox",
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("payload", sa.JSON(), nullable=False),
        sa.Column("tries", sa.Integer(), nullable=False),
        sa.Column("due_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(op.f("ix_outbox_due_at"), "outbox", ["due_at"], unique=False)


def _fill_run_seconds() -> None:
    """The time is known of a job that never started, and of one that ended in its first attempt."""
    seconds = _SECONDS_RUN[op.get_bind().dialect.name]
    op.execute("UPDATE jobs SET run_seconds = 0 WHERE started_at IS NULL")
    op.execute(f"UPDATE jobs SET run_seconds = {seconds} WHERE attempt = 1 AND finished_at >= started_at")


def _fill_search_text() -> None:
    connection = op.get_bind()
    jobs = connection.execute(sa.text("SELECT id, name, model_filename, dataset_filename FROM jobs")).all()
    texts = [{"id": job_id, "text": _folded("\n".join(filter(None, names)))} for job_id, *names in jobs]
    if texts:
        connection.execute(sa.text("UPDATE jobs SET search_text = :text WHERE id = :id"), texts)


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())
