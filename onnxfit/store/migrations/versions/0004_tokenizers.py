"""The tokenizer.json that was uploaded beside a model."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("models", sa.Column("tokenizer_sha256", sa.String(), nullable=True))
    op.create_index(op.f("ix_models_tokenizer_sha256"), "models", ["tokenizer_sha256"], unique=False)
