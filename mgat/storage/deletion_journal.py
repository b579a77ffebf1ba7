"""A copy of the deletions in the artifact store, so that a restore cannot bring back a deleted
user.

Each entry is an empty file, `deletions/<database id>/<digest>-<time>`.
"""

from collections.abc import Iterable, Mapping

import sqlalchemy as sa

from mgat.domain.fields import MAX_CLOCK_SKEW
from mgat.domain.ids import compute_digest
from mgat.storage.attribution_schema import erase_attribution_rows
from mgat.storage.database import (
    allocate_seq,
    timestamp_to_seq,
    truncate_write_ahead_log,
    upsert_rows,
)
from mgat.storage.schema import (
    deletions,
    events,
    identity,
    imports,
    merges,
    select_rows_in,
    unmerges,
)
from mgat.storage.store import Store
from mgat.storage.tombstones import get_event_key, read_deletion_times, write_tombstones


def read_deletions(connection: sa.Connection, after_seq: int = 0) -> dict[str, int]:
    """Return the time of each deletion after `after_seq`, by user digest."""
    rows = connection.execute(sa.select(deletions).where(deletions.c.seq > after_seq))
    return {row.digest: row.deleted_at for row in rows}


def read_database_id(store: Store) -> str:
    with store.engine.connect() as connection:
        return str(connection.execute(sa.select(identity)).scalar_one())


def record_deletions(store: Store, user_ids: Iterable[str]) -> None:
    """Copy the deletions of `user_ids` from the database to the journal."""
    with store.engine.connect() as connection:
        deletion_times = read_deletion_times(connection, user_ids)
    _write_entries(
        store, {compute_digest(user_id): time for user_id, time in deletion_times.items()}
    )


def read_journal(store: Store, database_id: str) -> dict[str, int]:
    """Return the latest deletion time by user digest."""
    entries = (
        name.partition("-") for name in store.artifacts.list_names(f"deletions/{database_id}")
    )
    return dict(sorted((key, int(time)) for key, _, time in entries if time.isdecimal()))


def reconcile_deletions(store: Store) -> None:
    """Synchronize the deletions in the database and the journal, in both directions."""
    journal_times = read_journal(store, read_database_id(store))
    with store.engine.connect() as connection:
        database_times = read_deletions(connection)
    if _select_newer(journal_times, database_times):
        with store.engine.begin() as connection:
            replay_deletions(connection, journal_times)
        truncate_write_ahead_log(store.engine)
    _write_entries(store, _select_newer(database_times, journal_times))


def replay_deletions(connection: sa.Connection, deletion_times: Mapping[str, int]) -> None:
    """Apply the deletions that the database lacks. Data stored after a deletion remains."""
    seq = allocate_seq(connection)
    missed_times = _select_newer(deletion_times, read_deletions(connection))
    if not missed_times:
        return
    for column in (events.c.user_id, merges.c.user_id, merges.c.visitor_id, unmerges.c.user_id):
        user_ids = connection.scalars(sa.select(column).distinct())
        times = {
            user_id: missed_times[key]
            for user_id in user_ids
            if (key := compute_digest(user_id)) in missed_times
        }
        erased_rows = [
            row
            for row in select_rows_in(connection, column, times)
            if row.seq < timestamp_to_seq(times[getattr(row, column.name)] + 1)
        ]
        for row in erased_rows:
            primary_key = [
                key_column == getattr(row, key_column.name)
                for key_column in column.table.primary_key
            ]
            connection.execute(column.table.delete().where(*primary_key))
        if column.table is events:
            write_tombstones(connection, map(get_event_key, erased_rows), times)
    # These tables are erased by event timestamp, which may be later than the deletion.
    erase_attribution_rows(
        connection, {key: time + MAX_CLOCK_SKEW for key, time in missed_times.items()}
    )
    deletion_rows = [
        {"digest": key, "seq": seq, "deleted_at": time} for key, time in missed_times.items()
    ]
    upsert_rows(connection, deletions, deletion_rows)


def read_last_pending_deletion_time(store: Store) -> int | None:
    """Return the time of the latest deletion that is not yet applied to every import."""
    erased_seq = sa.select(sa.func.min(imports.c.erased_seq)).scalar_subquery()
    query = sa.select(sa.func.max(deletions.c.deleted_at)).where(deletions.c.seq > erased_seq)
    with store.engine.connect() as connection:
        return connection.execute(query).scalar()


def _select_newer(times: Mapping[str, int], reference_times: Mapping[str, int]) -> dict[str, int]:
    return {key: time for key, time in times.items() if time > reference_times.get(key, -1)}


def _write_entries(store: Store, deletion_times: Mapping[str, int]) -> None:
    database_id = read_database_id(store)
    for key, time in deletion_times.items():
        store.artifacts.create_empty_file(f"deletions/{database_id}/{key}-{time}")
