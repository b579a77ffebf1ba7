"""What it takes to notice a restore, to keep deletions through one, and to sweep folders."""

import secrets

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "commits", sa.Column("seq", sa.BigInteger, primary_key=True, autoincrement=False)
    )
    op.execute("INSERT INTO commits SELECT seq FROM head")
    identity = op.create_table("identity", sa.Column("id", sa.Text, primary_key=True))
    op.bulk_insert(identity, [{"id": secrets.token_hex(8)}])
    op.create_table("loose_folders", sa.Column("key", sa.Text, primary_key=True))
