"""Packed curves, when each lease was renewed, and an index for a job's place in line. Stored curves stay as rows."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "curve_blocks",
        sa.Column("job_id", sa.String(), nullable=False),
        sa.Column("last_step", sa.BigInteger(), nullable=False),
        sa.Column("packed", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("job_id", "last_step"),
    )
    for table in ("jobs", "workers"):
        op.add_column(table, sa.Column("renewed_at", sa.DateTime(timezone=True), nullable=True))
    op.create_index("ix_jobs_line", "jobs", ["status", "queue", "position"], unique=False)
