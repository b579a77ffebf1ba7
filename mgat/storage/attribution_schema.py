"""The attribution tables and shared write functions. Only `experiments` is part of the ordered log.

A `person` column holds the digest of a user id: SQLite may leave old index keys in its pages, and
those must not include a deleted user's id.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa
from sqlalchemy import BigInteger, Column, Double, Integer, Table, Text

from mgat import clock
from mgat.storage.database import insert_rows
from mgat.storage.schema import deletions, metadata
from mgat.storage.store import Store

_JSON = sa.JSON(none_as_null=True)

served_lists = Table(
    "served_lists",
    metadata,
    # Starts with the timestamp, so that the key order is chronological.
    Column("list_id", Text, primary_key=True),
    Column("served_at", BigInteger, nullable=False),
    Column("person", Text, index=True),
    Column("placement", Text, nullable=False),
    # See `served_lists.serialize_entries`.
    Column("entries", Text, nullable=False),
)

# Position 0 holds the number of lists. Everything is counted on the day the list was served.
list_totals = Table(
    "list_totals",
    metadata,
    Column("placement", Text, primary_key=True),
    Column("day", Integer, primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("reason", Text, primary_key=True),
    Column("shown", BigInteger, nullable=False),
    Column("clicks", BigInteger, nullable=False),
    Column("orders", BigInteger, nullable=False),
    Column("revenue", Double, nullable=False),
)

fatigue = Table(
    "fatigue",
    metadata,
    Column("person", Text, primary_key=True),
    Column("placement", Text, primary_key=True),
    Column("changed_at", BigInteger, nullable=False),
    # JSON: see `fatigue._FatigueState`.
    Column("state", Text, nullable=False),
)

# Clicks, purchases and refunds, indexed by user, unlike `events`: see `credits.Action`.
actions = Table(
    "actions",
    metadata,
    Column("person", Text, primary_key=True),
    Column("key", BigInteger, primary_key=True),
    Column("import_id", Text),
    Column("kind", Text, nullable=False),
    Column("item_id", Text, nullable=False),
    Column("time", BigInteger, nullable=False),
    Column("event_id", Text),
    Column("order_id", Text),
    Column("quantity", Double),
    Column("price", Double),
    Column("list_id", Text),
    Column("list_price", Double),
    Column("place", _JSON),
    Column("credit", _JSON),
)

# The log's `merges`, by digest.
aliases = Table(
    "aliases",
    metadata,
    Column("person", Text, primary_key=True),
    Column("owner", Text, nullable=False, index=True),
    Column("merged_at", BigInteger, nullable=False),
)

# The users whose credits and outcomes must be recomputed.
recompute_queue = Table(
    "unsettled",
    metadata,
    Column("due", BigInteger, primary_key=True),
    Column("person", Text, primary_key=True),
)

# One row: the log positions up to which `actions` is synchronized.
ingestion_cursor = Table(
    "intake",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("seq", BigInteger, nullable=False),
    Column("import_seq", BigInteger, nullable=False),
)

experiments = Table(
    "experiments",
    metadata,
    Column("name", Text, primary_key=True),
    Column("seq", BigInteger, nullable=False, index=True),
    # Null after deletion, so that workers observe it.
    Column("design", _JSON),
    Column("result", _JSON),
)

participants = Table(
    "participants",
    metadata,
    Column("person", Text, primary_key=True),
    Column("experiment", Text, primary_key=True),
    Column("met_at", BigInteger, nullable=False),
    Column("arm", Integer, nullable=False),
    # 0 if a linked id was exposed to the experiment earlier.
    Column("counted", Integer, nullable=False),
    Column("earlier", Double, nullable=False),
    Column("orders", Integer, nullable=False),
    Column("revenue", Double, nullable=False),
)

# The list requests that did not count in an experiment: see `exclusions`.
excluded_requests = Table(
    "excluded_requests",
    metadata,
    Column("experiment", Text, primary_key=True),
    Column("reason", Text, primary_key=True),
    Column("request_count", BigInteger, nullable=False),
)

_PERSON_AND_TIME_COLUMNS = (
    served_lists.c["person", "served_at"],
    fatigue.c["person", "changed_at"],
    actions.c["person", "time"],
    aliases.c["person", "merged_at"],
    aliases.c["owner", "merged_at"],
    participants.c["person", "met_at"],
    recompute_queue.c["person", "due"],
)


def lock_attribution_tables(connection: sa.Connection) -> None:
    """Serialize writers of these tables. A writer that also locks the log's head must lock it
    first."""
    connection.execute(ingestion_cursor.update().values(id=ingestion_cursor.c.id))


@contextmanager
def begin_attribution_write(store: Store) -> Iterator[sa.Connection]:
    """Begin a transaction that holds the lock on the attribution tables."""
    with store.engine.begin() as connection:
        lock_attribution_tables(connection)
        yield connection


def schedule_recompute(connection: sa.Connection, user_digests: Iterable[str]) -> None:
    """Queue the credits and experiment outcomes of `user_digests` for recomputation."""
    now = clock.now()
    insert_rows(
        connection, recompute_queue, [(now, user_digest) for user_digest in set(user_digests)]
    )


def read_deletion_seqs(connection: sa.Connection, after_seq: int) -> dict[str, int]:
    """Return the `seq` of each deletion after `after_seq`, by user digest."""
    query = sa.select(deletions.c.digest, deletions.c.seq).where(deletions.c.seq > after_seq)
    return {row.digest: row.seq for row in connection.execute(query)}


def delete_rows(
    connection: sa.Connection,
    table: Table,
    keys: Sequence[Any],
    *conditions: sa.ColumnElement[bool],
) -> None:
    """Delete the rows with the primary `keys` that meet `conditions`.

    The key's first column is also tested alone, or SQLite would scan the table.
    """
    columns = list(table.primary_key)
    prefix_condition = columns[0].in_({key[0] for key in keys})
    connection.execute(
        table.delete().where(prefix_condition, sa.tuple_(*columns).in_(keys), *conditions)
    )


def erase_attribution_rows(connection: sa.Connection, deletion_times: Mapping[str, int]) -> None:
    """Delete each user digest's rows up to its time in `deletion_times`. Daily totals remain."""
    lock_attribution_tables(connection)
    rows = [{"whom": person, "until": time} for person, time in deletion_times.items()]
    for person, time in _PERSON_AND_TIME_COLUMNS:
        condition = (person == sa.bindparam("whom")) & (time <= sa.bindparam("until"))
        connection.execute(person.table.delete().where(condition), rows)
