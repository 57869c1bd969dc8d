"""Each job's plan, and what its metrics mean. A job from before has no plan until a worker next takes it."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

# The only metrics that a job could have until now.
_METRICS = [
    {"name": "loss", "label": "Loss", "better": "lower", "format": "number"},
    {"name": "mean_iou", "label": "Mean IoU", "better": "higher", "format": "percent"},
    {"name": "accuracy", "label": "Accuracy", "better": "higher", "format": "percent"},
    {"name": "mean_absolute_error", "label": "Mean absolute error", "better": "lower", "format": "number"},
]


def upgrade() -> None:
    op.add_column("jobs", sa.Column("plan", sa.JSON(), nullable=True))
    op.add_column("jobs", sa.Column("metric_definitions", sa.JSON(), nullable=False, server_default="[]"))
    jobs = sa.table("jobs", sa.column("metric_definitions", sa.JSON()))
    op.execute(jobs.update().values(metric_definitions=_METRICS))
