"""Detecting whether the database's log still extends the log that a worker has read."""

import sqlalchemy as sa

from mgat import clock
from mgat.storage.database import timestamp_to_seq
from mgat.storage.schema import commits, head
from mgat.storage.store import Store

COMMIT_RETENTION = clock.HOUR
_COMMIT_QUERY = sa.select(commits).where(commits.c.seq == sa.bindparam("seq"))


def is_continuous(store: Store, seq: int) -> bool:
    """Return whether `seq` is a recent commit: not after a restore, or if over an hour behind."""
    with store.engine.connect() as connection:
        return connection.scalar(_COMMIT_QUERY, {"seq": seq}) is not None


def is_being_restored(store: Store) -> bool:
    """PostgreSQL's dumps add the keys last, after the rows of every table."""
    return not sa.inspect(store.engine).get_pk_constraint(head.name)["constrained_columns"]


def prune_commits(connection: sa.Connection) -> None:
    """Delete expired commits except the last, which is the position of an idle log's readers."""
    is_expired = commits.c.seq < timestamp_to_seq(clock.now() - COMMIT_RETENTION)
    if last_expired_seq := connection.scalar(
        sa.select(sa.func.max(commits.c.seq)).where(is_expired)
    ):
        connection.execute(commits.delete().where(commits.c.seq < last_expired_seq))
