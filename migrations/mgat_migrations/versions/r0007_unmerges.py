"""Merges can be undone, and those that involve a placeholder id such as `undefined` are."""

import hashlib
import time

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"

# A copy of `mgat.domain.ids.PLACEHOLDERS` as of this revision.
_PLACEHOLDERS = (
    *("", "NULL", "null", "Null", "(null)", "\\N", "nil", "None", "(not set)", "-"),
    *("undefined", "[object Object]", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT"),
    *("#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"),
)
_MERGES = sa.table("merges", *map(sa.column, ("visitor_id", "user_id", "seq", "import_id")))
_HEAD = sa.table("head", sa.column("seq", sa.BigInteger))
_COMMITS = sa.table("commits", sa.column("seq", sa.BigInteger))
_PARTICIPANTS = sa.table("participants", sa.column("person"))


def upgrade() -> None:
    op.add_column("merges", sa.Column("created_seq", sa.BigInteger))
    op.add_column("merges", sa.Column("parent_digest", sa.Text))
    unmerges = op.create_table(
        "unmerges",
        sa.Column("user_id", sa.Text, primary_key=True),
        sa.Column("seq", sa.BigInteger, primary_key=True, index=True),
        sa.Column("merged_seq", sa.BigInteger, nullable=False),
        sa.Column("detached", sa.Boolean, nullable=False),
    )
    connection = op.get_bind()
    digests = [hashlib.blake2b(one.encode(), digest_size=16).hexdigest() for one in _PLACEHOLDERS]
    connection.execute(_PARTICIPANTS.delete().where(_PARTICIPANTS.c.person.in_(digests)))
    if detached := _find_affected_ids(connection):
        seq = max(connection.execute(sa.select(_HEAD)).scalar_one(), time.time_ns() // 1000) + 1
        connection.execute(_HEAD.update().values(seq=seq))
        connection.execute(_COMMITS.insert().values(seq=seq))
        rows = [{"user_id": one, "detached": value} for one, value in detached.items()]
        op.bulk_insert(unmerges, [row | {"seq": seq, "merged_seq": 0} for row in rows])
        detached_ids = sa.select(unmerges.c.user_id).where(unmerges.c.detached)
        connection.execute(_MERGES.delete().where(_MERGES.c.visitor_id.in_(detached_ids)))


def _find_affected_ids(connection: sa.Connection) -> dict[str, bool]:
    """Map every id of a person with a placeholder among their ids to whether it is detached.

    Once a placeholder is a user's visitor, a merge into the placeholder is stored as one into
    that user. It cannot be told from her own logins, so every merge posted since is undone too.
    """
    column, detached = _MERGES.c, {}
    has_placeholder = sa.or_(
        sa.func.trim(column.visitor_id).in_(_PLACEHOLDERS),
        sa.func.trim(column.user_id).in_(_PLACEHOLDERS),
    )
    query = sa.select(column.user_id, sa.func.min(column.seq)).where(has_placeholder)
    for user_id, first_seq in connection.execute(query.group_by(column.user_id)).all():
        detached[user_id] = False
        is_suspect = has_placeholder | ((column.seq >= first_seq) & column.import_id.is_(None))
        visitors = sa.select(column.visitor_id, is_suspect).where(column.user_id == user_id)
        detached |= {one: bool(value) for one, value in connection.execute(visitors)}
    return detached
