"""Tombstones of deleted users' events."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.create_table("tombstones", sa.Column("digest", sa.Text, primary_key=True))
